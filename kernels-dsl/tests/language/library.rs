//! `std` against references in f64.

use crate::support::*;
use warploom_types::Element::F32;

fn grid(limit: f64) -> Vec<f64> {
    (-2000..=2000).map(|at| f64::from((f64::from(at) * limit / 2000.0) as f32)).collect()
}

fn apply(module: &str, function: &str, input: &[f64]) -> Vec<f64> {
    evaluate(&format!("use std::{module}::{function};"), &format!("{function}(x)"), input)
}

type Reference = fn(f64) -> f64;

const BOUNDED: [(&str, &str, Reference); 7] = [
    ("math", "tanh", f64::tanh),
    ("math", "erf", erf),
    ("math", "sigmoid", |x| 1.0 / (1.0 + (-x).exp())),
    ("activation", "relu", |x| x.max(0.0)),
    ("activation", "silu", |x| x / (1.0 + (-x).exp())),
    ("activation", "gelu", |x| 0.5 * x * (1.0 + erf(x / 2f64.sqrt()).min(1.0))),
    ("activation", "gelu_tanh", gelu_tanh),
];

#[test]
fn functions_are_accurate() {
    let input = grid(12.0);
    for (module, function, reference) in BOUNDED {
        let expected: Vec<_> = input.iter().map(|&x| reference(x)).collect();
        assert_close(&apply(module, function, &input), &expected, 1e-6, 2e-7);
    }
    let exponentials: Vec<_> = input.iter().map(|x| x.exp()).collect();
    assert_close(&apply("math", "exp", &input), &exponentials, 0.0, 1e-6);
    assert_close(&apply("math", "log", &exponentials), &input, 2e-6, 0.0);
}

#[test]
fn huge_input_gives_the_limit_and_nan_stays_nan() {
    let huge = [30.0, 1e4, 1e13, 1e20, f64::from(f32::MAX)];
    for (module, function, _) in BOUNDED {
        let above = huge.map(|x| if module == "math" { 1.0 } else { x });
        assert_close(&apply(module, function, &huge), &above, 0.0, 2e-7);
        let below = if matches!(function, "tanh" | "erf") { -1.0 } else { 0.0 };
        assert_close(&apply(module, function, &huge.map(|x| -x)), &[below; 5], 1e-9, 0.0);
        assert!(apply(module, function, &[f64::NAN])[0].is_nan(), "{function}");
    }
}

#[test]
fn norms_ignore_padding() {
    let (items, row) = ("use std::norm::{layer_norm, rms_norm};", [1.0, 2.0, 6.0, 0.0]);
    let rms = row.map(|x| x / (41.0f64 / 3.0 + 0.5).sqrt());
    assert_close(&evaluate(items, "rms_norm(x.row(), 3, 0.5)", &row), &rms, 1e-6, 0.0);
    let layer = [-2.0, -1.0, 3.0, 0.0].map(|x| x / (14.0f64 / 3.0 + 0.5).sqrt());
    assert_close(&evaluate(items, "layer_norm(x.row(), 3, 0.5)", &row), &layer, 1e-6, 0.0);
}

#[test]
fn softmax_survives_huge_and_missing_scores() {
    let body = "let mut softmax = Softmax::new(1);
        let (first, _) = softmax.step(x[0..8].row(), 0.3);
        let (second, keep) = softmax.step(x[8..16].row(), 0.3);
        concat(first * keep, second, axis = 1) * softmax.normalizer()";
    let (none, lowest) = (f64::NEG_INFINITY, f64::from(f32::MIN));
    for (first, second, expected) in [
        (none, none, [0.0, 0.0]),
        (none, 3.0, [0.0, 0.125]),
        (lowest, lowest, [0.0625, 0.0625]),
        (lowest, -2.0, [0.0, 0.125]),
        (3.3e30, 1e30, [0.125, 0.0]),
        (0.0, 1.0 / 0.3, [1.0 / 24.0, 1.0 / 12.0]),
    ] {
        let weights = evaluate("use std::softmax::Softmax;", body, [[first; 8], [second; 8]].as_flattened());
        assert_close(&weights, expected.map(|weight| [weight; 8]).as_flattened(), 1e-7, 0.0);
    }
}

#[test]
fn formats_unpack_and_scale() {
    let items = "use std::formats::{apply_scales, block_absmax, pack, unpack};";
    assert_eq!(evaluate(items, "unpack<i4>(x as u8)", &[0x1f, 0x87].map(f64::from)), [-1.0, 1.0, 7.0, -8.0]);
    assert_eq!(evaluate(items, "unpack<e2m1>(pack(x as e2m1))", &[0.4, -2.6, 5.1, 9.0]), [0.5, -3.0, 6.0, 6.0]);
    let squares = "apply_scales(x.row(), block_absmax(x.row(), 2) as e8m0)";
    assert_eq!(evaluate(items, squares, &[1.0, -3.0, 0.5, 0.25]), [4.0, -12.0, 0.25, 0.125]);
}

#[test]
fn int8_codes_round_to_even_and_saturate() {
    let (items, input) = ("use std::quantize::quantize_int8;", [0.25, 0.75, -1.3, 63.9, -70.0]);
    for body in ["quantize_int8(x, 0.5)", "quantize_int8(x as f16, 0.5)"] {
        assert_eq!(evaluate(items, body, &input), [0.0, 2.0, -3.0, 127.0, -128.0], "{body}");
    }
}

#[test]
fn scaled_dot_matches_scaling_first() {
    let x = values(&random(F32, &[48], 5));
    let body = "let (a, b) = (round(x[0..16] * 9.0) as i8, round(x[16..40] * 9.0) as i8);
        let ones = full<f32>[2, 3](1);
        scaled_dot(a.reshape[2, 8], x[40..44].reshape[2, 2], b.reshape[8, 3], x[42..48].reshape[2, 3], ones)";
    let term = |m: usize, n: usize, k: usize| {
        (x[m * 8 + k] * 9.0).round() * x[40 + m * 2 + k / 4] * (x[16 + k * 3 + n] * 9.0).round() * x[42 + k / 4 * 3 + n]
    };
    let expected: Vec<_> = (0..6).map(|at| 1.0 + (0..8).map(|k| term(at / 3, at % 3, k)).sum::<f64>()).collect();
    assert_close(&evaluate("use std::formats::scaled_dot;", body, &x), &expected, 1e-4, 0.0);
}

#[test]
fn scales_are_tiled_128_by_4() {
    let (items, logical) = ("use std::formats::{tile_scales, untile_scales};", (0..2048).map(f64::from));
    let mut tiled = vec![0.0; 2048];
    for (row, column) in (0..256).flat_map(|row| (0..8).map(move |column| (row, column))) {
        tiled[(row / 128 * 2 + column / 4) * 512 + row % 32 * 16 + row % 128 / 32 * 4 + column % 4] =
            (row * 8 + column) as f64;
    }
    assert_eq!(evaluate(items, "tile_scales(arange(2048).reshape[256, 8])", &[0.0]), tiled);
    assert_eq!(evaluate(items, "untile_scales(x.reshape[2, 2, 32, 16])", &tiled), logical.collect::<Vec<_>>());
}

#[test]
fn histogram_counts_values_in_range() {
    let items = "use std::histogram::histogram; use std::math::clamp;";
    let input = [2.0, 0.0, 2.0, -1.0, 7.0];
    assert_eq!(evaluate(items, "histogram(x as i32, 4)", &input), [1.0, 0.0, 2.0, 0.0]);
    assert_eq!(evaluate(items, "histogram(clamp(x as i32, 0, 3), 4)", &input), [2.0, 0.0, 2.0, 1.0]);
}

#[test]
fn kth_largest_walks_down_the_sorted_numbers() {
    let (input, infinity) = ([0.5, -3.0, f64::NAN, 0.5, 2f64.powi(100), 0.0, -2f64.powi(-140)], f64::INFINITY);
    let body = "let all = x.row().broadcast[8, 7];
        let kth = |k| kth_largest(8, k, |pivots| sum(all >= pivots, axis = 1))[0..1, ..];
        concat(kth(0), kth(1), kth(2), kth(3), kth(4), kth(5), kth(6), kth(7), axis = 0)";
    let expected = [infinity, input[4], 0.5, 0.5, 0.0, input[6], -3.0, -infinity];
    assert_eq!(evaluate("use std::selection::kth_largest;", body, &input), expected);
}

#[test]
fn append_compacts_masks_into_lists() {
    let source = "use std::selection::append;
        kernel positives(x: f32[M, N], inout lists: f32[M, N], out lengths: f32[M]) {
            grid m in tiles(M, 2) {
                let mut length = zeros<i32>[2, 1];
                for n in tiles(N, 2) { length = append(lists, m, length, n.index() as f32, x[m, n] > 0.0); }
                lengths[m] = length[.., 0] as f32;
            }
        }";
    let x = tensor(F32, &[2, 5], &[1, 0, 1, 1, 0, 0, 0, 0, 0, 1]);
    let found = run(source, &[x, tensor(F32, &[2, 5], &[9; 10]), unwritten(F32, &[2])]);
    assert_eq!(found[found.len() - 2..], [&[0.0, 2.0, 3.0, 9.0, 9.0, 4.0, 9.0, 9.0, 9.0, 9.0][..], &[3.0, 1.0]]);
}
