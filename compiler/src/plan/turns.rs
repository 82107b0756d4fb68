//! Keeps warpgroups out of step, so that one computes while another multiplies. Left alone they bunch up, and all wait for
//! the same unit.

use super::{Block, Inst, Op, Product, Program};
use crate::layout::Conversion;
use std::ops::Range;
use warploom_dsl::ir;
use warploom_dsl::ssa::Kind;

pub fn apply(mut program: Program, products: &[Product]) -> Program {
    bracket(&mut program.body, false, products);
    program
}

fn bracket(block: &mut Block, in_loop: bool, products: &[Product]) {
    for inst in &mut block.insts {
        let in_loop = in_loop || matches!(inst.kind, Kind::For(_));
        inst.blocks_mut().iter_mut().for_each(|inner| bracket(inner, in_loop, products));
    }
    if !in_loop {
        return;
    }
    let runs = runs_of_starts(&block.insts, products);
    for turn in lead_up_to_vote(&block.insts, &runs).map_or(runs, |turn| vec![turn]).into_iter().rev() {
        let span = block.insts[turn.start].span;
        let marker = |op| Inst { kind: Kind::Op(op), args: Vec::new(), results: Vec::new(), span };
        block.insts.insert(turn.end, marker(Op::PassTurn));
        block.insts.insert(turn.start, marker(Op::TakeTurn));
    }
}

/// Asynchronous products that start with nothing between them but waits for their slots.
fn runs_of_starts(insts: &[Inst], products: &[Product]) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for (at, inst) in insts.iter().enumerate() {
        if matches!(inst.op(), Some(&Op::Start(product)) if products[product].unit.is_asynchronous()) {
            match runs.last_mut() {
                Some(run) if insts[run.end..at].iter().all(|inst| matches!(inst.op(), Some(Op::Await(_)))) => {
                    run.end = at + 1
                }
                _ => runs.push(at..at + 1),
            }
        }
    }
    runs
}

/// A turn at each of two runs would put the warpgroups back in step. One over the work between the first product and a rare
/// branch spaces them out, is too short to hold any up, and is a stretch that ptxas cannot move work out of.
fn lead_up_to_vote(insts: &[Inst], runs: &[Range<usize>]) -> Option<Range<usize>> {
    let [first, second, ..] = runs else { return None };
    let vote = (first.end..second.start).find(|&at| insts[at].op() == Some(&Op::Vote))?;
    let last_unfit = (first.end..vote).rfind(|&at| holds_others_up(&insts[at]));
    Some(last_unfit.unwrap_or(first.end) + 1..vote + 2)
}

/// A branch that loads or loops takes long, and a barrier would wait for warpgroups that wait for their turn.
fn holds_others_up(inst: &Inst) -> bool {
    let mut found = false;
    inst.walk(&mut |inner| {
        found |= match inner.op() {
            Some(Op::Barrier | Op::Convert(Conversion::Shared) | Op::Exchange(_) | Op::Write) => true,
            Some(Op::Tile(ir::Op::Load(_) | ir::Op::Gather(_))) => inst.op().is_none(),
            _ => matches!(inner.kind, Kind::For(_)),
        }
    });
    found
}
