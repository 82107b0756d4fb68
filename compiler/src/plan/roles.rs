//! Slices a program into roles. Each keeps its own copy of the control flow and of the scalars that it needs.

use super::{Block, Inst, Op, Program};
use warploom_dsl::ssa::{Kind, Operation};

/// Fills the channels, in the order in which the consumers empty them.
pub fn producer(program: &Program) -> Program {
    slice(program, |inst| match inst.kind {
        Kind::Op(Op::Stream(channel)) => {
            // The slot is no longer defined, but nothing that stays reads it.
            (inst.kind, inst.results) = (Kind::Op(Op::Fill(channel)), Vec::new());
            true
        }
        _ => !inst.op().is_some_and(Op::has_effect),
    })
}

pub fn consumer(program: &Program) -> Program {
    slice(program, |inst| {
        if let Kind::Op(Op::Stream(channel)) = inst.kind {
            (inst.kind, inst.args) = (Kind::Op(Op::Await(channel)), Vec::new());
        }
        true
    })
}

/// Keeps what `keep` accepts, as it leaves it, and what that needs.
fn slice(program: &Program, keep: impl Fn(&mut Inst) -> bool) -> Program {
    fn filter(block: &mut Block, keep: &impl Fn(&mut Inst) -> bool) {
        block.insts.retain_mut(keep);
        block.insts.iter_mut().flat_map(Inst::blocks_mut).for_each(|inner| filter(inner, keep));
    }
    let mut sliced = program.clone();
    filter(&mut sliced.body, &keep);
    sliced.prune();
    sliced
}
