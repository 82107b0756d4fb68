//! The case format, and the targets that only a case can name.

use crate::harness::bytes;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use std::fs;
use warploom_simulator::{CaseError, Report, run_case};

/// The description that the manual shows.
fn documented_json() -> &'static str {
    include_str!("../../../docs/simulator.md").split("```json").nth(1).unwrap().split("```").next().unwrap()
}

/// Runs a warp that leaves a float in `%r1` of each lane.
fn run(json: &str, target: &str, code: &str, want: impl Fn(usize) -> f32) -> Result<Report, CaseError> {
    let ptx = format!(
        ".version 8.8\n.target {target}\n.entry main(.param .u64 y, .param .u32 n) {{ .reg .b32 %r<9>, %t; .reg .b64 %d;
        .reg .pred %p; mov.u32 %t, %tid.x; {code} ld.param.u64 %d, [y]; mad.wide.u32 %d, %t, 4, %d; st.global.b32 [%d], %r1; }}"
    );
    let want = bytes(&(0..32).map(|lane| want(lane).to_bits()).collect::<Vec<_>>());
    let tensors =
        safetensors::serialize([("y", TensorView::new(Dtype::F32, vec![4, 8], &want).unwrap())], None).unwrap();
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in [("a.json", json.as_bytes()), ("a.ptx", ptx.as_bytes()), ("a.safetensors", &tensors)] {
        fs::write(folder.path().join(name), contents).unwrap();
    }
    run_case(&folder.path().join("a.json"), 0)
}

const COUNT: &str = "ld.param.u32 %r1, [n]; add.u32 %r1, %r1, %t; cvt.rn.f32.u32 %r1, %r1;";

#[test]
fn a_case_passes_or_names_its_first_mismatch() {
    let report = run(documented_json(), "sm_75", COUNT, |lane| 100.0 + lane as f32).unwrap();
    assert_eq!(report.to_string(), "`main` on sm_75: 32 elements match, largest error 0.0e0, 8 warp instructions");
    let error = run(documented_json(), "sm_75", COUNT, |lane| 100.0 + lane.min(10) as f32).unwrap_err();
    assert_eq!(error.to_string(), "`y` at [1, 3] is 111, not 110; 21 of its elements are out of tolerance");
}

#[test]
fn a_bad_description_names_its_file_and_its_fault() {
    for (old, new, message) in [
        ("128", "64", "a.safetensors: `y` has 128 bytes, and the case says 64"),
        ("\"buffer\": \"y\"", "\"buffer\": \"z\"", "a.json: there is no buffer `z`"),
        ("\"grid\"", "\"grids\"", "a.json: missing field `grid`"),
        ("\"bits\": 32", "\"bits\": 64", "parameter 1 has 4 bytes, not 8"),
        ("\"output\"", "\"input\"", "no output to compare"),
    ] {
        let error = run(&documented_json().replace(old, new), "sm_80", COUNT, |_| 0.0).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn fp8_sums_are_short_on_sm89_and_full_on_sm120() {
    let code = "mov.b32 %r2, 0x38383838; mov.b32 %r3, 16384.0; mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32
        {%r1, %r4, %r5, %r6}, {%r2, %r2, %r2, %r2}, {%r2, %r2}, {%r3, %r3, %r3, %r3};";
    run(documented_json(), "sm_89", code, |_| 16384.0).unwrap();
    run(documented_json(), "sm_120a", code, |_| 16416.0).unwrap();
}

#[test]
fn scale_selectors_choose_a_byte_and_a_thread_of_each_quad() {
    // Byte 2 of lane l scales by 2^(l % 4). Row g takes A's from lane 4g + 2, and a column B's from lane 4n + 3.
    let code = "mov.b32 %r2, 0x38383838; and.b32 %r3, %t, 3; add.u32 %r3, %r3, 127; shl.b32 %r3, %r3, 16;
        mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0
        {%r1, %r4, %r5, %r6}, {%r2, %r2, %r2, %r2}, {%r2, %r2}, {0, 0, 0, 0}, %r3, {2, 1}, %r3, {2, 3};";
    run(documented_json(), "sm_120a", code, |_| 32.0 * 4.0 * 8.0).unwrap();
}

#[test]
fn turing_multiplies_int4() {
    let code = "mma.sync.aligned.m8n8k32.row.col.s32.s4.s4.s32 {%r1, %r2}, {0xffffffff}, {0x77777777}, {%t, 0};
        cvt.rn.f32.s32 %r1, %r1;";
    run(documented_json(), "sm_75", code, |lane| lane as f32 - 7.0 * 32.0).unwrap();
}

#[test]
fn blackwell_mixes_precisions_and_converts_to_four_bits() {
    run(documented_json(), "sm_100a", "fma.rn.f32.f16 %r1, 0x4000, 0x4200, 0.25;", |_| 6.25).unwrap();
    let code = "cvt.rn.f32.u32 %r2, %t; cvt.rn.satfinite.e2m1x2.f32 %r3, 0.0, %r2; cvt.rn.f16x2.e2m1x2 %r4, %r3;
        cvt.f32.f16 %r1, %r4;";
    run(documented_json(), "sm_120a", code, |lane| [0.0, 1.0, 2.0, 3.0, 4.0, 4.0, 6.0][lane.min(6)]).unwrap();
}
