//! Values on which 8-bit attention could lose its accuracy or overflow.

use super::*;

#[test]
fn an_outlier_channel() {
    on_each_device(|rig| {
        let call = without_lse(rig, Bf16, 32, 400, 128);
        let outlier = |view| rig.changed(view, |_, channel, value| if channel == 5 { 12.0 * value } else { value });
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
            let call = Attention { k: rig.changed(call.k, |_, channel, value| value + offset[channel]), ..call };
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
            q: rig.changed(call.q, |_, _, _| 1.0),
            k: rig.changed(call.k, |key, _, value| if key == 0 { lead } else { 0.01 * value }),
            v: rig.changed(call.v, |key, _, value| if key == 0 { 0.0 } else { 1.0 + 0.1 * value }),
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
        let filled = |view, value: f64| rig.changed(view, |_, _, _| value);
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
            let same = rig.changed(call.k, |_, _, value| value * factor);
            check(rig, Attention { q: same, k: same, ..call }, precision);
        }
    });
}
