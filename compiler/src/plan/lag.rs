//! Sorts a loop's body by when each part runs once its last product is lagged.

use super::channels::stream_of;
use super::overlap::count_uses;
use super::{Block, Inst, Op};
use rustc_hash::{FxHashMap, FxHashSet};
use warploom_dsl::ir;
use warploom_dsl::ssa::{Operation, Value};

pub struct Lag<'a> {
    pub body: &'a Block,
    /// Which carried values the lagged part gives.
    pub slots: Vec<usize>,
    /// Up to the start of the first product.
    pub head: Vec<&'a Inst>,
    /// The last product, the loads that only it reads, and all that follows from it.
    pub lagged: Vec<&'a Inst>,
    /// What needs the lagged part of the step before to be done: it reads its results or overwrites its operand.
    pub late: Vec<&'a Inst>,
    pub middle: Vec<&'a Inst>,
    /// What the lagged part takes from its own step.
    handed_on: Vec<Value>,
}

fn has_effect(inst: &Inst) -> bool {
    inst.any(&|inner| inner.op().is_some_and(Op::has_effect))
}

/// Marks the lagged part, given where its product starts.
fn lagged_part(body: &Block, last: usize) -> Option<Vec<bool>> {
    let streams = body.insts.iter().filter_map(stream_of).map(|(_, slot)| slot);
    let own_slots: Vec<Value> = streams.filter(|slot| body.insts[last].args.contains(slot)).collect();
    // Its product and its release are the only uses that such a slot may have.
    if own_slots.iter().any(|&slot| count_uses(body, slot) > 2) {
        return None;
    }
    let (mut marks, mut following) = (Vec::new(), FxHashSet::<Value>::default());
    for (at, inst) in body.insts.iter().enumerate() {
        let follows = inst.uses().iter().any(|used| following.contains(used));
        if follows && at > last + 1 && has_effect(inst) {
            return None;
        }
        following.extend(inst.results.iter().filter(|_| at == last || follows));
        marks.push(
            at == last || follows || inst.results.iter().chain(&inst.args).any(|value| own_slots.contains(value)),
        );
    }
    // Carried, a broadcast would take a register for each copy.
    let prompt = body.insts.iter().zip(&marks).filter(|(_, marked)| !**marked).flat_map(|(user, _)| user.uses());
    let used_promptly: FxHashSet<Value> = prompt.chain(body.yields.iter().copied()).collect();
    for (inst, marked) in body.insts.iter().zip(&mut marks) {
        *marked |= inst.op() == Some(&Op::Tile(ir::Op::Broadcast)) && !used_promptly.contains(&inst.results[0]);
    }
    Some(marks)
}

/// The value whose registers `value` only rearranges.
fn before_renames(body: &Block, value: Value) -> Value {
    use ir::Op::{Bitcast, Permute, Reshape, Slice};
    let renames = |inst: &&Inst| matches!(inst.op(), Some(Op::Tile(Bitcast | Permute(_) | Reshape | Slice { .. })));
    body.insts
        .iter()
        .filter(renames)
        .find(|inst| inst.results == [value])
        .map_or(value, |inst| before_renames(body, inst.args[0]))
}

impl<'a> Lag<'a> {
    /// `first` and `last` are where the body's first and last products start.
    pub fn find(body: &'a Block, first: usize, last: usize) -> Option<Self> {
        let marks = lagged_part(body, last)?;
        let lagged: Vec<&Inst> =
            body.insts.iter().zip(&marks).filter(|(_, marked)| **marked).map(|(inst, _)| inst).collect();
        let gives = |slot: &usize| lagged.iter().any(|inst| inst.results.contains(&body.yields[*slot]));
        let slots: Vec<usize> = (0..body.yields.len()).filter(gives).collect();
        let mut waiting: FxHashSet<Value> = slots.iter().map(|slot| body.params[slot + 1]).collect();
        let packed = before_renames(body, body.insts[last].args[0]);
        // A branch that gives the operand may need all that went into it, which leaves no registers for the old one.
        let is_branched = body.insts.iter().any(|inst| inst.op().is_none() && inst.results.contains(&packed));
        let landed = if is_branched { body.insts[first + 1].results[0] } else { packed };
        waiting.extend(is_branched.then_some(landed));
        let (mut head, mut middle, mut late) = (Vec::new(), Vec::new(), Vec::new());
        for (at, inst) in body.insts.iter().enumerate().filter(|&(at, _)| !marks[at]) {
            if inst.results.contains(&packed) || inst.uses().iter().any(|used| waiting.contains(used)) {
                if has_effect(inst) || at <= first {
                    return None;
                }
                waiting.extend(&inst.results);
                late.push(inst);
            } else {
                if at <= first { &mut head } else { &mut middle }.push(inst);
            }
        }
        let taken: FxHashSet<Value> = lagged.iter().flat_map(|inst| inst.uses()).collect();
        let local = [&head, &middle, &late].into_iter().flatten().flat_map(|inst| &inst.results).chain(&body.params);
        let handed_on = local.copied().filter(|value| taken.contains(value)).collect();
        Some(Self { body, slots, head, lagged, late, middle, handed_on })
    }

    /// What the lagged loop carries: the carried values that are not lagged, then what is handed on.
    pub fn state(&self, renamed: &FxHashMap<Value, Value>) -> Vec<Value> {
        let prompt = self
            .body
            .yields
            .iter()
            .enumerate()
            .filter(|(slot, _)| !self.slots.contains(slot))
            .map(|(_, yielded)| yielded);
        prompt.chain(&self.handed_on).map(|value| *renamed.get(value).unwrap_or(value)).collect()
    }

    /// The inverse of `state`, with a gap for each lagged value.
    pub fn split(&self, state: &[Value]) -> (Vec<Option<Value>>, FxHashMap<Value, Value>) {
        let mut state = state.iter().copied();
        let prompt = (0..self.body.yields.len())
            .map(|slot| if self.slots.contains(&slot) { None } else { state.next() })
            .collect();
        (prompt, self.handed_on.iter().copied().zip(state).collect())
    }
}
