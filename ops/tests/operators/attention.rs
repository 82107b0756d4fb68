use crate::memory::{Layout, View};
use crate::rig::{Rig, all_rows, on_each_device};
use warploom_ops::runtime::Element::{self, Bf16, Bool, F16, F32};
use warploom_ops::runtime::Stream;
use warploom_ops::{Attention, attention};

const HIDDEN: f64 = f64::NEG_INFINITY;

/// Random queries of this shape, with keys and values to match. It asks for the log-sum-exp too.
pub fn grouped(rig: &Rig, element: Element, q: [usize; 4], key_heads: usize, keys: usize) -> Attention<'static> {
    let [k, v] = [(); 2].map(|()| rig.random(element, &[q[0], key_heads, keys, q[3]]));
    Attention { return_lse: true, ..attention(rig.random(element, &q), k, v) }
}

pub fn one_head(rig: &Rig, element: Element, queries: usize, keys: usize, size: usize) -> Attention<'static> {
    grouped(rig, element, [1, 1, queries, size], 1, keys)
}

/// Hides a third of the keys. A float mask shifts the scores of the others.
pub fn random_mask(rig: &Rig, element: Element, shape: &[usize]) -> View {
    let mut random = fastrand::Rng::with_seed(rig.next_seed());
    mask(rig, element, shape, |_| if random.u8(..3) == 0 { HIDDEN } else { 4.0 * random.f64() - 2.0 })
}

fn mask(rig: &Rig, element: Element, shape: &[usize], mut bias: impl FnMut(usize) -> f64) -> View {
    rig.tensor(element, shape, |index| if element == Bool { (bias(index) != HIDDEN).into() } else { bias(index) })
}

/// Runs `call`, and holds its outputs to the reference of `equal`.
#[track_caller]
fn check_as(rig: &Rig, call: &Attention, equal: &Attention, outputs: &[View]) {
    let launched = rig.operators.run(call, outputs, Stream::DEFAULT);
    rig.pass(call, rig.judge(equal, outputs, launched, &all_rows(&outputs[0])));
}

#[test]
fn common_head_sizes() {
    on_each_device(|rig| {
        for (size, element) in [40, 64, 72, 80, 96, 128, 160, 256].into_iter().zip([F16, Bf16].into_iter().cycle()) {
            rig.check(&Attention { return_lse: false, ..one_head(rig, element, 130, 77, size) });
        }
    });
}

#[test]
fn odd_head_sizes_and_values_of_another_size() {
    on_each_device(|rig| {
        for (size, value_size) in [(1, 1), (37, 5), (192, 128), (40, 136), (0, 8), (8, 0)] {
            let call = Attention { v: rig.random(F16, &[1, 1, 35, value_size]), ..one_head(rig, F16, 20, 35, size) };
            rig.check_into(&call, &rig.outputs(&call, Layout::Padded));
        }
    });
}

#[test]
fn lengths_of_zero_and_one() {
    on_each_device(|rig| {
        for (queries, keys) in [(1, 1), (5, 0), (0, 5)] {
            rig.check(&one_head(rig, Bf16, queries, keys, 64));
        }
        rig.check(&grouped(rig, F16, [0, 2, 5, 64], 2, 5));
        rig.check(&grouped(rig, F16, [2, 0, 5, 64], 0, 5));
    });
}

#[test]
fn causal_with_equal_and_unequal_lengths() {
    on_each_device(|rig| {
        for (element, queries, keys, size) in
            [(F16, 391, 391, 64), (Bf16, 200, 70, 128), (F16, 70, 300, 128), (Bf16, 1, 9, 64)]
        {
            rig.check(&Attention { is_causal: true, ..one_head(rig, element, queries, keys, size) });
        }
    });
}

#[test]
fn grouped_heads() {
    on_each_device(|rig| {
        rig.check(&grouped(rig, F16, [2, 6, 9, 64], 2, 30));
        rig.check(&Attention { is_causal: true, ..grouped(rig, Bf16, [1, 3, 20, 64], 1, 30) });
    });
}

#[test]
fn long_keys_whose_maximum_keeps_rising() {
    on_each_device(|rig| {
        let call = one_head(rig, Bf16, 16, 1100, 64);
        let k = rig.tensor(Bf16, call.k.shape(), |index| (index as f64).sin() * (index / 64) as f64 / 200.0);
        rig.check(&Attention { k, ..call });
    });
}

#[test]
fn masks_of_every_type() {
    on_each_device(|rig| {
        let cases =
            [(F16, Bool, 64), (F16, F16, 128), (F16, F32, 64), (Bf16, Bool, 160), (Bf16, Bf16, 64), (Bf16, F32, 40)];
        for (element, mask_type, size) in cases {
            let attn_mask = Some(random_mask(rig, mask_type, &[1, 1, 40, 201]));
            rig.check(&Attention { attn_mask, ..one_head(rig, element, 40, 201, size) });
        }
    });
}

#[test]
fn masks_broadcast() {
    let shapes: [&[usize]; 6] = [&[9, 32], &[2, 1, 1, 32], &[2, 9, 32], &[2, 1, 9, 32], &[9, 1], &[32]];
    on_each_device(|rig| {
        let call = grouped(rig, F16, [2, 2, 9, 64], 1, 32);
        for (shape, element) in shapes.into_iter().zip([Bool, F16, F32].into_iter().cycle()) {
            rig.check(&Attention { attn_mask: Some(random_mask(rig, element, shape)), ..call });
        }
    });
}

#[test]
fn a_row_with_no_visible_key_gives_zeros() {
    on_each_device(|rig| {
        let bias = |index: usize| if matches!((index / 70, index % 70), (2, _) | (1, ..64)) { HIDDEN } else { 0.0 };
        for element in [Bool, F16, F32] {
            rig.check(&Attention {
                attn_mask: Some(mask(rig, element, &[4, 70], bias)),
                ..one_head(rig, F16, 4, 70, 128)
            });
        }
    });
}

#[test]
fn masks_that_hide_keys_with_the_lowest_finite_number() {
    on_each_device(|rig| {
        for (element, mask_type, lowest) in [(F16, F16, -65504.0), (Bf16, Bf16, -3.38e38), (F16, F32, f32::MIN.into())]
        {
            let bias =
                |index: usize| if matches!((index / 210, index % 210), (2, _) | (1, ..200)) { lowest } else { 0.0 };
            let attn_mask = Some(mask(rig, mask_type, &[4, 210], bias));
            rig.check(&Attention { attn_mask, ..one_head(rig, element, 4, 210, 64) });
        }
    });
}

#[test]
fn negative_zero_and_large_scales() {
    on_each_device(|rig| {
        let call = one_head(rig, F16, 20, 45, 64);
        for scale in [-0.2, 0.0, 3.0].map(Some) {
            rig.check(&Attention { scale, ..call });
            rig.check(&Attention { scale, is_causal: true, ..call });
            for element in [Bool, F32] {
                rig.check(&Attention { scale, attn_mask: Some(random_mask(rig, element, &[20, 45])), ..call });
            }
        }
    });
}

/// A row keeps its base while its scores creep up, and moves it when they leap. Every other row sees them fall instead.
#[test]
fn scores_that_creep_and_leap() {
    on_each_device(|rig| {
        for (element, rise) in [(F16, 0.01), (F16, 0.06), (Bf16, 0.3)] {
            let call = one_head(rig, element, 40, 700, 64);
            let q = rig.changed(call.q, |row, channel, own| if channel > 0 { own } else { [8.0, -8.0][row % 2] });
            let k = rig.changed(call.k, |key, channel, own| if channel > 0 { own } else { rise * key as f64 });
            rig.check(&Attention { q, k, ..call });
        }
    });
}

#[test]
fn finite_input_gives_finite_output() {
    on_each_device(|rig| {
        let filled = |like: View, value: f64| rig.tensor(like.element(), like.shape(), |_| value);
        let call = Attention { return_lse: false, ..one_head(rig, F16, 8, 77, 128) };
        // Equal scores weigh the keys equally, however large they are.
        let large = Attention { q: filled(call.q, 200.0), k: filled(call.k, 200.0), ..call };
        check_as(rig, &large, &Attention { scale: Some(0.0), ..large }, &rig.outputs(&call, Layout::Contiguous));
        rig.check(&Attention { k: filled(call.k, 0.0), v: filled(call.v, 0.0), ..call });
        for (element, keys, value) in [(F16, 4096, 60000.0), (Bf16, 77, 1e6)] {
            let call = one_head(rig, element, 8, keys, 128);
            rig.check(&Attention { v: filled(call.v, value), ..call });
        }
    });
}

#[test]
fn queries_keys_and_values_cut_from_one_buffer() {
    on_each_device(|rig| {
        let packed = rig.random(F16, &[77, 3 * 4 * 128]).reshape(&[1, 77, 3, 4, 128]).unwrap();
        let [q, k, v] = [0, 1, 2].map(|part| packed.index(2, part).unwrap().transpose(1, 2).unwrap());
        let call = attention(q, k, v);
        rig.check_into(&call, &rig.outputs(&call, Layout::Interleaved));
    });
}

#[test]
fn every_layout() {
    on_each_device(|rig| {
        let call = grouped(rig, F16, [1, 2, 19, 40], 2, 48);
        let attn_mask = random_mask(rig, F16, &[1, 2, 19, 48]);
        for layout in Layout::STRIDED {
            let [q, k, v, attn_mask] = [call.q, call.k, call.v, attn_mask].map(|view| rig.copy(view, layout));
            rig.check(&Attention { q, k, v, ..call });
            rig.check_into(&Attention { attn_mask: Some(attn_mask), ..call }, &rig.outputs(&call, layout));
        }
        rig.check(&Attention { v: rig.copy(call.v, Layout::OneElementOff), ..call });
    });
}

#[test]
fn keys_values_and_masks_with_a_stride_of_zero() {
    on_each_device(|rig| {
        let call = grouped(rig, Bf16, [3, 2, 9, 64], 2, 40);
        let [k, v] = [call.k, call.v].map(|view| view.slice(0, 1..2).unwrap().broadcast(view.shape()).unwrap());
        let attn_mask = random_mask(rig, Bool, &[40]).broadcast(&[3, 2, 9, 40]).ok();
        rig.check(&Attention { k, v, ..call });
        rig.check(&Attention { k, v, attn_mask, ..call });
    });
}

#[test]
fn offsets_past_two_to_the_31() {
    on_each_device(|rig| {
        let near = Attention { return_lse: false, ..one_head(rig, F16, 130, 130, 128) };
        let ([q, k, v], o) = rig.far_apart([near.q, near.k, near.v], 1 << 24);
        check_as(rig, &attention(q, k, v), &near, &[o]);
        // One column less is unaligned, and takes the other kind of variant.
        let [q, k, v] = [q, k, v].map(|view| view.slice(3, 1..128).unwrap());
        rig.check(&attention(q, k, v));
    });
}
