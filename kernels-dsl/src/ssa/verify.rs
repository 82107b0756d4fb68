//! Checks that every value is defined once and before its uses, and that control flow passes on values of one type.

use super::{Block, Inst, Kind, Program, Value};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undefined,
    Visible,
    OutOfScope,
}

impl<Op: std::fmt::Debug, Type: PartialEq> Program<Op, Type> {
    /// Lists every broken rule. `check_op` adds the rules of this IR's own operations.
    pub fn verify(&self, check_op: impl Fn(&Op, &Inst<Op>) -> Result<(), String>) -> Result<(), Vec<String>> {
        let mut faults = Vec::new();
        check_scopes(&self.body, &mut vec![State::Undefined; self.types.len()], &mut faults);
        self.body.walk(&mut |inst| {
            let alike = |values: &[Value]| {
                values.iter().map(|&value| self.type_of(value)).eq(inst.results.iter().map(|&r| self.type_of(r)))
            };
            let sound = match &inst.kind {
                Kind::Op(op) => {
                    faults.extend(check_op(op, inst).err().map(|fault| format!("{op:?} {:?}: {fault}", inst.results)));
                    true
                }
                Kind::For(body) => alike(&inst.args[2..]) && alike(&body.params[1..]) && alike(&body.yields),
                Kind::If(arms) => arms.iter().all(|arm| alike(&arm.yields)),
            };
            if !sound {
                faults.push(format!("{:?} differ in type from the values that flow into them", inst.results));
            }
        });
        if faults.is_empty() { Ok(()) } else { Err(faults) }
    }
}

fn check_scopes<Op>(block: &Block<Op>, states: &mut [State], faults: &mut Vec<String>) {
    let expect = |values: &[Value], from: State, to: State, states: &mut [State], faults: &mut Vec<String>| {
        for value in values {
            if std::mem::replace(&mut states[value.index()], to) != from {
                let fault = if from == State::Undefined { "is defined twice" } else { "is used out of its scope" };
                faults.push(format!("{value} {fault}"));
            }
        }
    };
    expect(&block.params, State::Undefined, State::Visible, states, faults);
    for inst in &block.insts {
        expect(&inst.args, State::Visible, State::Visible, states, faults);
        inst.blocks().iter().for_each(|inner| check_scopes(inner, states, faults));
        expect(&inst.results, State::Undefined, State::Visible, states, faults);
    }
    expect(&block.yields, State::Visible, State::Visible, states, faults);
    for value in block.params.iter().chain(block.insts.iter().flat_map(|inst| &inst.results)) {
        states[value.index()] = State::OutOfScope;
    }
}
