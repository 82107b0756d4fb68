//! What calls write, how they become launches, and why they are refused. None of it needs a device.

use crate::memory::{View, at, unbacked};
use crate::rig::on_each_device;
use warploom_ops::runtime::Element::{Bf16, Bool, E4m3, E5m2, F16, F32, I32, I64};
use warploom_ops::runtime::{Stream, Value};
use warploom_ops::*;

/// Views with different `place`s do not overlap.
fn product() -> Linear<'static> {
    linear(at(1, F16, &[2, 5, 16]), at(2, F16, &[8, 16]))
}

fn fp8_product() -> Linear<'static> {
    linear(unbacked(E5m2, &[16]), unbacked(E4m3, &[8, 16]))
}

fn dense() -> Attention<'static> {
    attention(unbacked(F16, &[2, 6, 130, 64]), unbacked(F16, &[2, 3, 77, 64]), unbacked(F16, &[2, 3, 77, 32]))
}

fn sparse() -> BlockSparseAttention<'static> {
    block_sparse_attention(dense().q, dense().k, dense().v, unbacked(I32, &[2, 1, 3, 4]), unbacked(I32, &[3]))
}

fn outputs(call: impl Operator) -> String {
    let show = |Output { name, element, shape }| format!("{name}: {element}{shape:?}");
    call.outputs().unwrap().into_iter().map(show).collect::<Vec<_>>().join(", ")
}

#[track_caller]
fn refused(call: impl Operator, message: &str) {
    assert_eq!(call.outputs().unwrap_err().to_string(), message);
    refused_with(call, &[], message);
}

#[track_caller]
fn refused_with(call: impl Operator, outputs: &[View], message: &str) {
    let error = call.launches(outputs, &mut |_, _| panic!("a refused call launched")).unwrap_err();
    assert_eq!(error.to_string(), message);
}

#[test]
fn outputs_follow_from_types_and_shapes() {
    assert_eq!(outputs(product()), "y: f16[2, 5, 8]");
    let halved = Linear { activation: Some(Activation::Swiglu), out_dtype: Some(F32), ..product() };
    assert_eq!(outputs(halved), "y: f32[2, 5, 4]");
    assert_eq!(outputs(fp8_product()), "y: bf16[8]");
    assert_eq!(outputs(Linear { bias: Some(unbacked(F16, &[8])), ..fp8_product() }), "y: f16[8]");
    assert_eq!(outputs(Attention { return_lse: true, ..dense() }), "o: f16[2, 6, 130, 32], lse: f32[2, 6, 130]");
    assert_eq!(outputs(sparse()), "o: f16[2, 6, 130, 32]");
}

#[test]
fn activations_are_known_by_name() {
    let parsed = ["gelu_tanh", "gelu", "silu", "relu", "swiglu"].map(|name| name.parse::<Activation>().unwrap());
    assert_eq!(
        parsed,
        [Activation::GeluTanh, Activation::Gelu, Activation::Silu, Activation::Relu, Activation::Swiglu]
    );
    let error = "tanh".parse::<Activation>().unwrap_err();
    assert_eq!(error.to_string(), "`activation` is \"tanh\", but must be gelu_tanh, gelu, silu, relu or swiglu");
}

#[test]
fn leading_axes_merge_as_far_as_strides_allow() {
    let launched = |x: View, gate: Option<View>, y: View| {
        let mut shapes = Vec::new();
        let call = Linear { gate, ..Linear { x, ..product() } };
        call.launches(&[y], &mut |_, arguments| {
            let Value::Tensor(x) = arguments[0] else { panic!("`x` comes first") };
            shapes.push(x.shape().to_vec());
            Ok(())
        })
        .unwrap();
        shapes
    };
    let (x, y) = (at(1, F16, &[2, 30, 4, 16]), at(3, F16, &[2, 30, 4, 8]));
    let swapped = |view: View| view.transpose(0, 2).unwrap();
    assert_eq!(launched(x, None, y), [[1, 240, 16]]);
    assert_eq!(launched(swapped(x), None, swapped(y)), [[1, 240, 16]]);
    assert_eq!(launched(x, Some(at(4, F16, &[8])), y), [[1, 240, 16]]);
    assert_eq!(launched(x, Some(at(4, F16, &[2, 1, 1, 8])), y), [[2, 120, 16]]);
    assert_eq!(launched(x, Some(at(4, F16, &[4, 8])), y), [[4, 60, 16]]);
    assert_eq!(launched(x, Some(at(4, F16, &[30, 1, 8])), y), [[4, 30, 16]; 2]);
    assert_eq!(launched(at(1, F16, &[4, 1 << 29, 16]), None, at(3, F16, &[4, 1 << 29, 8])), [[4, 1 << 29, 16]]);
}

#[test]
fn linear_refuses_wrong_types() {
    let call = product();
    refused(Linear { x: unbacked(F32, &[16]), ..call }, "`x` is f32, but must be f16, bf16, e4m3 or e5m2; convert it");
    refused(
        Linear { weight: unbacked(Bf16, &[8, 16]), ..call },
        "`weight` is bf16, but must be f16 for this type of `x`; convert it",
    );
    refused(
        Linear { weight: unbacked(E5m2, &[8, 16]), ..fp8_product() },
        "`weight` is e5m2, but must be e4m3 for this type of `x`; convert it",
    );
    refused(Linear { out_dtype: Some(Bf16), ..call }, "`out_dtype` is bf16, but must be f16 or f32 when `x` is f16");
    refused(
        Linear { bias: Some(unbacked(F32, &[8])), ..call },
        "`bias` is f32, but must be f16, as `x` is; convert it",
    );
    refused(
        Linear { gate: Some(unbacked(F32, &[8])), ..call },
        "`gate` is f32, but must be f16, as the result is; convert it",
    );
    refused(Linear { x_scale: Some(unbacked(F16, &[])), ..call }, "`x_scale` is f16, but must be f32; convert it");
}

#[test]
fn linear_refuses_wrong_shapes() {
    let call = product();
    refused(Linear { x: unbacked(F16, &[]), ..call }, "`x` has no axes, but needs at least one");
    refused(
        Linear { weight: unbacked(F16, &[16]), ..call },
        "`weight` has shape [16], but must have the axes [outputs, inputs]",
    );
    refused(
        Linear { weight: unbacked(F16, &[16, 8]), ..call },
        "`weight` has shape [16, 8], but must be [outputs, 16], as `x` has rows of 16",
    );
    refused(
        Linear { weight: unbacked(F16, &[7, 16]), activation: Some(Activation::Swiglu), ..call },
        "`weight` has 7 rows, but swiglu needs two equal halves",
    );
    refused(
        Linear { bias: Some(unbacked(F16, &[9])), ..call },
        "`bias` has shape [9], but must be [8], one for each row of `weight`",
    );
    refused(
        Linear { residual: Some(unbacked(F16, &[2, 8])), ..call },
        "`residual` has shape [2, 8], but must broadcast to [2, 5, 8], the shape of the result",
    );
    refused(
        Linear { x_scale: Some(unbacked(F32, &[5, 2])), ..call },
        "`x_scale` has shape [5, 2], but must be one number, or one for each row: [2, 5]",
    );
}

#[test]
fn attention_refuses_what_does_not_fit() {
    let call = dense();
    let wide = unbacked(F16, &[1, 1, 8, 300]);
    refused(attention(wide, wide, wide), "`q` has head size 300, but at most 256 is supported; use smaller heads");
    refused(
        Attention { q: unbacked(F32, &[2, 6, 130, 64]), ..call },
        "`q` is f32, but must be f16 or bf16; convert it",
    );
    refused(
        Attention { v: unbacked(Bf16, &[2, 3, 77, 32]), ..call },
        "`v` is bf16, but must be f16, as `q` is; convert it",
    );
    refused(
        Attention { q: unbacked(F16, &[130, 64]), ..call },
        "`q` has shape [130, 64], but must have the axes [batch, heads, tokens, head size]",
    );
    refused(
        Attention { k: unbacked(F16, &[1, 3, 77, 64]), ..call },
        "`k` has a batch of 1, but `q` has 2; to share keys, broadcast them",
    );
    refused(
        Attention { k: unbacked(F16, &[2, 3, 77, 32]), ..call },
        "`k` has head size 32, but must have 64, as `q` has",
    );
    refused(Attention { k: unbacked(F16, &[2, 4, 77, 64]), ..call }, "`k` has 4 heads, which must divide the 6 of `q`");
    refused(Attention { k: unbacked(F16, &[2, 0, 77, 64]), ..call }, "`k` has 0 heads, which must divide the 6 of `q`");
    refused(
        Attention { v: unbacked(F16, &[2, 3, 70, 32]), ..call },
        "`v` has shape [2, 3, 70, 32], but must begin [2, 3, 77], as `k` does",
    );
    for scale in [f32::NAN, f32::INFINITY] {
        let message = format!("`scale` is {scale}, but must be finite; leave it out for 1/√(head size)");
        refused(Attention { scale: Some(scale), ..call }, &message);
    }
}

#[test]
fn attention_refuses_wrong_masks() {
    let masked = |element, shape: &[usize]| Attention { attn_mask: Some(unbacked(element, shape)), ..dense() };
    refused(
        Attention { is_causal: true, ..masked(Bool, &[77]) },
        "`attn_mask` cannot be given with `is_causal`; make the mask itself causal",
    );
    refused(masked(Bf16, &[77]), "`attn_mask` is bf16, but must be bool, f16 or f32; convert it");
    refused(
        masked(Bool, &[2, 130, 77]),
        "`attn_mask` has shape [2, 130, 77], but must broadcast to [2, 6, 130, 77], which is [batch, heads, queries, keys]",
    );
}

#[test]
fn block_sparse_attention_refuses_wrong_lists() {
    let call = sparse();
    refused(
        BlockSparseAttention { block_size: (64, 0), ..call },
        "`block_size` is (64, 0), but each side must be 64 or 128",
    );
    refused(
        BlockSparseAttention { block_counts: unbacked(I64, &[3]), ..call },
        "`block_counts` is i64, but must be i32; convert it",
    );
    refused(
        BlockSparseAttention { block_size: (128, 64), ..call },
        "`block_indices` has shape [2, 1, 3, 4], but 130 queries in blocks of 128 need [2, 6, 2, 4], which is [batch, \
         heads, query blocks, most]",
    );
    refused(
        BlockSparseAttention { block_counts: unbacked(I32, &[2, 3, 3]), ..call },
        "`block_counts` has shape [2, 3, 3], but must broadcast to [2, 6, 3], which is [batch, heads, query blocks]",
    );
}

#[test]
fn wrong_outputs_are_refused() {
    refused_with(product(), &[unbacked(F16, &[10, 8])], "`y` is f16[10, 8], but must be f16[2, 5, 8]");
    let o = unbacked(F16, &[2, 6, 130, 32]);
    refused_with(
        Attention { return_lse: true, ..dense() },
        &[o],
        "`outputs` has length 1, but this call writes [\"o\", \"lse\"]",
    );
}

#[test]
fn a_call_of_several_launches_is_checked_as_a_whole() {
    let rows = at(3, F16, &[3, 4, 5, 8]);
    let (earlier, later) = (rows.slice(0, 0..2).unwrap(), rows.slice(0, 1..3).unwrap());
    let call = Linear { x: at(1, F16, &[2, 4, 5, 16]), gate: Some(at(4, F16, &[4, 1, 8])), ..product() };
    let message = "`y` is written, but may share memory with `residual`";
    refused_with(Linear { residual: Some(earlier), ..call }, &[later], message);
    let repeated = at(3, F16, &[4, 5, 8]).broadcast(later.shape()).unwrap();
    refused_with(call, &[repeated], "`y` is written, but its strides may reach an element twice");
}

#[test]
fn an_output_that_is_also_an_input_is_refused() {
    on_each_device(|rig| {
        let x = rig.random(F16, &[8, 8]);
        let run = || rig.operators.run(&linear(x, x), &[x], Stream::DEFAULT);
        let requests = rig.device.requests_during(|| assert!(run().unwrap_err().to_string().contains("share memory")));
        assert_eq!(requests, []);
    });
}

#[test]
fn operators_are_available_where_they_have_code() {
    on_each_device(|rig| {
        let elsewhere = Operators::new(&(rig.device.clone() as _)).restrict_to("sm0");
        for name in OPERATOR_NAMES {
            rig.operators.check_available(name).unwrap();
            assert!(elsewhere.check_available(name).unwrap_err().to_string().contains("sm0 was asked for"));
        }
        let error = rig.operators.check_available("conv").unwrap_err().to_string();
        assert!(error.starts_with("`operator` is \"conv\", but must be linear, attention, block_sparse_attention"));
    });
}
