//! Attention with 8-bit operands.

use crate::approximate::assert_near;
use crate::attention::{grouped, one_head, random_mask};
use crate::block_sparse::sparse;
use crate::memory::{Layout, View};
use crate::rig::{Rig, on_each_device};
use warploom_ops::Precision::{Int8, Int8Fp8, Int8Fp16};
use warploom_ops::runtime::Element::{self, Bf16, Bool, F16, F32};
use warploom_ops::runtime::{Stream, TensorView};
use warploom_ops::*;

const KERNELS: [Precision; 3] = [Int8, Int8Fp16, Int8Fp8];
const HIDDEN: f64 = f64::NEG_INFINITY;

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

/// `change` takes the token, the channel and the value.
pub fn changed(rig: &Rig, view: View, change: impl Fn(usize, usize, f64) -> f64) -> View {
    let (values, size) = (rig.values(&view), view.shape()[3]);
    rig.tensor(view.element(), view.shape(), |index| change(index / size, index % size, values[index]))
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
fn an_outlier_channel() {
    on_each_device(|rig| {
        let call = without_lse(rig, Bf16, 32, 400, 128);
        let outlier = |view| changed(rig, view, |_, channel, value| if channel == 5 { 12.0 * value } else { value });
        check_int8(rig, Attention { q: outlier(call.q), ..call });
        check_int8(rig, Attention { k: outlier(call.k), ..call });
        check_int8(rig, Attention { v: outlier(call.v), ..call });
    });
}

#[test]
fn an_offset_that_all_keys_share() {
    on_each_device(|rig| {
        for (element, size) in [(F16, 128), (F32, 64), (F32, 128), (F32, 200)] {
            let (call, offset) = (one_head(rig, element, 16, 200, size), rig.normal(F32, &[size], 40.0));
            let offset = rig.values(&offset);
            let call = Attention { k: changed(rig, call.k, |_, channel, value| value + offset[channel]), ..call };
            check_int8(rig, call);
            if element == F16 {
                check(rig, call, Int8Fp16);
            }
        }
    });
}

#[test]
fn one_dominant_key_with_a_long_flat_tail() {
    on_each_device(|rig| {
        // The first key has half of the weight, so each of the others is far below the smallest code of a shared scale.
        let (keys, call) = (2048, without_lse(rig, F16, 4, 2048, 64));
        let lead = (keys as f64).ln() / 8.0;
        let call = Attention {
            q: changed(rig, call.q, |_, _, _| 1.0),
            k: changed(rig, call.k, |key, _, value| if key == 0 { lead } else { 0.01 * value }),
            v: changed(rig, call.v, |key, _, value| if key == 0 { 0.0 } else { 1.0 + 0.1 * value }),
            ..call
        };
        // The keys in the first one's tile do round to nothing. Wholly losing the tail would be an error of 1.
        assert_near(&rig.compute(&Attention { precision: Int8, ..call })[0], &expected(rig, &call)[0], 0.05, call);
        check(rig, call, Int8Fp8);
    });
}

#[test]
fn finite_inputs_give_finite_outputs() {
    on_each_device(|rig| {
        let filled = |view, value: f64| changed(rig, view, |_, _, _| value);
        let (call, long) = (without_lse(rig, F16, 4, 70, 128), without_lse(rig, F16, 4, 4096, 64));
        let brain = without_lse(rig, Bf16, 4, 70, 128);
        for precision in KERNELS {
            check(rig, Attention { q: filled(call.q, 200.0), k: filled(call.k, 200.0), ..call }, precision);
            check(rig, Attention { k: filled(call.k, 0.0), v: filled(call.v, 0.0), ..call }, precision);
            check(rig, Attention { v: filled(brain.v, 1e6), ..brain }, precision);
            check(rig, Attention { v: filled(long.v, 60000.0), ..long }, precision);
            check(rig, Attention { v: filled(call.v, 65504.0), ..call }, precision);
        }
    });
}

#[test]
fn huge_scores_pick_their_key() {
    on_each_device(|rig| {
        let call = without_lse(rig, Bf16, 150, 150, 64);
        for (precision, factor) in [(Int8, 100.0), (Int8, 1e5), (Int8Fp16, 1e5), (Int8Fp8, 1e5)] {
            let same = changed(rig, call.k, |_, _, value| value * factor);
            check(rig, Attention { q: same, k: same, ..call }, precision);
        }
    });
}

#[test]
fn masks_of_every_type_and_shape() {
    on_each_device(|rig| {
        let shapes: [&[usize]; 4] = [&[2, 2, 9, 140], &[9, 1], &[2, 1, 1, 140], &[2, 1, 140]];
        for (turn, element) in [Bool, F16, Bf16, F32].into_iter().enumerate() {
            for shape in [shapes[turn % 2], shapes[2 + turn % 2]] {
                let call = grouped(rig, F16, [2, 2, 9, [64, 128, 256, 64][turn]], 1, 140);
                check_int8(rig, Attention { attn_mask: Some(random_mask(rig, element, shape)), ..call });
            }
        }
        let call = Attention { attn_mask: Some(random_mask(rig, Bool, &[9, 70])), ..one_head(rig, F16, 9, 70, 64) };
        for precision in KERNELS {
            check(rig, call, precision);
        }
    });
}

#[test]
fn rows_that_see_no_key_give_zeros() {
    on_each_device(|rig| {
        let call = one_head(rig, F16, 4, 70, 64);
        let is_visible = |index: usize| index / 70 != 2 && (index / 70 != 1 || index % 70 >= 64);
        let visible = rig.tensor(Bool, &[4, 70], |index| is_visible(index).into());
        let added = rig.tensor(F32, &[4, 70], |index| if is_visible(index) { 0.0 } else { HIDDEN });
        for mask in [visible, added] {
            let call = Attention { attn_mask: Some(mask), ..call };
            check(rig, call, Int8);
            assert_eq!(check_int8(rig, call)[2 * 64..3 * 64], [0.0; 64]);
            for row in [1, 2] {
                check(rig, Attention { attn_mask: Some(mask.index(0, row).unwrap()), ..call }, Int8);
            }
        }
    });
}

#[test]
fn key_masks_that_leave_tiles_alone_or_lower_all_keys() {
    on_each_device(|rig| {
        let call = one_head(rig, Bf16, 8, 700, 64);
        let padded = rig.tensor(Bool, &[700], |key| (key < 400 && key != 200).into());
        for mask in [padded, rig.tensor(F32, &[700], |_| -1e4)] {
            check(rig, Attention { attn_mask: Some(mask), ..call }, Int8);
        }
    });
}

/// The base of a row stays through the small steps, and moves at the large ones.
#[test]
fn logits_that_rise_from_tile_to_tile() {
    on_each_device(|rig| {
        for rise in [5.0, 15.0, 100.0] {
            let attn_mask = Some(rig.tensor(F32, &[700], |key| rise * (key / 128) as f64));
            check(rig, Attention { attn_mask, ..one_head(rig, Bf16, 20, 700, 64) }, Int8);
        }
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

fn at(place: u64, element: Element, shape: &[usize]) -> View {
    TensorView::contiguous(place << 40, element, shape).unwrap()
}

#[test]
fn scratch_keeps_to_its_budget() {
    for (tokens, precision) in [128, 8192, 32768].into_iter().flat_map(|tokens| KERNELS.map(|kind| (tokens, kind))) {
        let (x, blocks) = (at(1, Bf16, &[1, 4, tokens, 128]), tokens / 64);
        let (indices, counts) = (at(2, Element::I32, &[blocks, 8]), at(3, Element::I32, &[blocks]));
        let listed = BlockSparseAttention { precision, ..block_sparse_attention(x, x, x, indices, counts) };
        let dense = Attention { precision, return_lse: true, ..attention(x, x, x) };
        for bytes in [listed.scratch_bytes().unwrap(), dense.scratch_bytes().unwrap()] {
            assert!(bytes > 0 && bytes * 10 <= 6 * (3 * 4 * tokens * 128 * 2), "{bytes} for {tokens} tokens");
        }
        assert_eq!(attention(x, x, x).scratch_bytes().unwrap(), 0);
    }
}

#[test]
fn bad_calls_are_refused_by_name() {
    let [x, o] = [1, 2].map(|place| at(place, F16, &[1, 2, 70, 64]));
    let refusal = |call: &dyn Operator, outputs: &[View]| {
        call.launches(outputs, &mut |_, _| panic!("a refused call launched")).unwrap_err().to_string()
    };
    let call = int8_attention(x, x, x);
    let bytes = call.scratch_bytes().unwrap();
    let spare = at(3, Element::U8, &[bytes + 1]);
    assert!(refusal(&call, &[o, spare]).starts_with("`scratch` is u8"));
    assert!(refusal(&call, &[o, spare.slice(0, 1..bytes + 1).unwrap()]).contains("from a multiple of 16 bytes"));
    assert!(
        refusal(&call, &[o, at(1, Element::U8, &[bytes])])
            .starts_with("`scratch` is written, but may share memory with `q`")
    );
    let none = x.slice(2, 0..0).unwrap();
    assert_eq!(refusal(&int8_attention(x, none, none), &[]), "`k` has shape [1, 2, 0, 64], but no size may be 0");
    let other = int8_attention_from_prequantized(spare, F16, [[1, 2, 70, 64]; 3]);
    assert!(refusal(&other, &[]).starts_with("`codes` has shape"));
    assert_eq!(
        "int4".parse::<Precision>().unwrap_err().to_string(),
        "`precision` is \"int4\", but must be exact, int8, int8-fp16, int8-fp8 or nvfp4"
    );
}
