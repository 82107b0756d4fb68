//! Attention with 8-bit operands.

mod hard_inputs;
mod masks;
mod plans;

use crate::approximate::assert_near;
use crate::attention::{grouped, one_head, random_mask};
use crate::block_sparse::sparse;
use crate::memory::{Layout, View};
use crate::rig::{Rig, on_each_device};
use warploom_ops::Precision::{Int8, Int8Fp8, Int8Fp16};
use warploom_ops::runtime::Element::{self, Bf16, Bool, F16, F32};
use warploom_ops::runtime::Stream;
use warploom_ops::*;

const KERNELS: [Precision; 3] = [Int8, Int8Fp16, Int8Fp8];

/// The relative L2 error that each arithmetic may have on Gaussian inputs.
fn limit(precision: Precision) -> f64 {
    match precision {
        Precision::Exact => 0.005,
        Int8Fp16 => 0.02,
        Int8 | Precision::Nvfp4 => 0.03,
        Int8Fp8 => 0.05,
    }
}

fn expected(rig: &Rig, call: &Attention) -> Vec<Vec<f64>> {
    rig.expected(call, &[&call.q.shape()[..3], &call.v.shape()[3..]].concat())
}

/// Gives the relative error.
#[track_caller]
fn check(rig: &Rig, call: Attention, precision: Precision) -> f64 {
    let call = Attention { precision, ..call };
    let (found, expected) = (rig.compute(&call), expected(rig, &call));
    for (found, expected) in found[1..].iter().flatten().zip(expected[1..].iter().flatten()) {
        assert!(found == expected || (found - expected).abs() < 0.1, "an lse is {found}, not {expected}, in {call:?}");
    }
    assert_near(&found[0], &expected[0], limit(precision), call)
}

/// Gives the output.
#[track_caller]
fn check_int8(rig: &Rig, Attention { q, k, v, attn_mask, scale, .. }: Attention) -> Vec<f64> {
    let call = Int8Attention { q, k, v, attn_mask, scale };
    let found = rig.compute(&call).remove(0);
    assert_near(&found, &expected(rig, &Attention { attn_mask, scale, ..attention(q, k, v) })[0], limit(Int8), call);
    found
}

fn without_lse(rig: &Rig, element: Element, queries: usize, keys: usize, size: usize) -> Attention<'static> {
    Attention { return_lse: false, ..one_head(rig, element, queries, keys, size) }
}

#[test]
fn every_precision_with_grouped_heads_and_each_padded_size() {
    on_each_device(|rig| {
        for precision in KERNELS {
            for (size, element) in [(40, F16), (64, Bf16), (128, F16), (96, Bf16), (160, F16), (256, Bf16)] {
                check(rig, grouped(rig, element, [1, 2, 20, size], 1, 150), precision);
            }
        }
        for size in [72, 80] {
            check(rig, one_head(rig, F16, 130, 77, size), Int8);
        }
        check(rig, grouped(rig, F16, [2, 4, 9, 64], 2, 40), Precision::Nvfp4);
    });
}

#[test]
fn many_heads_of_a_few_keys() {
    on_each_device(|rig| {
        for (precision, size, keys) in [(Int8, 64, 16), (Int8, 128, 64), (Int8, 64, 65), (Int8Fp8, 128, 25)] {
            check(rig, grouped(rig, Bf16, [3, 2, 16, size], 2, keys), precision);
        }
    });
}

#[test]
fn causal_over_several_tiles() {
    on_each_device(|rig| {
        for (precision, queries, keys) in [(Int8, 300, 300), (Int8Fp16, 200, 140), (Int8Fp8, 200, 300)] {
            check(rig, Attention { is_causal: true, ..one_head(rig, Bf16, queries, keys, 64) }, precision);
        }
    });
}

#[test]
fn the_error_on_gaussian_inputs_at_the_length_of_an_image_model() {
    on_each_device(|rig| {
        // The rig's random tensors repeat a pool of values, so their rows are not independent.
        let mut random = fastrand::Rng::with_seed(0);
        let mut normal = |_| (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
        let [q, k, v] = [64, 4608, 4608].map(|tokens| rig.tensor(Bf16, &[1, 1, tokens, 128], &mut normal));
        let error = check(rig, attention(q, k, v), Int8);
        println!("{}: relative L2 error {error:.4}", rig.name);
        assert!(error <= 1.1 * 0.016, "{error}");
    });
}

#[test]
fn odd_sizes_single_tokens_and_any_scale() {
    on_each_device(|rig| {
        for (queries, keys, size, value_size) in [(1, 1, 128, 128), (1, 70, 37, 5), (33, 1, 1, 1), (9, 35, 40, 136)] {
            let v = rig.random(F16, &[1, 1, keys, value_size]);
            check(rig, Attention { v, ..one_head(rig, F16, queries, keys, size) }, Int8);
        }
        for scale in [-0.1, 0.0] {
            check(rig, Attention { scale: Some(scale), ..one_head(rig, F16, 9, 70, 64) }, Int8);
        }
        check(rig, one_head(rig, F16, 5, 0, 64), Int8);
    });
}

#[test]
fn lists_of_blocks() {
    on_each_device(|rig| {
        let cases = [(Int8, 64, F16), (Int8, 128, Bf16), (Int8, 256, F16), (Int8Fp8, 128, F16)];
        for (precision, size, element) in cases.into_iter().chain([(Int8Fp16, 128, F16), (Int8Fp16, 128, Bf16)]) {
            for (rows, columns) in [(128, 64), (64, 128)] {
                let dense = one_head(rig, element, 2 * rows + 5, 2 * columns + 13, size);
                let call = BlockSparseAttention { precision, ..sparse(rig, dense, (rows, columns), &[2, 0, 3]) };
                let found = rig.compute(&call).remove(0);
                assert_near(&found, &rig.expected(&call, dense.q.shape())[0], limit(precision), call);
                assert!(found[rows * size..2 * rows * size].iter().all(|&value| value == 0.0));
            }
        }
    });
}

#[test]
fn two_steps_give_the_bits_of_one() {
    on_each_device(|rig| {
        let Attention { q, k, v, .. } = grouped(rig, Bf16, [1, 2, 20, 72], 1, 150);
        let (attn_mask, scale) = (Some(random_mask(rig, Bool, &[150])), Some(0.2));
        let first = PrequantizeInt8Attention { q, k, v, scale };
        let Output { element, shape, .. } = &first.outputs().unwrap()[0];
        let codes = rig.tensor(*element, shape, |_| 255.0);
        rig.operators.run(&first, &[codes], Stream::DEFAULT).unwrap();
        let shapes = [q, k, v].map(|view| view.shape().try_into().unwrap());
        let second =
            Int8AttentionFromPrequantized { attn_mask, ..int8_attention_from_prequantized(codes, Bf16, shapes) };
        assert_eq!(rig.compute(&second), rig.compute(&Int8Attention { q, k, v, attn_mask, scale }));
    });
}

#[test]
fn views_give_what_contiguous_copies_do() {
    on_each_device(|rig| {
        let packed = rig.random(Bf16, &[1, 77, 3, 2, 128]);
        let inputs = [0, 1, 2].map(|part| packed.index(2, part).unwrap().transpose(1, 2).unwrap());
        let [q, k, v] = inputs;
        let plain = check_int8(rig, attention(q, k, v));
        for layout in [Layout::OneElementOff, Layout::OddRowStride, Layout::Transposed, Layout::Reversed] {
            let [q, k, v] = inputs.map(|view| rig.copy(view, layout));
            let o = rig.output(Bf16, q.shape(), layout);
            assert_near(&rig.compute_into(&int8_attention(q, k, v), &[o])[0], &plain, 1e-3, layout);
        }
        check(rig, attention(q, k, rig.copy(v, Layout::OneElementOff)), Int8Fp16);
        let repeated = random_mask(rig, Bool, &[77]).broadcast(&[77, 77]).unwrap();
        check_int8(rig, Attention { attn_mask: Some(repeated), ..attention(q, k, v) });
    });
}

#[test]
fn offsets_beyond_31_bits() {
    on_each_device(|rig| {
        let near = without_lse(rig, F16, 130, 130, 128);
        let plain = check_int8(rig, near);
        let ([q, k, v], o) = rig.far_apart([near.q, near.k, near.v], 1 << 24);
        assert_eq!(rig.compute_into(&int8_attention(q, k, v), &[o])[0], plain);
    });
}
