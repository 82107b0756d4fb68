//! Schedules are honoured or refused, and builds repeat.

use crate::harness::Case;
use warploom_compiler::{Options, Schedules, Stage, compile, explain};

fn gemm(variants: Option<&str>) -> Case<'_> {
    Case {
        source: include_str!("kernels/dots.tile"),
        kernel: "two_loops",
        targets: "sm90",
        variants,
        ..Case::default()
    }
}

fn refusal(case: Case) -> String {
    compile(&case.module(), &case.options()).expect_err("it is refused").to_string()
}

#[test]
fn equal_input_gives_equal_bytes() {
    let build = || compile(&gemm(None).module(), &gemm(None).options()).unwrap().to_bytes().unwrap();
    assert!(build() == build());
}

#[test]
fn pinned_settings_are_honoured() {
    let case = gemm(Some("(schedule: (depth: 7, group: 3, cluster: Along(1)))"));
    let bundle = compile(&case.module(), &case.options()).unwrap();
    let variant = &bundle.manifest().kernels[0].specializations[0].variants[0];
    assert!(variant.schedule.contains("depth: 7") && variant.schedule.contains("group: 3"), "{}", variant.schedule);
    assert_eq!(variant.grid.cluster, 2);
}

#[test]
fn illegal_settings_are_refused_with_their_reason() {
    for (variant, reason) in [
        ("(schedule: (depth: 8, blocks_per_sm: 2))", "bytes of shared memory"),
        ("(schedule: (warps: 12, streaming: true))", "does not divide among 3 warpgroups"),
        ("(schedule: (warps: 5))", "warps must be one of"),
        ("(schedule: (depth: 0))", "depth must be from 1 to 8"),
        ("(schedule: (depth: 1, overlap: true))", "needs a depth of 2"),
        ("(schedule: (cluster: Along(2)))", "share no load"),
        ("(schedule: (warps: 4, turns: true))", "turns need two warpgroups"),
        ("(schedule: (warps: 8, blocks_per_sm: 5))", "registers a thread"),
        (r#"(tiles: {"BM": 7})"#, "`tune` does not offer"),
    ] {
        let message = refusal(gemm(Some(variant)));
        assert!(message.contains(reason) && message.contains("test.tile:"), "{variant}: {message}");
    }
}

#[test]
fn a_schedule_file_that_cannot_apply_is_refused() {
    let case = gemm(None);
    for (rule, reason) in [
        (r#"(kernel: "two_lops", variants: [()])"#, "no kernel `two_lops`"),
        (r#"(kernel: "two_loops", targets: ["sm91"], variants: [()])"#, "unknown target `sm91`"),
        (r#"(kernel: "two_loops", when: {"T": ["f16"]}, variants: [()])"#, "no specialisation"),
        (r#"(kernel: "two_loops", variants: [(schedule: (dept: 2))])"#, "dept"),
    ] {
        let built = Schedules::parse("rules.ron", &format!("\u{feff}[ // A lone return ends this.\r\t{rule}\r\n]"))
            .and_then(|schedules| compile(&case.module(), &Options { schedules, ..case.options() }));
        let message = built.expect_err("it is refused").to_string();
        assert!(message.starts_with("rules.ron") && message.contains(reason), "{message}");
    }
}

#[test]
fn explain_shows_conversions_with_their_lines_and_every_stage() {
    let case = Case { kernel: "chained", ..gemm(None) };
    let line = 1 + case.source.lines().position(|line| line.contains("let first = (dot")).unwrap();
    let report =
        explain(&case.module(), &case.options(), &[Stage::Tile, Stage::Plan, Stage::Machine, Stage::Llvm, Stage::Ptx])
            .unwrap();
    for part in [
        &format!("test.tile:{line}: layout conversion by shuffles"),
        "refused: ",
        "shared memory: ",
        "producer:",
        "ptx_kernel",
        ".entry",
    ] {
        assert!(report.contains(part), "{part} is missing");
    }
}

#[test]
fn explain_shows_the_ptx_that_a_build_with_its_options_has() {
    let case = gemm(None);
    let (module, options) = (case.module(), Options { all_aligned: true, ..case.options() });
    let bundle = compile(&module, &options).unwrap();
    let ptx = bundle.ptx(&bundle.manifest().kernels[0].specializations[0].variants[0].module).unwrap();
    assert!(explain(&module, &options, &[Stage::Ptx]).unwrap().contains(&*ptx));
}

#[test]
fn the_manual_s_schedule_file_builds() {
    let manual = include_str!("../../../docs/schedules.md");
    let text = manual.split("```ron").nth(1).unwrap().split("```").next().unwrap();
    let case = Case {
        source: include_str!("../../../examples/kernels/linear_gelu.tile"),
        kernel: "linear_gelu",
        settings: "T=bf16",
        ..gemm(None)
    };
    let options = Options { schedules: Schedules::parse("manual", text).unwrap(), ..case.options() };
    let bundle = compile(&case.module(), &options).unwrap();
    assert!(bundle.manifest().kernels[0].specializations[0].variants[0].schedule.contains("group: 16"));
}
