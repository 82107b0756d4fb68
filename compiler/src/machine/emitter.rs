//! Building machine IR, folding constants and reusing equal values on the way.

use super::{Asm, Binary, Compare, Effect, Op, Program, Register};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;
use warploom_dsl::ssa::{Block, Builder, Kind, Operation, Value};

/// Takes `&self` throughout, so that calls nest as expressions do.
pub struct Emitter(RefCell<State>);

type Expression = (Op, Vec<Value>, Register);

struct State {
    builder: Builder<Op, Register>,
    /// The pure operations of each open block, with their results.
    known: Vec<FxHashMap<Expression, Vec<Value>>>,
    constants: FxHashMap<Value, u64>,
    fields: FxHashMap<Value, Field>,
    /// Where each field of a packed word came from.
    packed: FxHashMap<Field, Field>,
    variables: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Field {
    word: Value,
    offset: u32,
    bits: u32,
}

/// A value, or a number that takes the type of the value beside it.
pub trait Operand: Copy {
    fn of(self, emitter: &Emitter, register: Register) -> Value;
}

impl Operand for Value {
    fn of(self, _: &Emitter, _: Register) -> Value {
        self
    }
}

impl Operand for u32 {
    fn of(self, emitter: &Emitter, register: Register) -> Value {
        emitter.constant(register, self.into())
    }
}

impl Operand for f32 {
    fn of(self, emitter: &Emitter, _: Register) -> Value {
        emitter.constant(Register::F32, self.to_bits().into())
    }
}

macro_rules! binary_methods {
    ($($name:ident => $op:ident),* $(,)?) => {
        $(pub fn $name(&self, left: Value, right: impl Operand) -> Value {
            self.binary(Binary::$op, left, right)
        })*
    };
}

impl Emitter {
    pub fn new() -> Self {
        let (constants, fields, packed) = Default::default();
        let known = vec![FxHashMap::default()];
        Self(RefCell::new(State { builder: Builder::new(Vec::new()), known, constants, fields, packed, variables: 0 }))
    }

    pub fn finish(self) -> Program {
        let mut program = self.0.into_inner().builder.finish();
        program.prune();
        program
    }

    pub fn register_of(&self, value: Value) -> Register {
        *self.0.borrow().builder.type_of(value)
    }

    fn emit(&self, op: Op, args: &[Value], results: &[Register]) -> Vec<Value> {
        let state = &mut *self.0.borrow_mut();
        let reusable = !op.has_effect() && !matches!(op, Op::Get(_));
        let key = reusable.then(|| (op.clone(), args.to_vec(), results[0]));
        if let Some(values) = key.as_ref().and_then(|key| state.known.iter().rev().find_map(|known| known.get(key))) {
            return values.clone();
        }
        let values: Vec<Value> = results.iter().map(|&register| state.builder.fresh(register)).collect();
        state.builder.append(Kind::Op(op), args.to_vec(), values.clone());
        state.known.last_mut().expect("the body is open").extend(key.map(|key| (key, values.clone())));
        values
    }

    pub fn op(&self, op: Op, args: &[Value], result: Register) -> Value {
        self.emit(op, args, &[result])[0]
    }

    pub fn asm(&self, text: impl Into<String>, effect: Effect, args: &[Value], results: &[Register]) -> Vec<Value> {
        self.emit(Op::Asm(Rc::new(Asm { text: text.into(), effect, tied: 0 })), args, results)
    }

    /// An ordered instruction that updates `tied` in place. `$0`… are those, and `args` follow.
    pub fn asm_in_place(&self, text: impl Into<String>, tied: &[Value], args: &[Value]) -> Vec<Value> {
        let asm = Asm { text: text.into(), effect: Effect::Ordered, tied: tied.len() };
        let results: Vec<Register> = tied.iter().map(|&value| self.register_of(value)).collect();
        self.emit(Op::Asm(Rc::new(asm)), &[args, tied].concat(), &results)
    }

    pub fn constant(&self, register: Register, bits: u64) -> Value {
        let bits = bits & all_ones(register);
        let value = self.op(Op::Constant(bits), &[], register);
        self.0.borrow_mut().constants.insert(value, bits);
        value
    }

    pub fn int(&self, value: u32) -> Value {
        value.of(self, Register::I32)
    }

    pub fn truth(&self, value: bool) -> Value {
        self.constant(Register::Predicate, value.into())
    }

    pub fn as_constant(&self, value: Value) -> Option<u64> {
        self.0.borrow().constants.get(&value).copied()
    }

    binary_methods! {
        add => Add, sub => Sub, mul => Mul, div => DivUnsigned, min => MinUnsigned,
        and => And, or => Or, xor => Xor, shl => Shl, shr => ShrUnsigned,
    }

    pub fn rem(&self, left: Value, right: impl Operand) -> Value {
        match self.as_constant(right.of(self, Register::I32)) {
            Some(modulus) if modulus.is_power_of_two() => self.and(left, modulus as u32 - 1),
            _ => self.sub(left, self.mul(self.div(left, right), right)),
        }
    }

    pub fn not(&self, value: Value) -> Value {
        self.xor(value, self.constant(self.register_of(value), u64::MAX))
    }

    pub fn binary(&self, op: Binary, left: Value, right: impl Operand) -> Value {
        use Binary::*;
        let register = self.register_of(left);
        let right = right.of(self, register);
        let ones = all_ones(register);
        match (op, self.as_constant(left), self.as_constant(right)) {
            _ if register == Register::F32 => self.op(Op::Binary(op), &[left, right], register),
            (Add, Some(a), Some(b)) => self.constant(register, a.wrapping_add(b)),
            (Mul, Some(a), Some(b)) => self.constant(register, a.wrapping_mul(b)),
            (Add | Mul | And | Or | Xor, Some(_), None) => self.binary(op, right, left),
            (Add | Sub | Or | Xor | Shl | Shr | ShrUnsigned, _, Some(0)) | (Mul | Div | DivUnsigned, _, Some(1)) => {
                left
            }
            (Mul | And, _, Some(0)) => right,
            (Or, _, Some(mask)) if mask == ones => right,
            (And, _, Some(mask)) if mask == ones => left,
            _ => self.op(Op::Binary(op), &[left, right], register),
        }
    }

    pub fn compare(&self, op: Compare, left: Value, right: impl Operand) -> Value {
        let right = right.of(self, self.register_of(left));
        match (op, self.register_of(left), self.as_constant(left), self.as_constant(right)) {
            (Compare::Equal, Register::F32, Some(a), Some(b)) => {
                self.truth(f32::from_bits(a as u32) == f32::from_bits(b as u32))
            }
            _ => self.op(Op::Compare(op), &[left, right], Register::Predicate),
        }
    }

    pub fn equal(&self, left: Value, right: impl Operand) -> Value {
        self.compare(Compare::Equal, left, right)
    }

    pub fn nonzero(&self, value: Value) -> Value {
        self.compare(Compare::NotEqual, value, 0)
    }

    /// Unsigned, so a negative index is not below any size.
    pub fn below(&self, left: Value, right: impl Operand) -> Value {
        self.compare(Compare::LessUnsigned, left, right)
    }

    pub fn select(&self, condition: Value, if_true: Value, if_false: impl Operand) -> Value {
        let register = self.register_of(if_true);
        match (self.as_constant(condition), if_false.of(self, register)) {
            (Some(1), _) => if_true,
            (Some(_), if_false) => if_false,
            (None, if_false) => self.op(Op::Select, &[condition, if_true, if_false], register),
        }
    }

    pub fn resize(&self, value: Value, register: Register, signed: bool) -> Value {
        if self.register_of(value) == register { value } else { self.op(Op::Resize { signed }, &[value], register) }
    }

    pub fn reinterpret(&self, value: Value, register: Register) -> Value {
        if self.register_of(value) == register { value } else { self.op(Op::Reinterpret, &[value], register) }
    }

    /// Taking a field of what `pack` made gives the part that went in, so a chain of renames packs only once.
    pub fn field(&self, word: Value, offset: u32, bits: u32) -> Value {
        let field = Field { word, offset, bits };
        let source = self.0.borrow().packed.get(&field).copied().unwrap_or(field);
        let value = self.op(Op::Field { offset: source.offset, bits }, &[source.word], Register::I32);
        self.0.borrow_mut().fields.insert(value, source);
        value
    }

    pub fn is_byte(&self, value: Value) -> bool {
        self.0.borrow().fields.get(&value).is_some_and(|field| field.bits == 8)
    }

    /// Joins values of `bits` bits into a word, the first lowest. Bits above the last are left undefined.
    pub fn pack(&self, parts: &[Value], bits: u32) -> Value {
        let source = |part: &Value| {
            let field = self.0.borrow().fields.get(part).copied();
            field.filter(|field| field.bits == bits).unwrap_or(Field { word: *part, offset: 0, bits })
        };
        let sources: Vec<Field> = parts.iter().map(source).collect();
        if (0..).zip(&sources).all(|(at, field)| *field == Field { offset: at * bits, ..sources[0] }) {
            return sources[0].word;
        }
        let word = match bits {
            8 | 16 => self.join_bytes(&sources),
            _ => (0..).zip(parts).fold(self.int(0), |word, (at, &part)| self.or(word, self.shl(part, at * bits))),
        };
        self.0.borrow_mut().packed.extend((0..).map(|at| Field { word, offset: at * bits, bits }).zip(sources));
        word
    }

    /// One `prmt` picks from two words.
    fn join_bytes(&self, fields: &[Field]) -> Value {
        let words: Vec<Value> = fields.iter().map(|field| field.word).unique().collect();
        if words.len() > 2 {
            let halves = fields.chunks(2).map(|pair| Field { word: self.join_bytes(pair), offset: 0, bits: 16 });
            return self.join_bytes(&halves.collect::<Vec<_>>());
        }
        let first_byte = |field: &Field| field.offset / 8 + if field.word == words[0] { 0 } else { 4 };
        let picks = fields.iter().flat_map(|field| first_byte(field)..first_byte(field) + field.bits / 8);
        self.permute_bytes(words[0], words[words.len() - 1], (0..).zip(picks).map(|(at, pick)| pick << (4 * at)).sum())
    }

    pub fn variable(&self, initial: u32) -> u32 {
        let variable = self.0.borrow().variables;
        self.0.borrow_mut().variables += 1;
        self.set(variable, self.int(initial));
        variable
    }

    pub fn get(&self, variable: u32) -> Value {
        self.op(Op::Get(variable), &[], Register::I32)
    }

    pub fn set(&self, variable: u32, value: Value) {
        self.emit(Op::Set(variable), &[value], &[]);
    }

    fn block(&self, params: Vec<Value>, fill: impl FnOnce() -> Vec<Value>) -> Block<Op> {
        self.0.borrow_mut().builder.open(params);
        self.0.borrow_mut().known.push(FxHashMap::default());
        let yields = fill();
        let state = &mut *self.0.borrow_mut();
        state.known.pop();
        state.builder.close(yields)
    }

    /// `arm` is called with `true`, then `false`, and gives that side's results.
    pub fn branch(&self, condition: Value, mut arm: impl FnMut(bool) -> Vec<Value>) -> Vec<Value> {
        if let Some(known) = self.as_constant(condition) {
            return arm(known == 1);
        }
        let [then, otherwise] = [true, false].map(|side| self.block(Vec::new(), || arm(side)));
        self.0.borrow_mut().builder.append_if(condition, then, otherwise)
    }

    pub fn when(&self, condition: Value, mut body: impl FnMut()) {
        self.branch(condition, |taken| {
            taken.then(&mut body);
            Vec::new()
        });
    }

    /// `body` takes the index and the carried values, and gives the next.
    pub fn repeat(
        &self,
        start: Value,
        end: Value,
        initial: &[Value],
        body: impl FnOnce(Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let params = self.0.borrow_mut().builder.fresh_like(&[&[start], initial].concat());
        let block = self.block(params.clone(), || body(params[0], &params[1..]));
        self.0.borrow_mut().builder.append_for(start, end, initial, block)
    }
}

fn all_ones(register: Register) -> u64 {
    match register {
        Register::Predicate => 1,
        Register::I32 | Register::F32 => u32::MAX.into(),
        Register::I64 => u64::MAX,
    }
}
