//! Traces the operands of dots back toward their loads, and clears branches out of the way.

use super::{Facts, TileIr, Tiles, is_pure};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use warploom_dsl::ir::{Builder, Inst, Kernel, Op, Program, Type};
use warploom_dsl::ssa::{Kind, Value};
use warploom_types::{Element, ParamKind, Presence};

/// The values that become operands of a dot without passing through another, back to those that `is_start` accepts.
pub fn behind_dots(tiles: &TileIr, facts: &Facts, is_start: impl Fn(Value) -> bool) -> BTreeSet<Value> {
    let (mut pending, mut joined) = (Vec::new(), FxHashMap::default());
    tiles.program.body.walk(&mut |inst| match &inst.kind {
        Kind::Op(Op::Dot) => {
            // Sums are too large for a slot, unless they start as one row or column.
            let operands = inst.args.iter().enumerate().filter(|&(at, &arg)| at != 2 || tiles.unbroadcast(arg) != arg);
            pending.extend(operands.map(|(_, &arg)| arg));
        }
        Kind::If(arms) => {
            joined.extend(
                (0..).zip(&inst.results).map(|(at, &result)| (result, arms.each_ref().map(|arm| arm.yields[at]))),
            );
        }
        _ => {}
    });
    let mut seen = BTreeSet::new();
    while let Some(value) = pending.pop() {
        if !facts.data(&[value]).on_dots && seen.insert(value) && !is_start(value) {
            pending.extend(tiles.definition(value).map_or(&[][..], |(_, args)| args));
            pending.extend(joined.get(&value).into_iter().flatten());
        }
    }
    seen
}

/// Turns a branch that only picks where an operand is loaded from into a `select` of two loads. The plan streams that as
/// one load, which fetches only the side that is picked.
pub fn select_loads(kernel: &Kernel) -> Program {
    let tiles = TileIr::new(&kernel.program);
    let operands = behind_dots(&tiles, &Facts::of(kernel), |_| false);
    let runs_anywhere = |inst: &Inst| {
        let is_there = |tensor| {
            matches!(kernel.signature.param(tensor).kind, ParamKind::Tensor { presence: Presence::Required, .. })
        };
        inst.op().is_some_and(|op| is_pure(&kernel.signature, op) && op.tensor().is_none_or(is_there))
    };
    kernel.program.rewrite(|builder, inst| {
        let Kind::If(arms) = &inst.kind else { return false };
        let pairs = || arms[0].yields.iter().zip(&arms[1].yields).map(|(&then, &otherwise)| [then, otherwise]);
        let insts = || arms.iter().flat_map(|arm| &arm.insts);
        let is_operand = |result: &Value| operands.contains(result) && tiles.shape(*result).len() == 2;
        if !inst.results.iter().any(is_operand)
            || !insts().all(runs_anywhere)
            || !pairs().all(|pair| tiles.shape(pair[0]).is_empty() || are_like_loads(&tiles, pair))
        {
            return false;
        }
        insts().for_each(|inner| builder.push(inner.clone()));
        pairs().zip(&inst.results).for_each(|(pair, &result)| select(builder, &tiles, inst.args[0], pair, result));
        true
    })
}

/// The operation that gives both tiles, and their sources, if it has one operand of the same type.
fn common_step<'t>(tiles: &'t TileIr, pair: [Value; 2]) -> Option<(&'t Op, [Value; 2])> {
    let [(op, &[left]), (other, &[right])] = [tiles.definition(pair[0])?, tiles.definition(pair[1])?] else {
        return None;
    };
    let is_same = op == other && tiles.program.type_of(left) == tiles.program.type_of(right);
    (is_same && op.tensor().is_none() && !tiles.shape(left).is_empty()).then_some((op, [left, right]))
}

fn are_like_loads(tiles: &TileIr, pair: [Value; 2]) -> bool {
    match common_step(tiles, pair) {
        Some((_, sources)) => are_like_loads(tiles, sources),
        None => pair.iter().all(|&tile| matches!(tiles.definition(tile), Some((Op::Load(_), _)))),
    }
}

/// Selects as early as it can, and does the steps that both sides share after that.
fn select(builder: &mut Builder, tiles: &TileIr, condition: Value, pair: [Value; 2], result: Value) {
    let (op, args) = match common_step(tiles, pair) {
        Some((op, sources)) => {
            let selected = builder.fresh_like(&sources[..1]);
            select(builder, tiles, condition, sources, selected[0]);
            (op.clone(), selected)
        }
        None if tiles.shape(pair[0]).is_empty() => (Op::Select, vec![condition, pair[0], pair[1]]),
        None => {
            let mask = Type { element: Element::Bool, shape: tiles.shape(pair[0]).to_vec() };
            (Op::Select, vec![builder.op(Op::Broadcast, &[condition], mask), pair[0], pair[1]])
        }
    };
    builder.append(Kind::Op(op), args, vec![result]);
}
