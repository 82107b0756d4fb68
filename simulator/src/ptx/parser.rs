use super::lexer::{Token, number, tokenize};
use super::{Architecture, Entry, Module, Operand, Scope, Statement, Variable};
use crate::error::{Error, Fault, ensure};
use crate::numbers::Type;

/// Each use of a name searches the scopes round it.
const MOST_DEPTH: usize = 256;

pub fn parse(source: &str) -> Result<Module<'_>, Error> {
    let mut parser = Parser { tokens: tokenize(source), position: 0 };
    parser.module().map_err(|message| Error::in_ptx(source, parser.line(), message))
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    position: usize,
}

impl<'a> Parser<'a> {
    fn module(&mut self) -> Result<Module<'a>, Fault> {
        let (mut architecture, mut shared, mut entries) = (None, Vec::new(), Vec::new());
        while self.position < self.tokens.len() {
            match self.next()? {
                ".version" | ".address_size" | ".file" | ".pragma" => self.skip_line(),
                ".visible" | ".extern" | ".weak" => {}
                ".target" => {
                    let name = self.next()?;
                    architecture = Some(Architecture::from_name(name).ok_or(format!("unknown target `{name}`"))?);
                    self.skip_line();
                }
                ".shared" => shared.push(self.shared_variable()?),
                ".entry" => entries.push(self.entry(shared.clone())?),
                other => return Err(format!("the simulator does not know `{other}` outside an entry")),
            }
        }
        Ok(Module { architecture: architecture.ok_or("the PTX has no `.target`")?, entries })
    }

    fn entry(&mut self, shared: Vec<Variable<'a>>) -> Result<Entry<'a>, Fault> {
        let mut entry = Entry { name: self.next()?, shared, scopes: vec![Scope::default()], ..Entry::default() };
        if self.eat("(") {
            entry.params = self.list(")", |parser| parser.expect(".param").and_then(|()| parser.variable()))?;
        }
        loop {
            let bounds = &mut entry.bounds;
            match self.next()? {
                "{" => break,
                ".maxntid" => bounds.most_threads = Some(self.extents()?),
                ".reqntid" => bounds.required_threads = Some(self.extents()?),
                ".reqnctapercluster" => bounds.required_cluster = Some(self.extents()?),
                ".explicitcluster" => bounds.explicit_cluster = true,
                ".minnctapersm" => bounds.least_blocks_per_sm = Some(self.count()?),
                ".maxnreg" => bounds.most_registers = Some(self.count()?),
                ".pragma" => self.skip_statement()?,
                other => return Err(format!("the simulator does not know the directive `{other}`")),
            }
        }
        self.body(&mut entry)?;
        Ok(entry)
    }

    fn body(&mut self, entry: &mut Entry<'a>) -> Result<(), Fault> {
        let mut open = Some(0);
        while let Some(scope) = open {
            match self.next()? {
                "{" => {
                    let depth = entry.scopes[scope].depth + 1;
                    ensure!(depth <= MOST_DEPTH, "braces are nested more than {MOST_DEPTH} deep");
                    entry.scopes.push(Scope { parent: open, depth, ..Scope::default() });
                    open = Some(entry.scopes.len() - 1);
                }
                "}" => open = entry.scopes[scope].parent,
                ";" => {}
                ".loc" => self.skip_line(),
                ".pragma" => self.skip_statement()?,
                ".shared" => entry.shared.push(self.shared_variable()?),
                ".reg" => {
                    let ty = self.next()?;
                    self.registers(ty, &mut entry.scopes[scope])?;
                }
                word if word.starts_with(".reg.") => self.registers(&word[4..], &mut entry.scopes[scope])?,
                word if word.starts_with('.') => return Err(format!("the simulator does not know `{word}`")),
                label if self.eat(":") => self.label(label, entry.statements.len(), &mut entry.scopes[scope])?,
                first => entry.statements.push(self.statement(first, scope)?),
            }
        }
        Ok(())
    }

    fn label(&mut self, name: &'a str, statement: usize, scope: &mut Scope<'a>) -> Result<(), Fault> {
        if self.eat(".branchtargets") {
            scope.branch_tables.insert(name, self.list(";", Self::next)?);
        } else {
            ensure!(scope.labels.insert(name, statement).is_none(), "the label `{name}` is defined twice");
        }
        Ok(())
    }

    fn registers(&mut self, ty: &str, scope: &mut Scope<'a>) -> Result<(), Fault> {
        let bits = type_named(ty)?.bits;
        self.list(";", |parser| {
            let name = parser.next()?;
            if parser.eat("<") {
                scope.families.insert(name, (bits, parser.count()?));
                return parser.expect(">");
            }
            scope.registers.insert(name, bits);
            Ok(())
        })?;
        Ok(())
    }

    fn shared_variable(&mut self) -> Result<Variable<'a>, Fault> {
        let variable = self.variable()?;
        self.expect(";")?;
        Ok(variable)
    }

    fn variable(&mut self) -> Result<Variable<'a>, Fault> {
        let alignment = if self.eat(".align") { Some(self.count()?) } else { None };
        let element_bytes = type_named(self.next()?)?.bits.div_ceil(8);
        // What follows `.ptr` describes the memory pointed to, not the parameter.
        while self.eat(".ptr") || self.eat(".global") || (self.eat(".align") && self.count().is_ok()) {}
        let name = self.next()?;
        let length = if self.eat("[") { self.list("]", Self::count)?.first().copied().unwrap_or(0) } else { 1 };
        let alignment = alignment.unwrap_or(element_bytes);
        ensure!(alignment.is_power_of_two(), "the alignment of `{name}` is not a power of two");
        Ok(Variable { name, alignment, bytes: element_bytes * length })
    }

    fn statement(&mut self, first: &'a str, scope: usize) -> Result<Statement<'a>, Fault> {
        let line = self.line();
        let (guard, opcode) = if first == "@" { (Some(self.scalar()?), self.next()?) } else { (None, first) };
        Ok(Statement { line, scope, guard, opcode, operands: self.list(";", Self::operand)? })
    }

    fn operand(&mut self) -> Result<Operand<'a>, Fault> {
        if self.eat("{") {
            return Ok(Operand::List(self.list("}", Self::scalar)?));
        }
        if self.eat("[") {
            let base = Box::new(self.scalar()?);
            let offset = if self.eat("+") || self.peek() == "-" { self.signed_number()? } else { 0 };
            let coordinates = if self.eat(",") && self.eat("{") { self.list("}", Self::scalar)? } else { Vec::new() };
            self.expect("]")?;
            return Ok(Operand::Address { base, offset, coordinates });
        }
        let first = self.scalar()?;
        Ok(if self.eat("|") { Operand::List(vec![first, self.scalar()?]) } else { first })
    }

    fn scalar(&mut self) -> Result<Operand<'a>, Fault> {
        if self.peek().starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
            return Ok(Operand::Number(self.signed_number()?));
        }
        Ok(if self.eat("!") { Operand::Negated(self.next()?) } else { Operand::Name(self.next()?) })
    }

    fn signed_number(&mut self) -> Result<u64, Fault> {
        let negative = self.eat("-");
        let text = self.next()?;
        let value = number(text).ok_or_else(|| format!("expected a number, found `{text}`"))?;
        Ok(match negative {
            true if text.contains('.') || text.starts_with("0f") => value ^ 1 << 31,
            true => value.wrapping_neg(),
            false => value,
        })
    }

    fn count(&mut self) -> Result<u32, Fault> {
        let value = self.signed_number()?;
        ensure!(value <= 1 << 20, "{} is not a count between 0 and 2^20", value as i64);
        Ok(value as u32)
    }

    fn extents(&mut self) -> Result<[u32; 3], Fault> {
        let mut extents = [self.count()?, 1, 1];
        for extent in &mut extents[1..] {
            if self.eat(",") {
                *extent = self.count()?;
            }
        }
        Ok(extents)
    }

    /// Items between commas, up to and including `end`.
    fn list<T>(&mut self, end: &str, mut item: impl FnMut(&mut Self) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
        let mut items = Vec::new();
        while !self.eat(end) {
            ensure!(items.is_empty() || self.eat(","), "expected `,` or `{end}`, found `{}`", self.peek());
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn skip_statement(&mut self) -> Result<(), Fault> {
        self.list(";", Self::next).map(drop)
    }

    fn skip_line(&mut self) {
        let line = self.line();
        self.position += self.tokens[self.position..].iter().take_while(|token| token.line == line).count();
    }

    /// The line of the last token taken.
    fn line(&self) -> u32 {
        self.tokens[..self.position].last().map_or(1, |token| token.line)
    }

    fn peek(&self) -> &'a str {
        self.tokens.get(self.position).map_or("", |token| token.text)
    }

    fn next(&mut self) -> Result<&'a str, Fault> {
        let token = self.tokens.get(self.position).ok_or("the PTX ends too early")?;
        self.position += 1;
        Ok(token.text)
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.peek() == text;
        self.position += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Result<(), Fault> {
        ensure!(self.eat(text), "expected `{text}`, found `{}`", self.peek());
        Ok(())
    }
}

fn type_named(word: &str) -> Result<Type, Fault> {
    word.strip_prefix('.').and_then(Type::from_name).ok_or_else(|| format!("the simulator has no type `{word}`"))
}
