//! Sampled rows at the sizes of diffusion transformers, which only a GPU gets through.

use crate::approximate::assert_near;
use crate::block_sparse::sparse;
use crate::linear::plain;
use crate::memory::{Layout, View, unflatten};
use crate::reference::{Reference, rounding};
use crate::rig::{Rig, on_each_gpu};
use warploom_ops::runtime::Element::{Bf16, E4m3, F32};
use warploom_ops::runtime::Stream;
use warploom_ops::{Activation, Attention, Linear, attention, int8_attention, linear};

/// Rows are sampled in short stretches, the first and the last among them, as each new head costs the reference most.
const STRETCHES: usize = 8;
const ROWS_IN_A_STRETCH: usize = 3;
/// Batch, heads, queries and head size.
const H3: [usize; 4] = [1, 56, 37775, 128];

fn sampled_rows(output: &View) -> Vec<Vec<usize>> {
    let leading = output.shape().split_last().unwrap().1;
    let (count, apart) = (leading.iter().product::<usize>(), 41);
    let last_start = count - 1 - (ROWS_IN_A_STRETCH - 1) * apart;
    let starts = (0..STRETCHES).map(|stretch| last_start * stretch / (STRETCHES - 1));
    starts.flat_map(|start| (0..ROWS_IN_A_STRETCH).map(move |row| unflatten(start + row * apart, leading))).collect()
}

fn check_sample(rig: &Rig, label: &str, call: &impl Reference, layout: Layout) {
    let outputs = rig.outputs(call, layout);
    let launched = rig.operators.run(call, &outputs, Stream::DEFAULT);
    let error = rig.pass(call, rig.judge(call, &outputs, launched, &sampled_rows(&outputs[0])));
    println!("{}: {label}: relative L2 error {error:.2e}", rig.name);
    // One rounding errs by under half of its bound on average, and attention rounds twice.
    assert!(error <= rounding(Bf16).0, "{label} on {}", rig.name);
}

/// Stored as `[B, S, H, D]`.
fn heads(rig: &Rig, [batch, heads, queries, size]: [usize; 4], keys: usize) -> Attention<'static> {
    let random = |tokens| rig.random(Bf16, &[batch, tokens, heads, size]).transpose(1, 2).unwrap();
    attention(random(queries), random(keys), random(keys))
}

fn check_linear([m, n, k]: [usize; 3]) {
    on_each_gpu(|rig| {
        let check = |what, call| check_sample(rig, &format!("{m}×{n}×{k} {what}"), &call, Layout::Contiguous);
        let call = plain(rig, [Bf16; 2], &[m, k], n);
        check("bf16", call);
        let (bias, activation) = (Some(rig.random(Bf16, &[n])), Some(Activation::GeluTanh));
        check("bf16 with bias and GELU", Linear { bias, activation, ..call });
        let [x_scale, weight_scale] = [0.5, (k as f64).powf(-0.5)].map(|scale| Some(rig.tensor(F32, &[], |_| scale)));
        check("e4m3", Linear { x_scale, weight_scale, ..linear(rig.random(E4m3, &[m, k]), rig.random(E4m3, &[n, k])) });
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_square_product() {
    check_linear([8192, 8192, 8192]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_wide_product() {
    check_linear([4608, 21504, 3072]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_deep_product() {
    check_linear([4608, 3072, 15360]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_short_product() {
    check_linear([512, 3072, 3072]);
}

#[test]
#[ignore = "needs a GPU"]
fn attention_at_real_sizes() {
    let cases = [
        ([1, 24, 4608, 128], 4608, false),
        (H3, H3[2], false),
        ([2, 16, 8192, 128], 8192, true),
        ([2, 10, 4096, 64], 4096, false),
        ([1, 40, 32760, 128], 512, false),
    ];
    for (q, keys, is_causal) in cases {
        let label = format!("attention of {q:?} to {keys} keys{}", if is_causal { ", causal" } else { "" });
        on_each_gpu(|rig| {
            check_sample(rig, &label, &Attention { is_causal, ..heads(rig, q, keys) }, Layout::Interleaved)
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn int8_attention_at_real_sizes() {
    for q in [[1, 24, 4608, 128], H3] {
        on_each_gpu(|rig| {
            let call = heads(rig, q, q[2]);
            let o = rig.output(Bf16, &q, Layout::Interleaved);
            rig.launch_into(&int8_attention(call.q, call.k, call.v), &[o]);
            let rows = sampled_rows(&o);
            let found: Vec<_> = rows.iter().flat_map(|row| rig.line(&o, row, q[3])).collect();
            let expected: Vec<_> = call.expect(rig, &rows).concat().iter().map(|expected| expected.value).collect();
            rig.retire(&[o]).unwrap();
            let error = assert_near(&found, &expected, 0.03, q);
            println!("{}: 8-bit attention of {q:?}: relative L2 error {error:.2e}", rig.name);
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn block_sparse_attention_at_real_sizes() {
    on_each_gpu(|rig| {
        let dense = heads(rig, H3, H3[2]);
        for size in [64, 128] {
            let call = sparse(rig, dense, (size, size), &[H3[2].div_ceil(size) / 5]);
            check_sample(rig, &format!("{H3:?} with a fifth of its blocks of {size}"), &call, Layout::Interleaved);
        }
    });
}
