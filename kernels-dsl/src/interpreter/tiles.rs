//! The operations that touch no memory.

use super::{Operand, Tile};
use crate::ir::{BinaryOp, Op, Type, arithmetic};
use warploom_types::{Element, Literal, cast};

pub fn compute(op: &Op, args: &[Operand], result: &Type) -> Tile {
    let all = 0..result.elements() as usize;
    match (op, args) {
        (Op::Iota, _) => all.map(|index| Literal(index as u64)).collect(),
        (&Op::Unary(op), [a]) => a.data.iter().map(|&x| arithmetic::unary(op, a.ty.element, x)).collect(),
        (&Op::Binary(op), [a, b]) => all.map(|i| arithmetic::binary(op, a.ty.element, a.data[i], b.data[i])).collect(),
        (&Op::Compare(op), [a, b]) => {
            all.map(|i| arithmetic::compare(op, a.ty.element, a.data[i], b.data[i])).collect()
        }
        (Op::Select, [mask, a, b]) => all.map(|i| if mask.data[i].0 != 0 { a.data[i] } else { b.data[i] }).collect(),
        (Op::Fma, [a, b, c]) => all.map(|i| arithmetic::fma(result.element, a.data[i], b.data[i], c.data[i])).collect(),
        (Op::Cast, [a]) => a.data.iter().map(|&x| cast(x, a.ty.element, result.element)).collect(),
        (Op::Bitcast, [a]) => bitcast(a, result.element),
        (Op::Reshape, [a]) => a.data.into(),
        (Op::Broadcast, [a]) => {
            let steps = (0..result.shape.len()).map(|axis| match a.ty.shape.get(axis) {
                None | Some(1) => 0,
                _ => stride(a.ty, axis),
            });
            restride(a.data, &result.shape, steps)
        }
        (Op::Permute(order), [a]) => {
            restride(a.data, &result.shape, order.iter().map(|&axis| stride(a.ty, axis as usize)))
        }
        (&Op::Slice { axis, start }, [a]) => {
            let first = start as usize * stride(a.ty, axis as usize);
            restride(&a.data[first..], &result.shape, (0..result.shape.len()).map(|axis| stride(a.ty, axis)))
        }
        (&Op::Concat { axis }, _) => {
            let runs = result.shape[..axis as usize].iter().product::<u32>() as usize;
            let run = |at: usize| {
                args.iter().flat_map(move |arg| &arg.data[at * arg.data.len() / runs..][..arg.data.len() / runs])
            };
            (0..runs).flat_map(run).copied().collect()
        }
        (&Op::Reduce { op, axis }, [a]) => {
            let inner = stride(a.ty, axis as usize);
            let run = inner * a.ty.shape[axis as usize] as usize;
            scan(op, a, axis as usize).chunks(run).flat_map(|own| &own[run - inner..]).copied().collect()
        }
        (&Op::PrefixSum { axis }, [a]) => scan(BinaryOp::Add, a, axis as usize).into(),
        (Op::Dot, [a, b, rest @ ..]) => dot(a, b, rest, result),
        _ => unreachable!("{op:?} is verified"),
    }
}

fn stride(ty: &Type, axis: usize) -> usize {
    ty.shape[axis + 1..].iter().product::<u32>() as usize
}

/// Reads a tile of `shape` that moves through `data` by one of `steps` along each axis.
fn restride(data: &[Literal], shape: &[u32], steps: impl Iterator<Item = usize>) -> Tile {
    let offsets = shape.iter().zip(steps).fold(vec![0], |outer, (&extent, step)| {
        outer.iter().flat_map(|&base| (0..extent as usize).map(move |at| base + at * step)).collect()
    });
    offsets.iter().map(|&offset| data[offset]).collect()
}

/// Folds each element with those before it along `axis`.
fn scan(op: BinaryOp, tile: &Operand, axis: usize) -> Vec<Literal> {
    let (mut data, inner) = (tile.data.to_vec(), stride(tile.ty, axis));
    for run in data.chunks_mut(inner * tile.ty.shape[axis] as usize) {
        for at in inner..run.len() {
            run[at] = arithmetic::binary(op, tile.ty.element, run[at - inner], run[at]);
        }
    }
    data
}

fn bitcast(tile: &Operand, to: Element) -> Tile {
    let (from, to) = (tile.ty.element.bits(), to.bits());
    if from <= to {
        let join =
            |parts: &[Literal]| Literal(parts.iter().rev().fold(0u64, |bits, part| bits.unbounded_shl(from) | part.0));
        return tile.data.chunks((to / from) as usize).map(join).collect();
    }
    tile.data
        .iter()
        .flat_map(|whole| (0..from / to).map(|at| Literal(whole.0 >> (at * to) & ((1 << to) - 1))))
        .collect()
}

/// Sums in f64, which is exact for integers, and for floats lies amid what the orders of an f32 sum give.
fn dot(a: &Operand, b: &Operand, rest: &[Operand], result: &Type) -> Tile {
    let decode = |tile: &Operand| tile.data.iter().map(|&x| tile.ty.element.decode(x)).collect::<Vec<_>>();
    let (depth, columns) = (b.ty.shape[0] as usize, b.ty.shape[1] as usize);
    let (mut left, mut right) = (decode(a), decode(b));
    if let [_, a_scales, b_scales] = rest {
        let (block, b_scales) = (depth / b_scales.ty.shape[0] as usize, decode(b_scales));
        left.chunks_mut(block).zip(decode(a_scales)).for_each(|(run, scale)| run.iter_mut().for_each(|x| *x *= scale));
        for (at, value) in right.iter_mut().enumerate() {
            *value *= b_scales[at / columns / block * columns + at % columns];
        }
    }
    let mut sums = rest.first().map_or_else(|| vec![0.0; result.elements() as usize], decode);
    for (sums, row) in sums.chunks_mut(columns).zip(left.chunks(depth)) {
        for (factor, terms) in row.iter().zip(right.chunks(columns)) {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
        }
    }
    let element = result.element;
    sums.iter()
        .map(|&sum| if element.is_float() { element.encode(sum) } else { element.encode_integer(sum as i64) })
        .collect()
}
