//! Slices a program into roles. Each keeps its own copy of the control flow and of the scalars that it needs.

use super::{Block, Inst, Op, Product, Program};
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

/// Brackets each run of asynchronous products in a loop with a turn.
pub fn take_turns(mut program: Program, products: &[Product]) -> Program {
    fn bracket(block: &mut Block, in_loop: bool, products: &[Product]) {
        let starts =
            |inst: &Inst| matches!(inst.op(), Some(&Op::Start(product)) if products[product].unit.is_asynchronous());
        let (mut insts, mut holding) = (std::mem::take(&mut block.insts).into_iter(), false);
        while let Some(mut inst) = insts.next() {
            let marker = |op| Inst { kind: Kind::Op(op), args: Vec::new(), results: Vec::new(), span: inst.span };
            let (take, pass, is_loop) = (marker(Op::TakeTurn), marker(Op::PassTurn), matches!(inst.kind, Kind::For(_)));
            inst.blocks_mut().iter_mut().for_each(|inner| bracket(inner, in_loop || is_loop, products));
            if !(in_loop && starts(&inst)) {
                block.insts.push(inst);
                continue;
            }
            block.insts.extend((!holding).then_some(take).into_iter().chain([inst]));
            holding = insts.as_slice().iter().find(|next| !matches!(next.op(), Some(Op::Await(_)))).is_some_and(starts);
            block.insts.extend((!holding).then_some(pass));
        }
    }
    bracket(&mut program.body, false, products);
    program
}
