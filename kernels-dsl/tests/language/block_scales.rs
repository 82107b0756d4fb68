//! `block_dot`, and scales in the 128×4 tiling.

use crate::support::*;
use warploom_types::Element::{E4m3, F32};

#[test]
fn each_block_is_multiplied_by_its_scales() {
    let a = [1.0, -6.0, 0.5, 2.0, 3.0, 0.0, -1.5, 4.0];
    let b = [2.0, 1.0, -0.5, 6.0, 3.0, 1.5, -4.0, 1.0, 0.5, 0.0, 2.0, -3.0];
    let (a_scales, b_scales) = ([0.25, 448.0, 1.75, 0.0], [1.0, 2.5, 0.125, 3.0, 0.5, 16.0]);
    let body = "block_dot(x[0..8].reshape[2, 4] as e2m1, x[20..24].reshape[2, 2] as e4m3,
        x[8..20].reshape[4, 3] as e2m1, x[24..30].reshape[2, 3] as e4m3, full<f32>[2, 3](1))";
    let term =
        |m: usize, n: usize, k: usize| a[m * 4 + k] * a_scales[m * 2 + k / 2] * b[k * 3 + n] * b_scales[k / 2 * 3 + n];
    let expected: Vec<_> = (0..6).map(|at| 1.0 + (0..4).map(|k| term(at / 3, at % 3, k)).sum::<f64>()).collect();
    assert_eq!(evaluate("", body, &[&a[..], &b, &a_scales, &b_scales].concat()), expected);
}

#[test]
fn wrong_scales_are_refused() {
    let refusal = |values: &str, scales: &str| {
        errors(&format!(
            "kernel f(out c: f32[8, 8]) {{ grid i in 0..1 {{
                let (a, s) = (zeros<{values}>[8, 32], zeros{scales});
                c[.., ..] = block_dot(a, s, a.t(), s.t());
            }} }}"
        ))
    };
    assert!(refusal("i8", "<e4m3>[8, 2]").contains("the values must be e2m1, e4m3 or e5m2"));
    assert!(refusal("e2m1", "<f32>[8, 2]").contains("the scales all e4m3 or all e8m0"));
    assert!(refusal("e2m1", "<e4m3>[8, 3]").contains("where G divides K"));
}

#[test]
fn tiled_scales_are_read_as_plain_rows() {
    let logical = |row: usize, column: usize| ((row * 5 + row / 32 + column * 3) % 16) as f64;
    let mut tiled = vec![0.0; 2 * 3 * 512];
    for (row, column) in (0..256).flat_map(|row| (0..12).map(move |column| (row, column))) {
        tiled[(row / 128 * 3 + column / 4) * 512 + row % 32 * 16 + row % 128 / 32 * 4 + column % 4] =
            logical(row, column);
    }
    let expected: Vec<_> = (0..256 * 12).map(|at| logical(at / 12, at % 12)).collect();
    for rows in [16, 128, 256] {
        let source = format!(
            "use std::scales::tiled_scales;
            kernel plain(tiled: e4m3[2, 24, 64], out scales: f32[256, 12]) {{
                grid m in tiles(256, {rows}), k in tiles(192, 128) {{
                    scales[m, span(k.number * 8, 8)] = tiled_scales(tiled, m, k, 16) as f32;
                }}
            }}"
        );
        assert_eq!(run(&source, &[tensor(E4m3, &[2, 24, 64], &tiled), unwritten(F32, &[256, 12])])[1], expected);
    }
}
