//! Hands an instruction its modifiers and operands, and refuses any that it leaves unread.

use crate::error::{Fault, ensure};
use crate::isa;
use crate::kernel::{Instruction, Predicate, Preset, Traits};
use crate::machine::{Address, Register, SHARED_START};
use crate::numbers::Type;
use crate::ptx::{Architecture, Entry, Operand, Scope, Statement};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Gives each name of an entry its register.
pub struct Names<'a> {
    scopes: &'a [Scope<'a>],
    /// By the depth of the scope, the name and the width, so that scopes side by side use the same rows.
    registers: FxHashMap<(usize, &'a str, u32), Register>,
    symbols: FxHashMap<&'a str, Preset>,
    pub presets: FxHashMap<Preset, Register>,
    pub rows: usize,
    pub params: Vec<Range<usize>>,
    pub dynamic_shared_start: u32,
}

impl<'a> Names<'a> {
    pub fn new(entry: &'a Entry<'a>) -> Names<'a> {
        let mut symbols = FxHashMap::default();
        let mut params: Vec<Range<usize>> = Vec::new();
        for param in &entry.params {
            let start = params.last().map_or(0, |last| last.end).next_multiple_of(param.alignment as usize);
            symbols.insert(param.name, Preset::Constant(start as u64));
            params.push(start..start + param.bytes as usize);
        }
        let (dynamic, fixed): (Vec<_>, Vec<_>) = entry.shared.iter().partition(|variable| variable.bytes == 0);
        let mut end = SHARED_START;
        for variable in fixed {
            let start = end.next_multiple_of(variable.alignment);
            symbols.insert(variable.name, Preset::SharedAddress(start));
            end = (start + variable.bytes).min(1 << 30);
        }
        let dynamic_shared_start = dynamic.iter().fold(end, |end, variable| end.next_multiple_of(variable.alignment));
        symbols.extend(dynamic.iter().map(|variable| (variable.name, Preset::SharedAddress(dynamic_shared_start))));
        let (registers, presets) = Default::default();
        Names { scopes: &entry.scopes, registers, symbols, presets, rows: 0, params, dynamic_shared_start }
    }

    /// The nearest scope's answer, from `scope` outwards.
    fn search<T>(&self, scope: usize, find: impl Fn(usize, &'a Scope<'a>) -> Option<T>) -> Option<T> {
        let mut chain = std::iter::successors(Some(scope), |&scope| self.scopes[scope].parent);
        chain.find_map(|scope| find(scope, &self.scopes[scope]))
    }

    fn declared(&mut self, scope: usize, name: &'a str) -> Option<Register> {
        let (family, index) = name.split_at(name.trim_end_matches(|last: char| last.is_ascii_digit()).len());
        let (owner, bits) = self.search(scope, |owner, scope| {
            let member =
                || scope.families.get(family).filter(|(_, count)| index.parse().is_ok_and(|i: u32| i < *count));
            Some((owner, scope.registers.get(name).copied().or_else(|| Some(member()?.0))?))
        })?;
        let (rows, depth) = (&mut self.rows, self.scopes[owner].depth);
        Some(*self.registers.entry((depth, name, bits)).or_insert_with(|| Register::allocate(rows, bits)))
    }

    fn preset(&mut self, preset: Preset) -> Register {
        let small = !matches!(preset, Preset::Constant(value) if value > u32::MAX.into());
        *self.presets.entry(preset).or_insert_with(|| Register::allocate(&mut self.rows, if small { 32 } else { 64 }))
    }
}

pub struct Decoder<'a, 'b> {
    names: &'b mut Names<'a>,
    statement: &'a Statement<'a>,
    modifiers: Vec<&'b str>,
    operands: std::slice::Iter<'a, Operand<'a>>,
    reads: Vec<Register>,
    writes: Vec<Register>,
    pub architecture: Architecture,
    pub traits: Traits,
}

impl<'a, 'b> Decoder<'a, 'b> {
    pub fn decode(
        names: &'b mut Names<'a>,
        architecture: Architecture,
        statement: &'a Statement<'a>,
    ) -> Result<Instruction, Fault> {
        let mut modifiers: Vec<_> = statement.opcode.split('.').collect();
        let name = modifiers.remove(0);
        let (operands, (reads, writes, traits)) = (statement.operands.iter(), Default::default());
        let mut decoder = Decoder { names, statement, modifiers, operands, reads, writes, architecture, traits };
        let guard = statement.guard.as_ref().map(|guard| decoder.predicate_from(guard)).transpose()?;
        decoder.reads.clear();
        decoder.traits.aligned = decoder.flag("aligned");
        decoder.since(if decoder.mentions("shared::cluster") { 90 } else { 0 })?;
        decoder.since(if decoder.mentions("L2::256B") || decoder.mentions("L2::cache_hint") { 80 } else { 0 })?;
        let action = isa::decode(name, &mut decoder)?;
        if let Some(modifier) = decoder.modifiers.first() {
            return Err(format!("{}: `.{modifier}` is not modelled", decoder.unknown()));
        }
        ensure!(decoder.operands_left() == 0, "`{}` has too many operands", statement.opcode);
        let Decoder { reads, writes, traits, .. } = decoder;
        Ok(Instruction { line: statement.line, guard, action, traits, reads, writes })
    }

    pub fn unknown(&self) -> Fault {
        format!("the simulator does not know the instruction `{}`", self.statement.opcode)
    }

    /// Refuses the instruction unless the target has it.
    pub fn available(&self, available: bool) -> Result<(), Fault> {
        ensure!(available, "the target {} lacks `{}`", self.architecture, self.statement.opcode);
        Ok(())
    }

    pub fn since(&self, capability: u32) -> Result<(), Fault> {
        self.available(self.architecture.capability >= capability)
    }

    /// For instructions that only the `a` and `f` targets of some GPUs have.
    pub fn specific_to(&self, capabilities: Range<u32>) -> Result<(), Fault> {
        self.available(self.architecture.suffix.is_some() && capabilities.contains(&self.architecture.capability))
    }

    /// Takes the first modifier that `read` understands.
    pub fn modifier<T>(&mut self, read: impl Fn(&'b str) -> Option<T>) -> Option<T> {
        let (index, value) = self.modifiers.iter().enumerate().find_map(|(index, name)| Some((index, read(name)?)))?;
        self.modifiers.remove(index);
        Some(value)
    }

    pub fn one_of(&mut self, names: &[&str]) -> Option<&'b str> {
        self.modifier(|name| names.contains(&name).then_some(name))
    }

    /// As [`Self::one_of`], where the instruction means nothing without one.
    pub fn choice(&mut self, names: &[&str]) -> Result<&'b str, Fault> {
        self.one_of(names).ok_or_else(|| self.unknown())
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    /// Whether a modifier that is still unread starts so.
    pub fn mentions(&self, start: &str) -> bool {
        self.modifiers.iter().any(|name| name.starts_with(start))
    }

    /// Drops modifiers that change nothing here.
    pub fn ignore(&mut self, names: &[&str]) {
        self.modifiers.retain(|name| !names.contains(name));
    }

    pub fn ty(&mut self) -> Result<Type, Fault> {
        self.modifier(Type::from_name).ok_or_else(|| self.unknown())
    }

    pub fn operands_left(&self) -> usize {
        self.operands.len()
    }

    pub fn peek(&self) -> Option<&'a Operand<'a>> {
        self.operands.as_slice().first()
    }

    fn operand(&mut self) -> Result<&'a Operand<'a>, Fault> {
        self.operands.next().ok_or_else(|| format!("`{}` has too few operands", self.statement.opcode))
    }

    fn list(&mut self) -> Result<&'a [Operand<'a>], Fault> {
        Ok(match self.operand()? {
            Operand::List(items) => items,
            single => std::slice::from_ref(single),
        })
    }

    pub fn constant(&mut self, value: u64) -> Register {
        self.names.preset(Preset::Constant(value))
    }

    fn source_from(&mut self, operand: &Operand<'a>) -> Result<Register, Fault> {
        let register = match *operand {
            Operand::Number(value) => self.constant(value),
            Operand::Name(name) => match self.names.declared(self.statement.scope, name) {
                Some(register) => register,
                None => {
                    self.since(if name.starts_with('%') && name.contains("cluster") { 90 } else { 0 })?;
                    let preset = self.names.symbols.get(name).copied().or_else(|| Preset::special_register(name));
                    self.names.preset(preset.ok_or_else(|| format!("`{name}` is not declared"))?)
                }
            },
            _ => return Err("expected a register or a number".into()),
        };
        self.reads.push(register);
        Ok(register)
    }

    pub fn source(&mut self) -> Result<Register, Fault> {
        let operand = self.operand()?;
        self.source_from(operand)
    }

    pub fn source_if(&mut self, present: bool) -> Result<Option<Register>, Fault> {
        present.then(|| self.source()).transpose()
    }

    /// An operand that may be left off the end.
    pub fn optional_source(&mut self) -> Result<Option<Register>, Fault> {
        self.source_if(self.operands_left() > 0)
    }

    /// The next `N` operands.
    pub fn sources<const N: usize>(&mut self) -> Result<[Register; N], Fault> {
        let registers = (0..N).map(|_| self.source()).collect::<Result<Vec<_>, _>>()?;
        Ok(std::array::from_fn(|index| registers[index]))
    }

    /// One operand, which may be a list.
    pub fn source_list(&mut self) -> Result<Vec<Register>, Fault> {
        self.list()?.iter().map(|item| self.source_from(item)).collect()
    }

    pub fn source_vector(&mut self, length: usize) -> Result<Vec<Register>, Fault> {
        of_length(self.source_list()?, length)
    }

    pub fn destination_list(&mut self) -> Result<Vec<Register>, Fault> {
        let destination = |item: &Operand<'a>| {
            let register = match *item {
                Operand::Name("_") => Register::allocate(&mut self.names.rows, 32),
                Operand::Name(name) => {
                    let register = self.names.declared(self.statement.scope, name);
                    register.ok_or_else(|| format!("`{name}` is not a declared register"))?
                }
                _ => return Err("expected a register to write".to_owned()),
            };
            self.writes.push(register);
            Ok(register)
        };
        let items = match self.operands.next() {
            Some(Operand::List(items)) if !items.is_empty() => items,
            Some(single) => std::slice::from_ref(single),
            None => return Err("expected a register to write".into()),
        };
        items.iter().map(destination).collect()
    }

    pub fn destination_vector(&mut self, length: usize) -> Result<Vec<Register>, Fault> {
        of_length(self.destination_list()?, length)
    }

    pub fn destination(&mut self) -> Result<Register, Fault> {
        Ok(self.destination_vector(1)?[0])
    }

    fn predicate_from(&mut self, operand: &Operand<'a>) -> Result<Predicate, Fault> {
        Ok(match *operand {
            Operand::Negated(name) => Predicate { register: self.source_from(&Operand::Name(name))?, negated: true },
            _ => Predicate { register: self.source_from(operand)?, negated: false },
        })
    }

    pub fn predicate(&mut self) -> Result<Predicate, Fault> {
        let operand = self.operand()?;
        self.predicate_from(operand)
    }

    pub fn immediate(&mut self) -> Result<u64, Fault> {
        match self.operand()? {
            Operand::Number(value) => Ok(*value),
            _ => Err("expected a literal number".into()),
        }
    }

    pub fn address(&mut self) -> Result<Address, Fault> {
        Ok(self.address_with_coordinates(0)?.0)
    }

    pub fn address_with_coordinates(&mut self, rank: usize) -> Result<(Address, Vec<Register>), Fault> {
        let Operand::Address { base, offset, coordinates } = self.operand()? else {
            return Err("expected an address in brackets".into());
        };
        let coordinates = coordinates.iter().map(|item| self.source_from(item)).collect::<Result<_, _>>()?;
        Ok((Address { base: self.source_from(base)?, offset: *offset }, of_length(coordinates, rank)?))
    }

    /// Where a label leads, or where each label of a `.branchtargets` table does.
    pub fn branch_targets(&mut self) -> Result<Vec<usize>, Fault> {
        let &Operand::Name(name) = self.operand()? else { return Err("expected a label".into()) };
        let scope = self.statement.scope;
        let table = self.names.search(scope, |_, scope| scope.branch_tables.get(name));
        let target = |label: &&str| {
            let found = self.names.search(scope, |_, scope| scope.labels.get(label).copied());
            found.ok_or_else(|| format!("the label `{label}` is not defined"))
        };
        table.map_or(std::slice::from_ref(&name), Vec::as_slice).iter().map(target).collect()
    }
}

fn of_length(registers: Vec<Register>, length: usize) -> Result<Vec<Register>, Fault> {
    ensure!(registers.len() == length, "expected a list of {length}, found one of {}", registers.len());
    Ok(registers)
}
