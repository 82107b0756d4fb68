//! Gathered rows, boxes, bounds from tiles and loads behind branches all stream, and keep their meaning.

use crate::harness::Case;
use warploom_compiler::explain;

/// One for each way of copying, and each matrix unit.
const TARGETS: &str = "sm75,sm80,sm90,sm100,sm120";

fn case<'a>(kernel: &'a str, settings: &'a str) -> Case<'a> {
    let variants = Some("(schedule: (streaming: true))");
    Case {
        source: include_str!("kernels/streams.tile"),
        kernel,
        settings,
        targets: TARGETS,
        variants,
        ..Case::default()
    }
}

#[track_caller]
fn check(case: Case, streamed: &[&str]) {
    let bundle = case.check();
    let built = &bundle.manifest().kernels[0].specializations[0];
    for variant in built.variants.iter().filter(|variant| variant.schedule.contains("streaming: true")) {
        let names: Vec<_> = variant.aligned.iter().map(|&tensor| &built.signature.param(tensor).name).collect();
        assert_eq!(names, streamed, "on {}", variant.target.name);
    }
}

#[test]
fn gathered_rows_stream() {
    check(case("gathered", "M=15 R=130 N=40 K=392"), &["a", "b"]);
    check(case("paged", "M=70 P=3 L=13"), &["a", "cache"]);
    check(case("chased", "M=5"), &["a", "b"]);
}

#[test]
fn threads_copy_under_products_that_are_in_flight() {
    let variants = Some("(schedule: (overlap: true, depth: 3)), (schedule: (overlap: true, depth: 4))");
    for settings in ["M=15 R=9 N=8 K=64", "M=15 R=9 N=8 K=520"] {
        check(Case { targets: "sm90,sm100", variants, ..case("gathered", settings) }, &["a", "b"]);
    }
}

#[test]
fn a_loop_whose_bound_comes_from_a_tile_streams() {
    check(case("bounded", "M=129 N=40 K=328"), &["a", "b"]);
}

#[test]
fn a_box_that_is_merged_into_rows_streams() {
    check(case("boxed", "Y=35 X=6"), &["a", "b"]);
}

#[test]
fn loads_stream_through_branches() {
    check(case("joined", "M=130 N=40 K=328"), &["a", "first", "rest"]);
    check(case("changed", "M=70 N=40 K=200"), &["a", "b", "other"]);
}

#[test]
fn explain_says_why_a_load_does_not_stream() {
    let explained = |kernel| {
        let case = Case { targets: "sm90", ..case(kernel, "") };
        explain(&case.module(), &case.options(), &[]).unwrap()
    };
    let reason = "`a` does not stream: its rows are not known to start on a multiple of 16 bytes";
    assert!(explained("shifted").contains(reason), "{}", explained("shifted"));
    let joined = explained("joined");
    assert!(
        joined.contains("for a, first, rest") && joined.contains("overlap: true") && !joined.contains("not stream")
    );
}
