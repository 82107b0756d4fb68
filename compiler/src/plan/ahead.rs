//! Lets a loop whose one product is awaited in its own step wait for the next step's slots while that product runs.
//!
//! Between a product's wait and the next start the matrix unit has only the other warpgroups to keep it busy, and a wait
//! for a slot takes some 50 cycles even when the slot is full.

use super::{Block, Builder, Inst, Op, Product, Program, steps};
use rustc_hash::FxHashMap;
use warploom_dsl::ssa::{Kind, Value};

/// For the consumer of rings with two slots or more.
pub fn apply(program: &Program, products: &[Product]) -> Program {
    program.rewrite(|builder, inst| {
        let Kind::For(body) = &inst.kind else { return false };
        lone_start(body, products).map(|start| await_ahead(builder, inst, body, start)).is_some()
    })
}

fn is_await(inst: &Inst) -> bool {
    matches!(inst.op(), Some(Op::Await(_)))
}

/// Where the only product of a step starts, if it reads all of the step's slots and lands at once.
fn lone_start(body: &Block, products: &[Product]) -> Option<usize> {
    let is_start = |inst: &Inst| matches!(inst.op(), Some(Op::Start(_)));
    let at = body.insts.iter().position(is_start)?;
    let (start, mut count) = (&body.insts[at], 0);
    body.walk(&mut |inst| count += usize::from(is_start(inst) || is_await(inst)));
    let feeds = body.insts.iter().filter(|inst| is_await(inst) && start.args.contains(&inst.results[0])).count();
    let is_asynchronous = matches!(start.op(), Some(&Op::Start(own)) if products[own].unit.is_asynchronous());
    (is_asynchronous && feeds > 0 && count == feeds + 1 && body.insts.get(at + 1)?.args == start.results).then_some(at)
}

/// Appends the loop `source`, which now carries its slots.
fn await_ahead(builder: &mut Builder, source: &Inst, body: &Block, start: usize) {
    let (from, to) = (source.args[0], source.args[1]);
    let awaits: Vec<&Inst> = body.insts.iter().filter(|inst| is_await(inst)).collect();
    let slots: Vec<Value> = awaits.iter().map(|inst| inst.results[0]).collect();
    let slots_of = |builder: &mut Builder, step: Value| {
        let exists = steps::exists(builder, step, to);
        let mut renamed = FxHashMap::default();
        builder.open(Vec::new());
        awaits.iter().for_each(|inst| builder.copy(inst, &mut renamed));
        let taken = builder.close(slots.iter().map(|slot| renamed[slot]).collect());
        builder.open(Vec::new());
        let none = slots.iter().map(|&slot| builder.op(Op::NoSlot, &[], builder.type_of(slot).clone())).collect();
        let passed = builder.close(none);
        builder.append_if(exists, taken, passed)
    };
    let first_slots = slots_of(builder, from);

    builder.open([&body.params[..], &slots].concat());
    let (head, tail) = body.insts.split_at(start + 1);
    head.iter().filter(|inst| !is_await(inst)).for_each(|inst| builder.push(inst.clone()));
    let next = steps::later(builder, body.params[0], 1);
    let next_slots = slots_of(builder, next);
    tail.iter().for_each(|inst| builder.push(inst.clone()));
    let body = builder.close([&body.yields[..], &next_slots].concat());
    let results = [source.results.clone(), builder.fresh_like(&slots)].concat();
    builder.append(Kind::For(Box::new(body)), [&source.args[..], &first_slots].concat(), results);
}
