//! Attention in NVFP4: on that arithmetic where the target has it, and in 8 bits elsewhere.

use crate::approximate::assert_near;
use crate::attention::{grouped, one_head, random_mask};
use crate::memory::Layout;
use crate::rig::{Rig, on_each_device};
use crate::watched::Request;
use warploom_ops::runtime::Element::{self, Bf16, Bool, F16, F32};
use warploom_ops::runtime::{Device, Stream, TensorView};
use warploom_ops::{Attention, Launcher, Operator, Precision, StockKernel, attention};

/// Limits on the relative L2 error, for Gaussian inputs.
pub const NVFP4_LIMIT: f64 = 0.230;
const INT8_LIMIT: f64 = 0.030;

/// Whether the code that the rig runs has block-scaled dots of this many rows.
pub fn has_block_scales(rig: &Rig, rows: usize) -> bool {
    let own = format!("sm{}", rig.device.description().capability);
    match rig.target.unwrap_or(&own) {
        "sm120" | "sm121" => true,
        "sm100" | "sm103" => rows == 128,
        _ => false,
    }
}

/// The kernels of a call on this rig.
pub fn kernels_of(rig: &Rig, call: &impl Operator) -> Vec<StockKernel> {
    let (wanted, mut kernels) = (call.outputs().unwrap(), Vec::new());
    let apart =
        (1..).zip(wanted).map(|(place, own)| TensorView::contiguous(place << 50, own.element, &own.shape).unwrap());
    let note: Launcher = &mut |kernel, _| {
        kernels.push(kernel);
        Ok(())
    };
    call.launches_on(&rig.operators, &apart.collect::<Vec<_>>(), note).unwrap();
    kernels
}

/// The other targets run kernels that the tests of 8-bit attention cover.
fn on_each_blackwell(test: impl Fn(&Rig)) {
    on_each_device(|rig| {
        if has_block_scales(rig, 128) {
            test(rig);
        }
    });
}

fn in_nvfp4(call: Attention) -> Attention {
    Attention { precision: Precision::Nvfp4, return_lse: false, ..call }
}

/// Gives the output.
#[track_caller]
fn check(rig: &Rig, call: Attention, limit: f64) -> Vec<f64> {
    let (call, shape) = (in_nvfp4(call), [&call.q.shape()[..3], &call.v.shape()[3..]].concat());
    let found = rig.compute(&call).remove(0);
    assert_near(&found, &rig.expected(&call, &shape)[0], limit, call);
    found
}

#[test]
fn the_target_and_the_call_decide_the_arithmetic() {
    on_each_device(|rig| {
        let (call, is_native) = (in_nvfp4(one_head(rig, F16, 40, 70, 64)), has_block_scales(rig, 128));
        let runs_nvfp4 = |call: Attention| kernels_of(rig, &call).contains(&StockKernel::Nvfp4Attention);
        assert_eq!(runs_nvfp4(call), is_native);
        check(rig, call, if is_native { NVFP4_LIMIT } else { INT8_LIMIT });
        assert!(
            !runs_nvfp4(Attention { return_lse: true, ..call }) && !runs_nvfp4(in_nvfp4(one_head(rig, F16, 4, 4, 136)))
        );
        assert!(!runs_nvfp4(Attention { attn_mask: Some(random_mask(rig, Bool, &[70])), ..call }));
        assert!(!runs_nvfp4(Attention { precision: Precision::Int8, ..call }));
    });
}

#[test]
fn grouped_heads_odd_sizes_causality_and_any_scale() {
    on_each_blackwell(|rig| {
        check(rig, grouped(rig, Bf16, [2, 4, 20, 128], 2, 150), NVFP4_LIMIT);
        check(rig, Attention { is_causal: true, ..one_head(rig, F16, 300, 270, 64) }, NVFP4_LIMIT);
        let v = rig.random(F16, &[1, 1, 77, 96]);
        for scale in [None, Some(-0.1), Some(0.0)] {
            check(rig, Attention { v, scale, ..one_head(rig, F16, 130, 77, 37) }, NVFP4_LIMIT);
        }
        check(rig, one_head(rig, F16, 1, 1, 128), NVFP4_LIMIT);
        check(rig, one_head(rig, F16, 5, 0, 64), 0.0);
    });
}

#[test]
fn what_keys_or_a_block_of_queries_share_costs_no_accuracy() {
    on_each_blackwell(|rig| {
        let call = one_head(rig, F16, 200, 300, 64);
        let offsets = rig.values(&rig.normal(F32, &[2, 64], 1.0));
        let q = rig.changed(call.q, |token, channel, value| value + 4.0 * offsets[token / 128 * 64 + channel]);
        let k = rig.changed(call.k, |_, channel, value| value + 40.0 * offsets[channel]);
        check(rig, Attention { q, k, ..call }, NVFP4_LIMIT);
    });
}

#[test]
fn any_magnitude_suits_the_scales() {
    on_each_blackwell(|rig| {
        let call = one_head(rig, Bf16, 70, 140, 64);
        let times = |view, factor: f64| rig.changed(view, |_, _, value| value * factor);
        check(
            rig,
            Attention { q: times(call.q, 1e5), k: times(call.k, 1e-5), v: times(call.v, 1e-9), ..call },
            NVFP4_LIMIT,
        );
        let same = times(call.k, 1e5);
        check(rig, Attention { q: same, k: same, ..call }, NVFP4_LIMIT);
    });
}

#[test]
fn finite_inputs_give_finite_outputs() {
    on_each_blackwell(|rig| {
        let with = |element: Element, keys, values: [f64; 3]| {
            let filled = |at: usize| rig.tensor(element, &[1, 1, if at == 0 { 4 } else { keys }, 128], |_| values[at]);
            check(rig, attention(filled(0), filled(1), filled(2)), 0.004);
        };
        with(F16, 70, [200.0, 200.0, 1.0]);
        with(F16, 70, [1.0, 0.0, 0.0]);
        with(F16, 4096, [1.0, 1.0, 60000.0]);
        with(Bf16, 70, [1e6; 3]);
        let largest = rig.tensor(F16, &[1, 1, 70, 64], |_| 65504.0);
        check(rig, Attention { v: largest, ..one_head(rig, F16, 70, 70, 64) }, 0.090);
    });
}

#[test]
fn views_and_far_rows_give_what_contiguous_copies_do() {
    on_each_blackwell(|rig| {
        let near = one_head(rig, F16, 130, 130, 128);
        let (plain, inputs) = (check(rig, near, NVFP4_LIMIT), [near.q, near.k, near.v]);
        let copies = |layout| (inputs.map(|view| rig.copy(view, layout)), rig.output(F16, near.q.shape(), layout));
        for layout in [Some(Layout::OneElementOff), Some(Layout::Transposed), None] {
            let ([q, k, v], o) = layout.map_or_else(|| rig.far_apart(inputs, 1 << 24), copies);
            assert_eq!(rig.compute_into(&in_nvfp4(attention(q, k, v)), &[o])[0], plain, "{layout:?}");
        }
        let call = in_nvfp4(near);
        let outputs = rig.outputs(&call, Layout::Contiguous);
        let requests = rig.device.requests_during(|| rig.operators.run(&call, &outputs, Stream::DEFAULT).unwrap());
        assert!(requests.iter().all(|request| *request == Request::Launch(Stream::DEFAULT)));
    });
}

#[test]
fn scratch_keeps_to_its_budget() {
    for (tokens, size) in [(512, 64), (8192, 64), (32768, 128)] {
        let x = TensorView::contiguous(0, Bf16, &[1, 4, tokens, size]).unwrap();
        assert!(in_nvfp4(attention(x, x, x)).scratch_bytes().unwrap() * 10 <= 6 * (3 * 4 * tokens * size * 2));
    }
}

mod golden {
    use super::*;
    use crate::vectors::Case;

    #[test]
    #[ignore = "needs WARPLOOM_VECTORS"]
    fn nvfp4_attention_on_correlated_inputs() {
        on_each_blackwell(|rig| {
            for name in ["seq-batch", "seq-d128", "video-d128", "video-d64"] {
                let case = Case::open(&format!("inputs--{name}"));
                let [q, k, v] = ["q", "k", "v"].map(|name| case.upload(rig, name).unwrap().transpose(1, 2).unwrap());
                let call = in_nvfp4(attention(q, k, v));
                let error = assert_near(&rig.compute(&call)[0], &rig.expected(&call, q.shape())[0], 0.090, name);
                println!("{}: {name}: relative L2 error {error:.4}", rig.name);
            }
        });
    }
}
