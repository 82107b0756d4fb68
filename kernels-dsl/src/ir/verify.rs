//! Checks the rules that [`Op`] states: operand counts, types and shapes, how tensors are accessed, and that control
//! flow is driven by scalars.

use super::{AtomicOp, BinaryOp, Block, Index, Inst, Kernel, Op, Type, UnaryOp, Window};
use crate::ssa::{Kind, Value};
use warploom_types::Element::{self, Bool, F32, I32, I64, U32};
use warploom_types::{Access, ParamId, ParamKind, Presence};

/// Lists every broken rule.
pub fn verify(kernel: &Kernel) -> Result<(), Vec<String>> {
    let program = &kernel.program;
    let types = |values: &[Value]| values.iter().map(|&value| program.type_of(value)).collect::<Vec<_>>();
    let check = |op: &Op, inst: &Inst| {
        let (args, results) = (types(&inst.args), types(&inst.results));
        let sound = results.iter().all(|ty| !ty.shape.contains(&0))
            && match results[..] {
                [] => is_sound_effect(kernel, op, &args),
                [result] => is_sound_elementwise(op, &args, result) || is_sound(kernel, op, &args, result),
                _ => false,
            };
        let show = |types: &[&Type]| types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        if sound { Ok(()) } else { Err(format!("cannot take ({}) to ({})", show(&args), show(&results))) }
    };
    let mut control = Control { kernel, definitions: program.definitions(), faults: Vec::new() };
    control.block(&program.body, &[]);
    control.faults.extend(program.verify(check).err().unwrap_or_default());
    if control.faults.is_empty() { Ok(()) } else { Err(control.faults) }
}

/// The type in which `dot` sums products of `a` and `b`, if it takes them.
pub fn accumulator(a: Element, b: Element) -> Option<Element> {
    let fp8 = |element| matches!(element, Element::E4m3 | Element::E5m2);
    if a.is_float() && a == b || fp8(a) && fp8(b) {
        return Some(F32);
    }
    (a.is_integer() && b.is_integer() && a.bits() == b.bits() && a.bits() <= 8).then_some(I32)
}

/// Whether a dot of `values` can have block scales of type `scales`. Each value times its scale fits in 16 bits.
pub fn takes_scales(values: Element, scales: Element) -> bool {
    use Element::{E2m1, E4m3, E5m2, E8m0};
    matches!((values, scales), (E2m1 | E4m3 | E5m2, E4m3 | E8m0))
}

impl AtomicOp {
    pub fn takes(self, element: Element) -> bool {
        matches!((self, element), (_, I32 | U32) | (Self::Add | Self::Exchange, F32))
    }
}

impl Type {
    /// The type of [`Op::Bitcast`] to `element`, if there is one.
    pub fn bitcast(&self, element: Element) -> Option<Self> {
        let mut shape = self.shape.clone();
        let bits = shape.last().unwrap_or(&1) * self.element.bits();
        match shape.last_mut() {
            _ if self.element == Bool || element == Bool => return None,
            Some(last) if bits.is_multiple_of(element.bits()) => *last = bits / element.bits(),
            _ if bits == element.bits() => {}
            _ => return None,
        }
        Some(Self { element, shape })
    }

    /// Whether both have `axis`, and differ along no other.
    pub fn matches_off_axis(&self, other: &Self, axis: usize) -> bool {
        let alike = self.shape.iter().zip(&other.shape).enumerate().all(|(at, (a, b))| at == axis || a == b);
        self.element == other.element && self.shape.len() == other.shape.len() && axis < self.shape.len() && alike
    }
}

fn takes_unary(op: UnaryOp, element: Element) -> bool {
    match op {
        UnaryOp::Neg | UnaryOp::Abs => matches!(element, F32 | I32 | I64),
        UnaryOp::Rarely => element == Bool,
        UnaryOp::Not => matches!(element, Bool | I32 | U32 | I64),
        _ => element == F32,
    }
}

fn takes_binary(op: BinaryOp, element: Element) -> bool {
    use BinaryOp::*;
    matches!((op, element), (_, I32 | U32 | I64) | (Add | Sub | Mul | Div | Min | Max, F32) | (And | Or | Xor, Bool))
}

fn is_sound_elementwise(op: &Op, args: &[&Type], result: &Type) -> bool {
    let element = result.element;
    let elements: Vec<_> = args.iter().map(|arg| arg.element).collect();
    args.iter().all(|arg| arg.shape == result.shape)
        && match (op, &elements[..]) {
            (&Op::Unary(op), &[a]) => a == element && takes_unary(op, a),
            (&Op::Binary(op), &[a, b]) => a == element && b == element && takes_binary(op, a),
            (Op::Compare(_), &[a, b]) => a == b && takes_binary(BinaryOp::Add, a) && element == Bool,
            (Op::Select, &[Bool, a, b]) => a == element && b == element,
            (Op::Fma, [F32, F32, F32]) => element.is_float(),
            (Op::Cast, [_]) => true,
            _ => false,
        }
}

fn is_sound(kernel: &Kernel, op: &Op, args: &[&Type], result: &Type) -> bool {
    use BinaryOp::*;
    let is_scalar = |element| *result == Type::scalar(element);
    let param = |id: &ParamId| kernel.signature.params.get(id.0 as usize);
    match (op, args) {
        (Op::Constant(literal), []) => {
            let bits = if result.element == Bool { 1 } else { result.element.bits() };
            result.shape.is_empty() && literal.0.unbounded_shr(bits) == 0
        }
        (Op::Size(size), []) => is_scalar(I32) && (size.0 as usize) < kernel.signature.sizes.len(),
        (Op::Scalar(id), []) => {
            param(id).is_some_and(|param| matches!(param.kind, ParamKind::Scalar { .. }) && is_scalar(param.element))
        }
        (Op::Present(id), []) => is_scalar(Bool) && presence(kernel, *id) == Some(Presence::Optional),
        (Op::GridIndex(axis), []) => is_scalar(I32) && (*axis as usize) < kernel.grid.len(),
        (Op::Iota, []) => result.element == I32 && result.shape.len() == 1,
        (Op::Bitcast, [a]) => a.bitcast(result.element).as_ref() == Some(result),
        (Op::Reduce { op: op @ (Add | Min | Max | And | Or | Xor), axis }, [a]) => {
            let axis = *axis as usize;
            a.matches_off_axis(result, axis) && result.shape[axis] == 1 && takes_binary(*op, a.element)
        }
        (Op::PrefixSum { axis }, &[a]) => {
            a == result && (*axis as usize) < a.shape.len() && takes_binary(Add, a.element)
        }
        (Op::Dot, [a, b, _, a_scales, b_scales]) => {
            is_sound(kernel, op, &args[..3], result)
                && matches!(a_scales.shape[..], [m, blocks]
                    if m == a.shape[0] && b_scales.shape == [blocks, b.shape[1]] && a.shape[1].is_multiple_of(blocks))
                && a_scales.element == b_scales.element
                && takes_scales(a.element, a_scales.element)
        }
        (Op::Dot, [a, b, rest @ ..]) => {
            // The compiler widens integers that no matrix unit takes.
            let is_widened = [a, b, &result].iter().all(|ty| ty.element == Element::I32);
            matches!((&a.shape[..], &b.shape[..]), (&[m, k], &[inner, n]) if k == inner && result.shape == [m, n])
                && (is_widened || accumulator(a.element, b.element) == Some(result.element))
                && (rest.is_empty() || rest == [result])
        }
        (Op::Load(window), _) => is_window(kernel, window, args, result, Access::In),
        (Op::Gather(tensor), _) => is_gather(kernel, *tensor, args, result, Access::In),
        (Op::Atomic(tensor, op), [.., values, _]) => {
            *values == result && op.takes(result.element) && is_scatter(kernel, *tensor, args, Access::InOut)
        }
        _ => args.iter().all(|arg| arg.element == result.element) && is_rearrangement(op, args, result),
    }
}

fn is_rearrangement(op: &Op, args: &[&Type], result: &Type) -> bool {
    let rank = result.shape.len();
    match (op, args) {
        (Op::Broadcast, [a]) => {
            let repeats = a.shape.iter().zip(&result.shape).all(|(&own, &extent)| own == extent || own == 1);
            a.shape.is_empty() || a.shape.len() == rank && repeats
        }
        (Op::Reshape, [a]) => a.elements() == result.elements(),
        (Op::Permute(order), [a]) => {
            a.shape.len() == rank
                && (0..rank as u32).all(|axis| order.contains(&axis))
                && order.iter().map(|&axis| a.shape.get(axis as usize)).eq(result.shape.iter().map(Some))
        }
        (&Op::Slice { axis, start }, [a]) => {
            let axis = axis as usize;
            a.matches_off_axis(result, axis) && start + result.shape[axis] <= a.shape[axis]
        }
        (&Op::Concat { axis }, [_, ..]) => {
            let axis = axis as usize;
            args.iter().all(|arg| arg.matches_off_axis(result, axis))
                && args.iter().map(|arg| arg.shape[axis]).sum::<u32>() == result.shape[axis]
        }
        _ => false,
    }
}

fn is_sound_effect(kernel: &Kernel, op: &Op, args: &[&Type]) -> bool {
    match (op, args) {
        (Op::Store(window), [coordinates @ .., tile]) => is_window(kernel, window, coordinates, tile, Access::Out),
        (Op::Scatter(tensor), _) => is_scatter(kernel, *tensor, args, Access::Out),
        _ => matches!(op, Op::Print(_)),
    }
}

fn presence(kernel: &Kernel, tensor: ParamId) -> Option<Presence> {
    match kernel.signature.params.get(tensor.0 as usize)?.kind {
        ParamKind::Tensor { presence, .. } => Some(presence),
        ParamKind::Scalar { .. } => None,
    }
}

fn is_access(kernel: &Kernel, tensor: ParamId, rank: usize, tile: &Type, wanted: Access) -> bool {
    kernel.signature.params.get(tensor.0 as usize).is_some_and(|param| {
        param.element == tile.element
            && matches!(&param.kind, ParamKind::Tensor { shape, access, .. }
                if shape.len() == rank && [wanted, Access::InOut].contains(access))
    })
}

fn is_window(kernel: &Kernel, window: &Window, coordinates: &[&Type], tile: &Type, wanted: Access) -> bool {
    let extents = window.axes.iter().filter_map(|index| match index {
        Index::Point => None,
        Index::Span { length, pieces } => Some(length * pieces),
    });
    is_access(kernel, window.tensor, window.axes.len(), tile, wanted)
        && extents.eq(tile.shape.iter().copied())
        && coordinates.len() == window.axes.iter().map(|index| index.coordinates()).sum()
        && coordinates.iter().all(|&coordinate| *coordinate == Type::scalar(I32))
}

fn is_gather(kernel: &Kernel, tensor: ParamId, indices: &[&Type], tile: &Type, wanted: Access) -> bool {
    is_access(kernel, tensor, indices.len(), tile, wanted)
        && indices.iter().all(|index| index.element == I32 && index.shape == tile.shape)
}

fn is_scatter(kernel: &Kernel, tensor: ParamId, args: &[&Type], wanted: Access) -> bool {
    matches!(args, [indices @ .., values, mask]
        if mask.element == Bool && mask.shape == values.shape && is_gather(kernel, tensor, indices, values, wanted))
}

/// Checks loop bounds and conditions, and that an optional tensor is accessed only where it is known to be given.
struct Control<'a> {
    kernel: &'a Kernel,
    definitions: Vec<Option<&'a Inst>>,
    faults: Vec<String>,
}

impl Control<'_> {
    fn block(&mut self, block: &Block, given: &[ParamId]) {
        for inst in &block.insts {
            match &inst.kind {
                Kind::Op(op) => {
                    let Some(tensor) = op.tensor() else { continue };
                    if presence(self.kernel, tensor) != Some(Presence::Required) && !given.contains(&tensor) {
                        self.faults.push(format!("{op:?} accesses a tensor that may not be given"));
                    }
                }
                Kind::For(body) => {
                    self.expect(&[inst.args[0], inst.args[1], body.params[0]], I32);
                    self.block(body, given);
                }
                Kind::If(arms) => {
                    self.expect(&inst.args, Bool);
                    let definition = |value: Value| {
                        self.definitions[value.index()].and_then(|inst| Some((inst.op()?, inst.args.as_slice())))
                    };
                    let shown = [true, false].map(|truth| shown_present(inst.args[0], truth, definition));
                    arms.iter().zip(shown).for_each(|(arm, shown)| self.block(arm, &[given, &shown].concat()));
                }
            }
        }
    }

    fn expect(&mut self, values: &[Value], element: Element) {
        let wrong = values.iter().filter(|&&value| *self.kernel.program.type_of(value) != Type::scalar(element));
        self.faults.extend(wrong.map(|value| format!("{value} drives control flow, so it must be one {element}")));
    }
}

/// The optional tensors that must be given if `condition` is `truth`.
pub(crate) fn shown_present<'a>(
    condition: Value,
    truth: bool,
    definition: impl Fn(Value) -> Option<(&'a Op, &'a [Value])>,
) -> Vec<ParamId> {
    let (mut present, mut facts) = (Vec::new(), vec![(condition, truth)]);
    let mut seen = rustc_hash::FxHashSet::default();
    while let Some((value, truth)) = facts.pop() {
        match (definition(value).filter(|_| seen.insert(value)), truth) {
            (Some((&Op::Present(tensor), _)), true) => present.push(tensor),
            (Some((Op::Unary(UnaryOp::Not), &[inner])), _) => facts.push((inner, !truth)),
            (Some((Op::Binary(BinaryOp::And), parts)), true) | (Some((Op::Binary(BinaryOp::Or), parts)), false) => {
                facts.extend(parts.iter().map(|&part| (part, truth)));
            }
            _ => {}
        }
    }
    present
}
