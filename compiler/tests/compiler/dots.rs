//! Kernels round dots, on every unit.

use crate::harness::{Case, ptx};
use warploom_types::HostTensor;

const DOTS: &str = include_str!("kernels/dots.tile");
const ATTENTION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../ops/kernels/attention.tile");

fn dots<'a>(kernel: &'a str, settings: &'a str) -> Case<'a> {
    Case { source: DOTS, kernel, settings, ..Case::default() }
}

#[test]
fn b_is_decoded_from_four_bits() {
    let bundle = dots("decoded", "M=150 N=72 K=352").check();
    assert!(ptx(&bundle, "sm90").contains("wgmma.mma_async") && ptx(&bundle, "sm80").contains("mma.sync"));
}

#[test]
fn two_loops_share_rings_and_a_branch_writes_two_outputs() {
    let case = dots("two_loops", "M=300 N=200 K=328 R=72 mode=1");
    case.check();
    Case { settings: "M=130 N=64 K=64 R=0 mode=0", ..dots("two_loops", "") }.check();
    let report = warploom_compiler::explain(&case.module(), &case.options(), &[]).unwrap();
    assert!(report.contains("for a, b, u, v"), "{report}");
}

#[test]
fn the_stock_attention_runs_through_tensor_memory() {
    let variants = r#"(tiles: {"BM": 128, "BN": 64}, schedule: (overlap: true)), (tiles: {"BM": 128, "BN": 128}, schedule: (overlap: false))"#;
    let bundle = Case {
        file: Some(ATTENTION),
        kernel: "attention",
        targets: "sm100",
        settings: "T=f16 HD=64 mask=absent B=1 H=4 Hk=2 Sq=260 Sk=333 D=64 Dv=64 scale=0.125",
        variants: Some(variants),
        // One rounding to f16, on either side.
        tolerance: 1.0 / 1024.0,
        fill: |name, element, shape| HostTensor::random(element, shape, name.bytes().map(u64::from).sum()),
        ..Case::default()
    }
    .check();
    let ptx = ptx(&bundle, "sm100");
    assert!(ptx.contains("tcgen05.mma") && !ptx.contains("mma.sync"));
}

#[test]
fn operands_lie_either_way_in_any_type() {
    dots("majors", "S=80").check();
}

#[test]
fn shapes_that_suit_no_unit_still_multiply() {
    dots("awkward", "M=70 N=296 K=40").check();
}

#[test]
fn unaligned_rows_are_shifted_out_of_vectors_inside_their_tensor() {
    let variants = Some("(schedule: (streaming: false))");
    let bundle = Case { targets: "sm80,sm90", variants, ..dots("ragged", "M=70 N=33 K=165") }.check();
    assert!(ptx(&bundle, "sm90").contains("shf.r.wrap"));
}

#[test]
fn a_wide_dot_takes_two_instructions_and_a_tall_load_two_copies() {
    let variants = Some("(schedule: (streaming: true, cluster: Off)), (schedule: (cluster: Along(0)))");
    let bundle = Case { targets: "sm90", variants, ..dots("two_parts", "M=136 N=600 K=72") }.check();
    let code = ptx(&bundle, "sm90");
    assert!(["m64n192k16", "m64n160k16", "cp.async.bulk.tensor"].iter().all(|part| code.contains(part)));
}

#[test]
fn single_elements_are_not_shifted() {
    dots("wide", "M=64 K=33").check();
}

#[test]
fn a_result_becomes_either_operand() {
    dots("chained", "M=208").check();
}

#[test]
fn two_accumulators_are_reduced_along_either_axis() {
    dots("paired", "M=200 K=168").check();
}

#[test]
fn every_setting_keeps_the_result() {
    let variants = "
        (schedule: (warps: 4, depth: 1, overlap: false, cluster: Off, persistent: false, group: 1)),
        (schedule: (warps: 8, depth: 2, overlap: true, turns: true, cluster: Along(0), group: 2)),
        (schedule: (warps: 8, depth: 5, overlap: false, turns: true, cluster: Along(1), longest_first: true)),
        (schedule: (warps: 4, depth: 3, blocks_per_sm: 2, cluster: Along(1), persistent: false, group: 16)),
        (schedule: (streaming: false, persistent: true, longest_first: true))";
    Case { targets: "sm90", variants: Some(variants), ..dots("two_loops", "M=600 N=168 K=200 R=8 mode=0") }.check();
    let variants =
        "(schedule: (depth: 1)), (schedule: (depth: 2, warps: 12)), (schedule: (depth: 5, persistent: true))";
    Case { targets: "sm80", variants: Some(variants), ..dots("two_loops", "M=300 N=168 K=200 R=8 mode=0") }.check();
}

#[test]
fn a_lagged_dot_takes_what_follows_from_it_along() {
    let variants =
        "(schedule: (overlap: true, depth: 2, lazy_rescale: true)), (schedule: (overlap: true, turns: true))";
    for steps in 0..=3 {
        Case { targets: "sm90", variants: Some(variants), ..dots("weighted", &format!("M=700 N={}", steps * 60)) }
            .check();
    }
}

#[test]
fn a_step_that_lands_its_own_product_takes_the_next_slot_early() {
    let variants = "
        (schedule: (warps: 4, depth: 2, overlap: false, cluster: Off, persistent: true)),
        (schedule: (warps: 8, depth: 3, overlap: false, turns: false, cluster: Off, persistent: true))";
    for steps in 0..=4 {
        let settings = format!("M=700 N=72 K=256 end={}", steps * 64);
        Case { targets: "sm90,sm100", variants: Some(variants), ..dots("promoted", &settings) }.check();
    }
}
