//! Which written tensors an instance comes back to, and whether its threads must then wait for each other.

use crate::layout::Layout;
use crate::plan::{Source, infer::Places};
use crate::tile::is_input;
use itertools::Itertools;
use warploom_dsl::ir::{BinaryOp, Block, Index, Inst, Op, Window};
use warploom_dsl::ssa::{Kind, Value};
use warploom_types::ParamId;

/// Who may access an element again, on any one path through the program.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Revisit {
    #[default]
    Never,
    BySameThread,
    ByAnyThread,
}

/// For each parameter.
pub fn find(source: &Source, places: &Places) -> Vec<Revisit> {
    let kernel = &source.kernel;
    let revisit = |tensor| match is_input(&kernel.signature, tensor) {
        true => Revisit::Never,
        false => Finder { source, places, tensor }.block(&kernel.program.body).revisit,
    };
    (0..kernel.signature.params.len() as u32).map(ParamId).map(revisit).collect()
}

/// Accesses that agree in this give each element of the tensor to the same thread, wherever their windows lie.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Dealing<'a> {
    window: &'a Window,
    layout: Layout,
    /// For each span, what its start has beyond whole repeats of the layout.
    shifts: Vec<Vec<Term<'a>>>,
}

/// A scalar that is fixed for the launch, and whether it is subtracted.
type Term<'a> = (&'a Op, bool);

#[derive(Clone, Default)]
struct Accesses<'a> {
    /// `None` for an access whose threads are not known.
    dealings: Vec<Option<Dealing<'a>>>,
    revisit: Revisit,
}

impl Accesses<'_> {
    fn or(self, other: Self) -> Self {
        let dealings = self.dealings.into_iter().chain(other.dealings).unique().collect();
        Self { dealings, revisit: self.revisit.max(other.revisit) }
    }

    fn then(self, later: Self) -> Self {
        let meet = !self.dealings.is_empty() && !later.dealings.is_empty();
        let both = self.or(later);
        let revisit = match both.dealings[..] {
            _ if !meet => Revisit::Never,
            [Some(_)] => Revisit::BySameThread,
            _ => Revisit::ByAnyThread,
        };
        Self { revisit: both.revisit.max(revisit), ..both }
    }
}

struct Finder<'a> {
    source: &'a Source<'a>,
    places: &'a Places<'a>,
    tensor: ParamId,
}

impl<'a> Finder<'a> {
    fn block(&self, block: &'a Block) -> Accesses<'a> {
        let accesses = |inst: &'a Inst| match &inst.kind {
            Kind::Op(op) if op.tensor() == Some(self.tensor) => {
                Accesses { dealings: vec![self.dealing(op, inst)], revisit: Revisit::Never }
            }
            Kind::Op(_) => Accesses::default(),
            Kind::For(body) => {
                let step = self.block(body);
                step.clone().then(step)
            }
            Kind::If(arms) => self.block(&arms[0]).or(self.block(&arms[1])),
        };
        block.insts.iter().map(accesses).fold(Accesses::default(), Accesses::then)
    }

    fn dealing(&self, op: &'a Op, inst: &Inst) -> Option<Dealing<'a>> {
        let (window, layout) = match op {
            Op::Store(window) => (window, self.places.effect_layout(inst)),
            // Of the threads that hold copies, one stores but all load.
            Op::Load(window) => match &self.places.homes[inst.results[0].index()][..] {
                [home] if home.digits.iter().all(|digit| digit.step.is_some()) => (window, home.clone()),
                _ => return None,
            },
            _ => return None,
        };
        let spans = window.split(&inst.args).filter(|&(index, _)| index != Index::Point);
        let shift = |(axis, (_, starts)): (usize, (Index, &[Value]))| match *starts {
            [start] if layout.span(axis).is_power_of_two() => self.remainder(start, layout.span(axis)),
            _ => None,
        };
        Some(Dealing { window, shifts: spans.enumerate().map(shift).collect::<Option<_>>()?, layout })
    }

    /// Terms that add up to `value`, but for a multiple of `modulus`.
    fn remainder(&self, value: Value, modulus: u32) -> Option<Vec<Term<'a>>> {
        if self.source.facts.divides(modulus, value) {
            return Some(Vec::new());
        }
        let inst = self.places.definitions[value.index()]?;
        match inst.op()? {
            op @ (Op::Size(_) | Op::Scalar(_)) => Some(vec![(op, false)]),
            &Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub)) => {
                let (left, right) = (self.remainder(inst.args[0], modulus)?, self.remainder(inst.args[1], modulus)?);
                let signed = right.into_iter().map(|(term, subtracted)| (term, subtracted != (op == BinaryOp::Sub)));
                Some(left.into_iter().chain(signed).collect())
            }
            _ => None,
        }
    }
}
