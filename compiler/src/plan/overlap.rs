//! Keeps the matrix unit busy across the steps of a loop, in one of two ways.
//!
//! **Chaining**, where every product only adds to a carried tile: the accumulators stay in flight, and each step waits for
//! the one before it.
//!
//! **Lagging**, where the last product of a step, and what is made of it, only feed the next: it starts one step late, just after the first
//! product of that step, and runs under the work between the two.

use super::channels::stream_of;
use super::lag::Lag;
use super::{Block, Builder, Inst, Op, Product, Program, Type, steps};
use crate::schedule::Refusal;
use rustc_hash::FxHashMap;
use warploom_dsl::ssa::{Kind, Rewriter, Value};

pub fn apply(program: &Program, products: &[Product], may_lag: bool) -> Result<Program, Refusal> {
    let mut overlapper = Overlapper { builder: Builder::new(program.types.clone()), products, may_lag, changed: false };
    overlapper.insts(&program.body.insts);
    if !overlapper.changed {
        return Err("no loop has asynchronous dots that can run on into its next step".into());
    }
    let mut program = overlapper.builder.finish();
    program.prune();
    count_pending(&mut program.body);
    Ok(program)
}

/// Products finish in order, so a wait may leave open as many as started after its own.
fn count_pending(block: &mut Block) {
    let mut started = Vec::new();
    for inst in &mut block.insts {
        match (&mut inst.kind, inst.args.first()) {
            (Kind::Op(Op::Start(_)), _) => started.push(inst.results[0]),
            (Kind::Op(Op::Wait { pending, .. }), own) => {
                let since = own.map(|own| started.iter().rev().position(|token| token == own).unwrap_or(0));
                *pending = since.unwrap_or(started.len()) as u32;
            }
            _ => inst.blocks_mut().iter_mut().for_each(count_pending),
        }
    }
}

/// A product at the top level of a loop's body. Its wait follows it directly.
#[derive(Clone, Copy)]
struct Site {
    at: usize,
    product: usize,
    /// The carried value that it gives, if nothing else in the step uses that.
    carried: Option<usize>,
}

struct Overlapper<'a> {
    builder: Builder,
    products: &'a [Product],
    may_lag: bool,
    changed: bool,
}

pub fn count_uses(body: &Block, value: Value) -> usize {
    body.insts.iter().flat_map(Inst::uses).chain(body.yields.iter().copied()).filter(|&used| used == value).count()
}

fn is_release(inst: &Inst) -> bool {
    matches!(inst.op(), Some(Op::Release(_)))
}

impl Rewriter<Op, Type> for Overlapper<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.builder
    }

    fn insts(&mut self, mut insts: &[Inst]) {
        while let Some((inst, rest)) = insts.split_first() {
            insts = rest;
            self.builder.span = inst.span;
            if let Kind::For(body) = &inst.kind
                && let Some(sites) = self.sites(body)
            {
                if self.can_chain(body, &sites) {
                    self.chain(inst, body, &sites);
                    continue;
                }
                if self.may_lag
                    && let Some(lag) = sites
                        .first()
                        .zip(sites[1..].last())
                        .and_then(|(first, last)| Lag::find(body, first.at, last.at))
                {
                    let (releases, rest) = insts.split_at(insts.iter().take_while(|inst| is_release(inst)).count());
                    self.lag(inst, &lag, releases);
                    insts = rest;
                    continue;
                }
            }
            self.keep(inst);
        }
    }
}

impl Overlapper<'_> {
    /// The products of a body in which all are asynchronous, none is nested, and no operand is rewritten under them.
    fn sites(&self, body: &Block) -> Option<Vec<Site>> {
        let (mut sites, mut plain) = (Vec::new(), true);
        for (at, inst) in body.insts.iter().enumerate() {
            inst.walk(&mut |inner| {
                let nested = !std::ptr::eq(inner, inst) && matches!(inner.op(), Some(Op::Start(_) | Op::Stream(_)));
                plain &= !nested && inner.op() != Some(&Op::Write);
            });
            if let Some(&Op::Start(product)) = inst.op() {
                let sums = body.insts[at + 1].results[0];
                let carried =
                    body.yields.iter().position(|&yielded| yielded == sums).filter(|_| count_uses(body, sums) == 1);
                plain &= self.products[product].unit.is_asynchronous();
                sites.push(Site { at, product, carried });
            }
        }
        (plain && !sites.is_empty()).then_some(sites)
    }

    fn can_chain(&self, body: &Block, sites: &[Site]) -> bool {
        // The tensor memory unit tells only a few unfinished products apart.
        sites.len() <= 2
            && sites.iter().all(|site| {
                let sums = site.carried.map(|slot| body.params[slot + 1]);
                !self.products[site.product].a_in_registers
                    && sums.is_some_and(|sums| {
                        body.insts[site.at].args.get(2) == Some(&sums) && count_uses(body, sums) == 1
                    })
            })
    }

    fn chain(&mut self, source: &Inst, body: &Block, sites: &[Site]) {
        self.changed = true;
        let (mut initial, mut params, mut yields) =
            (source.args[2..].to_vec(), body.params.clone(), body.yields.clone());
        let slots: Vec<(usize, &Site)> = sites.iter().filter_map(|site| Some((site.carried?, site))).collect();
        for &(slot, site) in &slots {
            yields[slot] = body.insts[site.at].results[0];
            let in_flight = self.builder.type_of(yields[slot]).clone();
            self.builder.types[params[slot + 1].index()] = in_flight.clone();
            initial[slot] = self.builder.op(Op::Enter(site.product), &[initial[slot]], in_flight);
        }
        let multiplied = |slot: Value| sites.iter().any(|site| body.insts[site.at].args.contains(&slot));
        let released = |slot: Value| body.insts.iter().any(|inst| is_release(inst) && inst.args == [slot]);
        let held: Vec<(usize, Value)> =
            body.insts.iter().filter_map(stream_of).filter(|&(_, slot)| multiplied(slot) && released(slot)).collect();
        for &(_, slot) in &held {
            initial.push(self.builder.op(Op::NoSlot, &[], self.builder.type_of(slot).clone()));
            params.extend(self.builder.fresh_like(&[slot]));
            yields.push(slot);
        }
        let release = |builder: &mut Builder, slots: &[Value]| {
            held.iter().zip(slots).for_each(|(&(channel, _), &slot)| builder.effect(Op::Release(channel), &[slot]));
        };

        self.builder.open(params.clone());
        for inst in &body.insts {
            if !(matches!(inst.op(), Some(Op::Wait { .. }))
                || is_release(inst) && held.iter().any(|&(_, slot)| inst.args == [slot]))
            {
                self.builder.push(inst.clone());
            }
        }
        self.builder.effect(Op::Wait { product: sites[0].product, pending: 0 }, &[]);
        release(&mut self.builder, &params[body.params.len()..]);
        let chained = self.builder.close(yields);

        let mut results = self.builder.fresh_like(&initial);
        for (slot, &result) in
            source.results.iter().enumerate().filter(|(slot, _)| slots.iter().all(|(own, _)| own != slot))
        {
            results[slot] = result;
        }
        self.builder.append(Kind::For(Box::new(chained)), [&source.args[..2], &initial].concat(), results.clone());
        for (slot, site) in slots {
            let wait = Op::Wait { product: site.product, pending: 0 };
            self.builder.append(Kind::Op(wait), vec![results[slot]], vec![source.results[slot]]);
        }
        release(&mut self.builder, &results[source.results.len()..]);
    }

    /// `releases` follow the loop. Those that the last lagged product does not need are moved ahead of it.
    fn lag(&mut self, source: &Inst, lag: &Lag, releases: &[Inst]) {
        self.changed = true;
        let (start, end, initial) = (source.args[0], source.args[1], &source.args[2..]);
        let second = steps::later(&mut self.builder, start, 1);
        let runs = steps::exists(&mut self.builder, start, end);
        let needed = |release: &&Inst| lag.lagged.iter().any(|inst| inst.args.contains(&release.args[0]));
        let early: Vec<&Inst> = releases.iter().filter(|release| !needed(release)).collect();

        self.builder.open(Vec::new());
        let mut renamed: FxHashMap<Value, Value> =
            lag.body.params.iter().copied().zip([&[start], initial].concat()).collect();
        [&lag.head, &lag.middle, &lag.late]
            .into_iter()
            .flatten()
            .for_each(|inst| self.builder.copy(inst, &mut renamed));
        let first = lag.state(&renamed);
        let step = self.lagged_step(lag, &first);
        let last = self.builder.append_for(second, end, &first, step);
        early.iter().for_each(|&release| self.builder.push(release.clone()));
        let (prompt, mut renamed) = lag.split(&last);
        lag.lagged.iter().for_each(|inst| self.builder.copy(inst, &mut renamed));
        let results =
            prompt.iter().zip(&lag.body.yields).map(|(prompt, yielded)| prompt.unwrap_or_else(|| renamed[yielded]));
        let run = self.builder.close(results.collect());

        self.builder.open(Vec::new());
        early.iter().for_each(|&release| self.builder.push(release.clone()));
        let skip = self.builder.close(initial.to_vec());
        self.builder.append(Kind::If(Box::new([run, skip])), vec![runs], source.results.clone());
        releases.iter().filter(needed).for_each(|release| self.builder.push(release.clone()));
    }

    fn lagged_step(&mut self, lag: &Lag, state: &[Value]) -> Block {
        let params = self.builder.fresh_like(&[&lag.body.params[..1], state].concat());
        self.builder.open(params.clone());
        let (prompt, mut before) = lag.split(&params[1..]);
        let known = lag.body.params.iter().zip([Some(params[0])].into_iter().chain(prompt));
        let mut renamed: FxHashMap<Value, Value> = known.filter_map(|(&param, value)| Some((param, value?))).collect();
        let waits_at =
            lag.lagged.iter().position(|inst| matches!(inst.op(), Some(Op::Wait { .. }))).expect("it is awaited");
        let (starting, landing) = lag.lagged.split_at(waits_at);

        lag.head.iter().for_each(|inst| self.builder.copy(inst, &mut renamed));
        starting.iter().for_each(|inst| self.builder.copy(inst, &mut before));
        lag.middle.iter().for_each(|inst| self.builder.copy(inst, &mut renamed));
        landing.iter().for_each(|inst| self.builder.copy(inst, &mut before));
        renamed.extend(lag.slots.iter().map(|&slot| (lag.body.params[slot + 1], before[&lag.body.yields[slot]])));
        lag.late.iter().for_each(|inst| self.builder.copy(inst, &mut renamed));
        self.builder.close(lag.state(&renamed))
    }
}
