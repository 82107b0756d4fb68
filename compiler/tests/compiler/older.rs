//! The targets whose only matrix unit is `mma.sync`, and what they lack.

use crate::harness::{Case, ptx, small_integers};
use warploom_compiler::{compile, warnings};
use warploom_types::{Element, HostTensor};

const SOURCE: &str = include_str!("kernels/older.tile");

fn product<'a>(targets: &'a str, settings: &'a str) -> Case<'a> {
    Case { source: SOURCE, kernel: "product", targets, settings, ..Case::default() }
}

#[test]
fn each_type_takes_the_best_instruction_of_its_target() {
    for (element, instructions) in [
        ("f16", ["m16n8k8.row.col.f32.f16", "m16n8k16.row.col.f32.f16", "m16n8k16.row.col.f32.f16"]),
        ("bf16", ["m16n8k8.row.col.f32.f16", "m16n8k16.row.col.f32.bf16", "m16n8k16.row.col.f32.bf16"]),
        ("i8", ["m8n8k16.row.col.s32.s8", "m16n8k32.row.col.s32.s8", "m16n8k32.row.col.s32.s8"]),
        ("u8", ["m8n8k16.row.col.s32.u8", "m16n8k32.row.col.s32.u8", "m16n8k32.row.col.s32.u8"]),
        ("e4m3", ["m16n8k8.row.col.f32.f16", "m16n8k16.row.col.f32.f16", "m16n8k32.row.col.f32.e4m3"]),
        ("e5m2", ["m16n8k8.row.col.f32.f16", "m16n8k16.row.col.f32.f16", "m16n8k32.row.col.f32.e5m2"]),
    ] {
        let bundle = product("sm75,sm86,sm89", &format!("A={element} M=70 N=40 K=208")).check();
        for (target, instruction) in ["sm75", "sm86", "sm89"].into_iter().zip(instructions) {
            assert!(ptx(&bundle, target).contains(instruction), "{element} on {target} lacks {instruction}");
        }
    }
}

#[test]
fn four_bit_integers_multiply_exactly() {
    let bundle = Case { kernel: "nibbles", ..product("sm75,sm86,sm90", "M=70 N=40 K=112") }.check();
    for (target, instruction) in
        [("sm75", "m8n8k32.row.col.s32."), ("sm86", "m16n8k64.row.col.s32."), ("sm90", "k32.s32.")]
    {
        assert!(ptx(&bundle, target).contains(instruction), "{target} lacks {instruction}");
    }
}

#[test]
fn loads_run_ahead_through_registers_at_every_depth_and_length() {
    let variants = "(schedule: (depth: 1)), (schedule: (depth: 2)), (schedule: (depth: 3, persistent: true)),
        (schedule: (depth: 4, warps: 8))";
    for steps in 0..=4 {
        let settings = format!("A=f16 M=300 N=40 K={}", steps * 56);
        let bundle = Case { variants: Some(variants), ..product("sm75", &settings) }.check();
        assert!(!ptx(&bundle, "sm75").contains("cp.async"));
    }
}

#[test]
fn one_slot_for_each_load_is_refilled_while_the_others_are_read() {
    for steps in 0..=3 {
        let settings = format!("M=70 N={}", steps * 24);
        for (target, variants) in
            [("sm75", "(schedule: (depth: 2))"), ("sm86", "(schedule: (depth: 1, persistent: true))")]
        {
            Case { kernel: "phases", variants: Some(variants), ..product(target, &settings) }.check();
        }
    }
}

#[test]
fn targets_with_equal_code_differ_only_in_their_heads() {
    let case = product("sm86,sm89", "A=f16");
    let bundle = compile(&case.module(), &case.options()).unwrap();
    let retargeted = ptx(&bundle, "sm86").replace(".version 7.1\n.target sm_86", ".version 8.1\n.target sm_89");
    assert!(ptx(&bundle, "sm89") == retargeted && retargeted != ptx(&bundle, "sm86"));
}

#[test]
fn sm80_code_keeps_to_the_shared_memory_of_later_gpus_unless_they_have_their_own() {
    let most_kib = |targets| {
        let case = Case { kernel: "deep", ..product(targets, "") };
        let bundle = compile(&case.module(), &case.options()).unwrap();
        let variants = bundle.manifest().kernels[0].specializations[0].variants.iter();
        variants.map(|variant| variant.shared_bytes >> 10).max().unwrap()
    };
    assert!(most_kib("sm80") <= 99 && most_kib("sm80,sm86") > 99);
}

#[test]
fn tiles_that_do_not_fit_are_refused_or_warned_of() {
    let case = Case { kernel: "deep", variants: Some("(schedule: (depth: 3))"), ..product("sm75", "") };
    let refusal = compile(&case.module(), &case.options()).unwrap_err().to_string();
    assert!(refusal.contains("on sm75") && refusal.contains("a block may have 65536"), "{refusal}");
    let warnings_of = |kernel| {
        let case = Case { kernel, ..product("sm86", "") };
        warnings(&compile(&case.module(), &case.options()).unwrap()).join("\n")
    };
    assert!(warnings_of("oversized").contains("`oversized` do not fit in registers on sm86"));
    assert_eq!(warnings_of("deep"), "");
}

/// Small integers, each times 2 to the power of `exponent(name, row, k)`.
fn scaled(name: &str, element: Element, shape: &[usize], exponent: fn(&str, i32, i32) -> i32) -> HostTensor {
    let integers = small_integers(name, element, shape).to_f64();
    let at = |index: usize| 2f64.powi(exponent(name, (index / shape[1]) as i32, (index % shape[1]) as i32));
    HostTensor::from_fn(element, shape, |index| integers[index] * if name == "c" { 1.0 } else { at(index) })
}

/// Every sum is exact in f32, so one lost element shows.
#[test]
fn bf16_keeps_its_whole_range_on_f16_units() {
    type Fill = fn(&str, Element, &[usize]) -> HostTensor;
    let fills: [Fill; 4] = [
        // The largest of `a` meet the least of `b`, and all products are alike.
        |name, element, shape| {
            scaled(name, element, shape, |name, _, k| (k * 2 - 126) * if name == "a" { 1 } else { -1 })
        },
        |name, element, shape| scaled(name, element, shape, |_, row, _| row * 37 % 110 - 55),
        // Subnormals, and the highest binade.
        |name, element, shape| scaled(name, element, shape, |name, _, _| if name == "a" { -133 } else { 126 }),
        // One element lies outside the usual band.
        |name, element, shape| scaled(name, element, shape, |_, row, k| if (row, k) == (3, 70) { 8 } else { 0 }),
    ];
    for fill in fills {
        Case { fill, variants: Some("(schedule: (warps: 4))"), ..product("sm75", "A=bf16 M=20 N=16 K=120") }.check();
    }
}

#[test]
fn bf16_keeps_all_its_bits_and_its_nans_on_f16_units() {
    let fill = |name: &str, element, shape: &[usize]| {
        let random = HostTensor::random(element, shape, name.len() as u64 + shape[0] as u64).to_f64();
        HostTensor::from_fn(element, shape, |index| match (name, index) {
            ("a", 5) => f64::NAN,
            ("a", 200) => f64::INFINITY,
            _ => random[index],
        })
    };
    Case { fill, tolerance: 1e-6, ..product("sm75", "A=bf16 M=20 N=16 K=120") }.check();
}

/// Rows 0 to 3 of each operand hold what is not finite, and meet zeros, each other and numbers of every band.
#[test]
fn bf16_keeps_its_infinities_on_f16_units() {
    let fill = |name: &str, element, shape: &[usize]| {
        let finite = scaled(name, element, shape, |name, row, _| match (name, row) {
            (_, ..4) => 0,
            ("a", _) => [100, -90, 40, -60][row as usize % 4],
            _ => [-40, -10, 12, -14][row as usize % 4],
        });
        let finite = finite.to_f64();
        HostTensor::from_fn(element, shape, |index| match (name, index / shape[1], index % shape[1]) {
            ("a", 0 | 2, 5) | ("b", 0, 5) | ("b", 1, 70) => f64::INFINITY,
            ("a", 1, 70) | ("a", 2, 99) | ("b", 2, 33) => f64::NEG_INFINITY,
            ("a" | "b", 3, 5) => f64::NAN,
            _ => finite[index],
        })
    };
    Case { fill, variants: Some("(schedule: (warps: 4))"), ..product("sm75", "A=bf16 M=20 N=16 K=120") }.check();
}
