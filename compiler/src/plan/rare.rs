//! Puts what only the rare side of a `select` needs behind a branch, which a warp takes if it holds such an element.

use super::{Block, Builder, Inst, Op, Place, Program, Type};
use crate::layout::{Conversion, Layout};
use rustc_hash::{FxHashMap, FxHashSet};
use warploom_dsl::ir::{self, BinaryOp, UnaryOp};
use warploom_dsl::ssa::{Kind, Operation, Rewriter, Value};
use warploom_types::Element;

pub fn apply(program: Program, warps: u32) -> Program {
    if !program.body.any(&|inst| inst.op() == Some(&HINT)) {
        return program;
    }
    let builder = Builder::new(program.types.clone());
    let mut brancher = Brancher { builder, definitions: program.definitions(), uses: program.use_counts(), warps };
    brancher.insts(&program.body.insts);
    brancher.builder.finish()
}

const HINT: Op = Op::Tile(ir::Op::Unary(UnaryOp::Rarely));

struct Brancher<'a> {
    builder: Builder,
    definitions: Vec<Option<&'a Inst>>,
    uses: Vec<usize>,
    warps: u32,
}

/// Selects under one hint, and what only they need. Both are positions in a block, in order.
#[derive(Clone)]
struct Branch {
    hint: Value,
    selects: Vec<usize>,
    inside: Vec<usize>,
}

/// Whether it only moves or repeats elements within a warp.
fn only_moves(op: &Op) -> bool {
    use ir::Op::{Broadcast, Permute, Reshape};
    matches!(
        op,
        Op::Tile(Broadcast | Reshape | Permute(_)) | Op::Convert(Conversion::Rename | Conversion::Shuffle { .. })
    )
}

fn one_warp_can_run(inst: &Inst) -> bool {
    let stays = |op: &Op| match op {
        Op::Tile(op) => !op.has_effect() && op.tensor().is_none(),
        _ => *op == Op::Rescale || only_moves(op),
    };
    inst.op().is_some_and(stays)
}

impl Rewriter<Op, Type> for Brancher<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.builder
    }

    fn insts(&mut self, insts: &[Inst]) {
        let mut branches = self.branches(insts).into_iter().peekable();
        let skipped: FxHashSet<usize> = branches.clone().flat_map(|branch| branch.inside).collect();
        for (at, inst) in insts.iter().enumerate() {
            self.builder.span = inst.span;
            if let Some(branch) = branches.next_if(|branch| branch.selects.last() == Some(&at)) {
                self.branch(insts, &branch);
            } else if !skipped.contains(&at) {
                self.keep(inst);
            }
        }
    }
}

impl Brancher<'_> {
    fn hint_of(&self, inst: &Inst) -> Option<Value> {
        // A scalar may be wanted by the producer, whose one thread cannot vote.
        let selects_tile =
            inst.op() == Some(&Op::Tile(ir::Op::Select)) && !self.builder.type_of(inst.results[0]).is_scalar();
        let mut condition = *inst.args.first().filter(|_| selects_tile)?;
        loop {
            let source = self.definitions[condition.index()]?;
            match source.op()? {
                op if *op == HINT => return Some(condition),
                op if only_moves(op) => condition = source.args[0],
                _ => return None,
            }
        }
    }

    /// A select joins the one before it unless something has used that since.
    fn branches(&self, insts: &[Inst]) -> Vec<Branch> {
        let (mut branches, mut is_open) = (Vec::<Branch>::new(), false);
        for (at, inst) in insts.iter().enumerate() {
            let given = |branch: &Branch, used: &Value| branch.selects.iter().any(|&own| insts[own].results == [*used]);
            is_open = is_open && !branches.last().is_some_and(|last| inst.uses().iter().any(|used| given(last, used)));
            let Some(hint) = self.hint_of(inst) else { continue };
            match branches.last_mut().filter(|last| is_open && last.hint == hint) {
                Some(last) => last.selects.push(at),
                None => branches.push(Branch { hint, selects: vec![at], inside: Vec::new() }),
            }
            is_open = true;
        }
        branches.iter_mut().for_each(|branch| branch.inside = self.inside(insts, branch));
        branches
    }

    fn inside(&self, insts: &[Inst], branch: &Branch) -> Vec<usize> {
        let (mut inside, mut uses) = (Vec::new(), FxHashMap::<Value, usize>::default());
        let voters = self.voters(branch.hint);
        for (at, inst) in insts[..=branch.selects[branch.selects.len() - 1]].iter().enumerate().rev() {
            let is_own = |result: &Value| {
                uses.get(result).copied().unwrap_or(0) == self.uses[result.index()] && !voters.contains(result)
            };
            let needed = match branch.selects.contains(&at) {
                true => &inst.args[..2],
                false if one_warp_can_run(inst) && self.hint_of(inst).is_none() && is_own(&inst.results[0]) => {
                    &inst.args
                }
                false => continue,
            };
            needed.iter().for_each(|&used| *uses.entry(used).or_default() += 1);
            inside.push(at);
        }
        inside.reverse();
        inside
    }

    /// Tiles of which a warp holds a true element wherever it holds one of `condition`. The vote does the work of any `or`.
    fn voters(&self, condition: Value) -> Vec<Value> {
        let passes = |op: &Op| {
            let joins = matches!(op, Op::Tile(ir::Op::Binary(BinaryOp::Or) | ir::Op::Reduce { op: BinaryOp::Or, .. }));
            joins || *op == HINT || only_moves(op)
        };
        let (mut pending, mut seen, mut voters) = (vec![condition], FxHashSet::default(), Vec::new());
        while let Some(value) = pending.pop() {
            match self.definitions[value.index()].filter(|inst| inst.op().is_some_and(passes)) {
                Some(inst) => pending.extend(inst.args.iter().filter(|&&arg| seen.insert(arg))),
                None => voters.push(value),
            }
        }
        voters
    }

    fn branch(&mut self, insts: &[Inst], branch: &Branch) {
        let flag = Type { element: Element::Bool, place: Place::Registers(Layout::replicated(&[], self.warps)) };
        let taken = self.builder.op(Op::Vote, &self.voters(branch.hint), flag);
        let selects = || branch.selects.iter().map(|&at| &insts[at]);
        let mut renamed = FxHashMap::default();
        self.builder.open(Vec::new());
        for mut inst in branch.inside.iter().map(|&at| insts[at].clone()) {
            // A lazy one would branch again, and keep both tiles in registers.
            if inst.op() == Some(&Op::Rescale) {
                inst.kind = Kind::Op(Op::Tile(ir::Op::Binary(BinaryOp::Mul)));
            }
            self.builder.copy(&inst, &mut renamed);
        }
        let rare = self.builder.close(selects().map(|select| renamed[&select.results[0]]).collect());
        let usual = Block { yields: selects().map(|select| select.args[2]).collect(), ..Block::default() };
        let results = selects().map(|select| select.results[0]).collect();
        self.builder.append(Kind::If(Box::new([rare, usual])), vec![taken], results);
    }
}
