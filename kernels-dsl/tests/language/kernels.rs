//! Whole kernels against references in f64.

use crate::support::*;
use std::f64::consts::LOG2_E;
use warploom_dsl::{Argument, ir};
use warploom_types::Element::{Bf16, Bool, E4m3, F16, F32, I32};

#[test]
fn every_configuration_is_sound_and_points_into_its_own_file() {
    for name in ["linear", "attention", "sparse"] {
        let module = fixture(name);
        module.check().unwrap();
        let info = &module.kernels()[0];
        for (specialization, tiling) in info.configurations() {
            let kernel = module.instantiate(info, specialization, tiling).unwrap();
            ir::verify(&kernel).unwrap();
            kernel.program.body.walk(&mut |inst| assert!(module.locate(inst.span).contains(&format!("{name}.tile:"))));
        }
    }
}

#[test]
fn where_prunes_and_tilings_keep_their_order() {
    let module = fixture("linear");
    let info = &module.kernels()[0];
    let types: Vec<_> = info.specializations.iter().map(|own| [&own.choices["T"], &own.choices["O"]]).collect();
    assert_eq!(types, [["f16", "f16"], ["bf16", "bf16"], ["e4m3", "f16"], ["e4m3", "bf16"], ["e4m3", "f32"]]);
    let tilings: Vec<_> = info.specializations[0].tilings.iter().map(|own| [own["BN"], own["BK"]]).collect();
    assert_eq!(tilings, [[256, 64], [256, 128], [128, 64], [128, 128]]);
    assert_eq!(info.doc, "y = activation(x_scale · x · weightᵀ + bias)");
}

#[test]
fn where_goes_on_past_a_tiling_that_it_rules_out() {
    for condition in ["where B > 32;", "const TWICE = 2 * B; where TWICE > 64;", "let wide = || B > 32; where wide();"]
    {
        let source = format!(
            "kernel k(out y: f32[N]) {{ tune B = 32 | 64; {condition} grid n in tiles(N, B) {{ y[n] = 1.0; }} }}"
        );
        let module = warploom_dsl::Module::parse("k.tile", &source).unwrap();
        let sizes: Vec<_> = module.kernels()[0].configurations().map(|(_, tiling)| tiling["B"]).collect();
        assert_eq!(sizes, [64], "{condition}");
    }
}

#[test]
fn the_type_of_an_absent_tensor_adds_no_specialisations() {
    let module = fixture("attention");
    let all = &module.kernels()[0].specializations;
    assert_eq!(all.len(), 2 * 3 * 2 * 3);
    assert!(all.iter().all(|own| own.choices.contains_key("Mask") == (own.choices["mask"] == "given")));
}

#[test]
fn linear_matches_at_ragged_sizes() {
    let (m, n, k) = (130, 259, 150);
    for (input, output, activation, rounding) in [(F16, F16, 0, 5e-4), (Bf16, Bf16, 1, 4e-3), (E4m3, F32, 2, 1e-6)] {
        let optional = |argument| if activation == 0 { Argument::Nothing } else { argument };
        let arguments = [
            random(input, &[m, k], 1),
            random(input, &[n, k], 2),
            optional(random(output, &[n], 3)),
            optional(random(F32, &[m], 4)),
            Argument::Nothing,
            optional(scalar(I32, activation.into())),
            unwritten(output, &[m, n]),
        ];
        let [x, weight, bias, scale] = [0, 1, 2, 3].map(|at| values(&arguments[at]));
        let element = |at: usize| {
            let product = inner_product(&x[at / n * k..][..k], &weight[at % n * k..][..k]);
            let z = product * scale.get(at / n).unwrap_or(&1.0) + bias.get(at % n).unwrap_or(&0.0);
            [|z| z, gelu_tanh, |z| 0.5 * z * (1.0 + erf(z / 2f64.sqrt()))][activation as usize](z)
        };
        let expected: Vec<_> = (0..m * n).map(element).collect();
        for kernel in accepting(&fixture("linear"), &arguments) {
            assert_close(&run_kernel(&kernel, &arguments)[6], &expected, 2e-5, rounding);
        }
    }
}

#[test]
fn attention_matches_with_masks_grouped_heads_and_empty_rows() {
    let (heads, queries, keys, depth) = (4, 70, 135, 40);
    let pattern: Vec<_> = (0..heads * queries * keys).map(|at| u8::from(at % 7 != 0 && at / keys % 9 != 3)).collect();
    let shape = [1, heads, queries, keys];
    for (mask, causal) in
        [(Argument::Nothing, true), (tensor(Bool, &shape, &pattern), false), (random(F32, &shape, 9), true)]
    {
        let is_bool = mask.tensor().is_some_and(|mask| mask.element() == Bool);
        let arguments = [
            random(F16, &[1, heads, queries, depth], 1),
            random(F16, &[1, 2, keys, depth], 2),
            random(F16, &[1, 2, keys, depth], 3),
            mask,
            scalar(F32, 0.25 * LOG2_E),
            scalar(Bool, causal.into()),
            unwritten(F16, &[1, heads, queries, depth]),
            unwritten(F32, &[1, heads, queries]),
        ];
        let [q, k, v, mask] = [0, 1, 2, 3].map(|at| values(&arguments[at]));
        let (mut output, mut log_sums) = (Vec::new(), Vec::new());
        for row in 0..heads * queries {
            let first = |key: usize| (row / queries / 2 * keys + key) * depth;
            let weight = |key: usize| {
                let entry = mask.get(row * keys + key).copied().unwrap_or(0.0);
                let score =
                    inner_product(&q[row * depth..][..depth], &k[first(key)..]) + if is_bool { 0.0 } else { entry };
                if causal && key > row % queries || is_bool && entry == 0.0 { 0.0 } else { (0.25 * score).exp() }
            };
            let weights: Vec<_> = (0..keys).map(weight).collect();
            let total: f64 = weights.iter().sum();
            let mixed = |at: usize| (0..keys).map(|key| weights[key] * v[first(key) + at]).sum::<f64>();
            output.extend((0..depth).map(|at| if total == 0.0 { 0.0 } else { mixed(at) / total }));
            log_sums.push(total.ln());
        }
        for kernel in accepting(&fixture("attention"), &arguments) {
            let results = run_kernel(&kernel, &arguments);
            assert_close(&results[6], &output, 1e-3, 5e-4);
            assert_close(&results[7], &log_sums, 1e-5, 0.0);
        }
    }
}

#[test]
fn block_lists_skip_wild_entries_and_clamp_their_counts() {
    let (queries, keys, depth) = (4 * 64, 150, 16);
    let lists = [[2, 0, 1], [i32::MAX, 1, -1], [1 << 26, 0, 2], [0, 1, 2]];
    let counts = [3, i32::MAX, 2, -5];
    let arguments = [
        random(F16, &[1, 1, queries, depth], 1),
        random(F16, &[1, 1, keys, depth], 2),
        tensor(I32, &[1, 1, 4, 3], lists.as_flattened()),
        tensor(I32, &[1, 1, 4], &counts),
        scalar(I32, 64.0),
        unwritten(F32, &[1, 1, queries, 128]),
    ];
    let (q, k) = (values(&arguments[0]), values(&arguments[1]));
    let mut expected = vec![0.0; queries * 128];
    for (row, sums) in expected.chunks_mut(128).enumerate() {
        for (place, &block) in lists[row / 64].iter().enumerate().take(counts[row / 64].max(0) as usize) {
            for key in (0..keys).filter(|key| (key / 64) as i32 == block) {
                sums[place % 2 * 64 + key % 64] += inner_product(&q[row * depth..][..depth], &k[key * depth..]);
            }
        }
    }
    assert_close(&run_kernel(&accepting(&fixture("sparse"), &arguments)[0], &arguments)[5], &expected, 1e-5, 0.0);
}
