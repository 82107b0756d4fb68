//! The plan to machine IR.
//!
//! A tile in registers becomes the values that one thread holds, in its layout's order; types narrower than a word stay
//! packed. A tile in shared memory becomes its address, and for a slot of a ring the slot's number too.

mod aligned;
mod bytes;
mod channel;
mod elementwise;
mod entry;
mod global;
mod grid;
mod numbers;
mod pairs;
mod product;
mod rearrange;
mod rows;
mod shared;
mod strips;
mod threads;

use crate::machine::{Emitter, Function, Register};
use crate::plan::{Block, Inst, Op, Plan, Program, Type};
use crate::tile::{Defined, Tiles};
use channel::Cursor;
pub use grid::grid_extents;
use rows::takes_rows;
use std::cell::RefCell;
use threads::Thread;
use warploom_dsl::ir;
use warploom_dsl::ssa::{Kind, Value};
use warploom_runtime::manifest::Argument;
use warploom_types::{ParamId, SizeExpr};

/// Named barriers. 0 is the whole block's.
const COMPUTE_BARRIER: u32 = 1;
const FIRST_TURN_BARRIER: u32 = 2;
const FIRST_GROUP_BARRIER: u32 = 8;

/// What one thread holds of a value of the plan.
type Held = Vec<Value>;

/// Gives the entry, and what the host must pass to it. With `all_aligned` it takes only aligned tensors.
pub fn function(plan: &Plan, name: &str, all_aligned: bool) -> (Function, Vec<Argument>) {
    let (emitter, arguments) = (Emitter::new(), RefCell::new(Vec::new()));
    entry::emit(Context {
        m: &emitter,
        plan,
        arguments: &arguments,
        thread: Thread::new(&emitter),
        shared_base: shared_base(&emitter, plan),
        waited: None,
        renewed: None,
        all_aligned,
        known_aligned: &[],
    });
    let arguments = arguments.into_inner();
    let target = plan.source.target;
    let atoms = plan.draft.products.iter().filter_map(|product| product.atom(target));
    let function = Function {
        name: name.to_owned(),
        params: arguments.iter().map(|argument| register_of(plan, argument)).collect(),
        threads: plan.registers.threads,
        blocks_per_sm: plan.schedule.blocks_per_sm,
        cluster: plan.cluster_blocks(),
        ptx_version: atoms.map(|atom| atom.ptx_version).fold(target.ptx_version, u32::max),
        program: emitter.finish(),
    };
    debug_assert_eq!(crate::machine::verify(&function.program), Ok(()));
    (function, arguments)
}

/// ptxas would work it out anew in each step of a loop, from a special register that takes 25 cycles to read.
fn shared_base(m: &Emitter, plan: &Plan) -> Value {
    let base = m.op(crate::machine::Op::SharedBase, &[], Register::I32);
    if plan.producer.is_some() { m.shuffle(base, m.int(0)) } else { base }
}

fn register_of(plan: &Plan, argument: &Argument) -> Option<Register> {
    match argument {
        Argument::TensorMap { .. } => None,
        Argument::Address(_) | Argument::Stride { .. } => Some(Register::I64),
        Argument::Scalar(param) => match Register::of(plan.source.kernel.signature.param(*param).element) {
            Register::Predicate => Some(Register::I32),
            register => Some(register),
        },
        Argument::Size(_) | Argument::Present(_) | Argument::Aligned(_) => Some(Register::I32),
    }
}

/// What all roles share.
#[derive(Clone, Copy)]
struct Context<'a> {
    m: &'a Emitter,
    plan: &'a Plan<'a>,
    arguments: &'a RefCell<Vec<Argument>>,
    thread: Thread<'a>,
    shared_base: Value,
    /// Stands for the wait for the kernel before, where that may still be running.
    waited: Option<Value>,
    /// Made anew for each instance, where what follows from strides must not be kept from one to the next.
    renewed: Option<Value>,
    all_aligned: bool,
    /// Tensors that a branch has found to be aligned, if they are given.
    known_aligned: &'a [ParamId],
}

impl Context<'_> {
    fn argument(&self, argument: Argument) -> Value {
        if matches!(argument, Argument::Aligned(tensor) if self.all_aligned || self.known_aligned.contains(&tensor)) {
            return self.m.int(1);
        }
        let register = register_of(self.plan, &argument).unwrap_or(Register::I64);
        let token = match argument {
            Argument::Address(_) => self.renewed.or(self.waited),
            Argument::Stride { .. } => self.renewed,
            _ => None,
        };
        let arguments = &mut *self.arguments.borrow_mut();
        let at = arguments.iter().position(|known| *known == argument).unwrap_or_else(|| {
            arguments.push(argument);
            arguments.len() - 1
        });
        let value = self.m.op(crate::machine::Op::Param(at as u32), &[], register);
        token.map_or(value, |token| self.m.after(token, value))
    }

    fn size(&self, size: &SizeExpr) -> Value {
        match size {
            SizeExpr::Constant(size) => self.m.int(*size as u32),
            _ => self.argument(Argument::Size(size.clone())),
        }
    }

    fn shared_address(&self, offset: u32) -> Value {
        self.m.add(self.shared_base, offset)
    }

    fn sync_compute(&self) {
        self.m.sync_named(self.m.int(COMPUTE_BARRIER), self.plan.schedule.warps * crate::layout::LANES);
    }
}

/// The state of one role, which runs on from one instance to the next.
struct Cursors {
    fills: Vec<Cursor>,
    awaits: Vec<Cursor>,
    staging: Cursor,
    /// Variables that count the products in tensor memory.
    started: u32,
    landed: u32,
}

/// Lowers one role's program for one instance of the grid.
struct Role<'a> {
    context: Context<'a>,
    program: &'a Program,
    tiles: Defined<'a, Op, Type>,
    cursors: &'a Cursors,
    position: Vec<Value>,
    /// False in a block that only makes up its cluster.
    exists: Value,
    values: Vec<Held>,
}

impl<'a> std::ops::Deref for Role<'a> {
    type Target = Context<'a>;

    fn deref(&self) -> &Context<'a> {
        &self.context
    }
}

/// An operand: its type, and what this thread holds of it.
#[derive(Clone, Copy)]
struct Tile<'a> {
    ty: &'a Type,
    held: &'a [Value],
}

fn scalars(tiles: &[Tile]) -> Vec<Value> {
    tiles.iter().map(|tile| tile.held[0]).collect()
}

impl Role<'_> {
    fn flatten(&self, values: &[Value]) -> Held {
        values.iter().flat_map(|value| &self.values[value.index()]).copied().collect()
    }

    /// Deals `flat` out to `values`, which hold as much as `like` do.
    fn unflatten(&mut self, values: &[Value], like: &[Value], mut flat: &[Value]) {
        for (value, like) in values.iter().zip(like) {
            let (own, rest) = flat.split_at(self.values[like.index()].len());
            (self.values[value.index()], flat) = (own.to_vec(), rest);
        }
    }

    fn block(&mut self, block: &Block) -> Held {
        let m = self.m;
        let mut computed: &[Value] = &[];
        for (at, inst) in block.insts.iter().enumerate() {
            match &inst.kind {
                Kind::Op(op) => {
                    let follows_release =
                        || matches!(block.insts[..at].last().and_then(Inst::op), Some(Op::Release(_)));
                    match op {
                        Op::Release(_) if !follows_release() => self.finish_reading_slots(&block.insts[at..]),
                        Op::Tile(ir::Op::Binary(_)) if !self.program.type_of(inst.results[0]).is_scalar() => {
                            computed = &inst.results
                        }
                        // LLVM would sink that arithmetic below this load's branch, and keep its operands in registers.
                        Op::Tile(ir::Op::Load(_)) if !computed.is_empty() => {
                            m.pin(&self.flatten(std::mem::take(&mut computed)))
                        }
                        _ => {}
                    }
                    let held = self.operation(op, inst);
                    if let Some(result) = inst.results.first() {
                        self.values[result.index()] = held;
                    }
                }
                Kind::For(body) => {
                    let (args, initial) = (self.flatten(&inst.args), &inst.args[2..]);
                    // What a loop needs is best made once.
                    let renewed = self.context.renewed.take();
                    let results = m.repeat(args[0], args[1], &args[2..], |index, carried| {
                        self.values[body.params[0].index()] = vec![index];
                        self.unflatten(&body.params[1..], initial, carried);
                        self.block(body)
                    });
                    self.context.renewed = renewed;
                    self.unflatten(&inst.results, initial, &results);
                }
                Kind::If(arms) => {
                    let mut lowered = &arms[0];
                    let results = m.branch(self.flatten(&inst.args)[0], |taken| {
                        lowered = &arms[usize::from(!taken)];
                        self.block(lowered)
                    });
                    self.unflatten(&inst.results, &lowered.yields, &results);
                }
            }
        }
        self.flatten(&block.yields)
    }

    fn operation(&self, op: &Op, inst: &Inst) -> Held {
        let tile = |value: &Value| Tile { ty: self.program.type_of(*value), held: &self.values[value.index()] };
        let args: Vec<Tile> = inst.args.iter().map(tile).collect();
        let Some(&result) = inst.results.first() else {
            self.effect(op, inst, &args);
            return Vec::new();
        };
        let ty = self.program.type_of(result);
        let scratch = || self.shared_address(self.plan.memory.scratch + self.plan.draft.needs.scratch[&result]);
        match op {
            Op::Tile(ir::Op::Cast)
                if let Some((ir::Op::Unary(ir::UnaryOp::Round), [floats])) = self.tiles.definition(inst.args[0])
                    && let Some(words) =
                        bytes::round(self.m, self.plan.source.target, tile(floats).held, ty.element) =>
            {
                words
            }
            Op::Tile(ir::Op::Gather(tensor)) => self.gather(*tensor, &args, takes_rows(&self.tiles, inst), ty),
            Op::Tile(op) => self.compute(op, &args, ty),
            Op::Rescale => elementwise::rescale(self.m, &args, ty, self.plan.schedule.lazy_rescale),
            Op::Vote => elementwise::vote(self.m, &args),
            Op::Convert(conversion) => self.convert(conversion, args[0], ty, scratch),
            Op::Exchange(op) => self.exchange(op, &args, ty, scratch()),
            Op::Read => self.read(args[0], ty),
            Op::Write => self.write_operand(args[0], ty, scratch()),
            Op::Fetch(channel) => self.fetch(*channel, &args),
            Op::Await(channel) => self.await_slot(*channel),
            Op::NoSlot => self.no_slot(),
            Op::Start(product) => self.start(*product, &args),
            Op::Enter(product) => self.enter(*product, args[0]),
            Op::Wait { product, pending } => self.wait(*product, *pending, Some(args[0])),
            _ => unreachable!("{op:?} gives no value"),
        }
    }

    fn effect(&self, op: &Op, inst: &Inst, args: &[Tile]) {
        match op {
            Op::Tile(ir::Op::Store(window)) => self.store(window, args, true),
            Op::Tile(ir::Op::Scatter(tensor)) => self.scatter(*tensor, args, takes_rows(&self.tiles, inst)),
            Op::StagedStore(window) => self.staged_store(window, args),
            Op::Warm(window) => self.warm(window, &scalars(args)),
            Op::Fill(channel) => self.fill(*channel, args),
            Op::Deposit(channel) => self.deposit(*channel, args[0].held, args[1].held[0]),
            Op::Release(channel) => self.release(*channel, args[0]),
            Op::CommitCopies => self.m.commit_copies(),
            Op::WaitCopies { pending } => self.wait_for_copies(*pending),
            Op::Barrier => self.sync_compute(),
            Op::Wait { product, pending } => drop(self.wait(*product, *pending, None)),
            Op::TakeTurn => self.take_turn(),
            Op::PassTurn => self.pass_turn(),
            _ => unreachable!("{op:?} gives a value"),
        }
    }

    fn compute(&self, op: &ir::Op, args: &[Tile], ty: &Type) -> Held {
        use ir::Op::*;
        let flag = |argument| self.m.nonzero(self.argument(argument));
        match op {
            Constant(literal) => vec![self.m.constant(Register::of(ty.element), literal.0)],
            Size(size) => vec![self.size(&SizeExpr::Size(*size))],
            Scalar(param) if Register::of(ty.element) == Register::Predicate => vec![flag(Argument::Scalar(*param))],
            Scalar(param) => vec![self.argument(Argument::Scalar(*param))],
            Present(param) => vec![flag(Argument::Present(*param))],
            GridIndex(axis) => vec![self.position[*axis as usize]],
            Iota => ty
                .layout()
                .offsets(0)
                .into_iter()
                .map(|at| self.m.add(self.thread.origin(ty.layout(), 0), at))
                .collect(),
            Fma if args[0].ty.element != ty.element => {
                elementwise::narrowing_fma(self.m, self.plan.source.target, args, ty.element)
            }
            Unary(_) | Binary(_) | Compare(_) | Select | Fma => elementwise::apply(self.m, op, args, ty),
            Cast => numbers::cast(self.m, self.plan.source.target, args[0], ty.element),
            Bitcast => numbers::bitcast(self.m, args[0], ty),
            Broadcast | Reshape | Permute(_) | Slice { .. } | Concat { .. } => rearrange::rename(self.m, op, args, ty),
            Reduce { op, axis } => self.reduce(*op, *axis as usize, args[0], ty),
            PrefixSum { axis } => self.prefix_sum_in_warps(*axis as usize, args[0]),
            Load(window) => self.load(window, &scalars(args), ty),
            Atomic(tensor, op) => self.atomic(*tensor, *op, args),
            _ => unreachable!("the plan has its own form of {op:?}"),
        }
    }
}
