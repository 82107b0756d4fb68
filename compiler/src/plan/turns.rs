//! Keeps warpgroups out of step, so that one computes while another multiplies. Left alone they bunch up, and all wait for
//! the same unit.

use super::{Block, Inst, Op, Product, Program};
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
    // A turn over a load or a loop would hold up the others.
    let slow = (first.end..vote).rfind(|&at| insts[at].op().is_none() && is_slow(&insts[at]));
    Some(slow.unwrap_or(first.end) + 1..vote + 2)
}

fn is_slow(branch: &Inst) -> bool {
    let mut found = false;
    branch.walk(&mut |inst| {
        found |= matches!(&inst.kind, Kind::For(_) | Kind::Op(Op::Tile(ir::Op::Load(_) | ir::Op::Gather(_))))
    });
    found
}
