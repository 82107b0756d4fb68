use super::*;
use std::{fs, ops::ControlFlow, thread};
use warploom_runtime::tuning::Results;

fn rows_in_file(bench: &Bench) -> Vec<i64> {
    Results::read(bench.file()).unwrap().unwrap().entries.iter().map(|entry| entry.key.sizes["M"]).collect()
}

#[test]
fn an_interrupted_run_resumes() {
    let (bench, bundle) = (Bench::new(), field(&["100", "50"]));
    bench.tune(&bundle, 1).unwrap();
    let mut tuner = bench.tuner();
    tuner.on_progress =
        Box::new(|step| if step.stage == "timing" { ControlFlow::Break(()) } else { ControlFlow::Continue(()) });
    assert_refused(tuner.tune(&bundle, &bench.call(&bundle, 2)), "interrupted");
    assert_eq!(rows_in_file(&bench), [1]);

    bench.gpu.state().launches.clear();
    let stored = bench.tune(&bundle, 1).unwrap();
    assert_eq!((stored.tried, stored.speedup(), bench.gpu.state().launches.len()), (0, 2.0, 0));
    assert_eq!(bench.tune(&bundle, 2).unwrap().tried, 3);
    assert_eq!(rows_in_file(&bench), [1, 2]);
}

#[test]
fn other_code_or_a_request_measures_again() {
    let (bench, bundle) = (Bench::new(), field(&["100", "25"]));
    bench.tune(&field(&["100", "50"]), 1).unwrap();
    assert_eq!(bench.tune(&bundle, 1).unwrap().speedup(), 4.0);
    let mut tuner = bench.tuner();
    tuner.again = true;
    assert_eq!(tuner.tune(&bundle, &bench.call(&bundle, 1)).unwrap().tried, 3);
    assert_eq!(rows_in_file(&bench), [1]);
}

#[test]
fn tuners_that_share_a_file_lose_nothing() {
    let (shared, bundle) = (Bench::new(), field(&["10000", "5001"]));
    let tune = |first: usize| {
        let own = Bench::new();
        let mut tuner = own.tuner();
        tuner.file = Some(shared.file());
        (first..=24).step_by(4).for_each(|rows| drop(tuner.tune(&bundle, &own.call(&bundle, rows)).unwrap()));
    };
    thread::scope(|scope| (1..=4).for_each(|first| drop(scope.spawn(move || tune(first)))));
    assert_eq!(rows_in_file(&shared), Vec::from_iter(1..=24));
}

#[test]
fn a_file_that_cannot_be_used_is_reported_and_left_alone() {
    let (source, bundle) = (Bench::new(), field(&["100", "50"]));
    source.tune(&bundle, 8).unwrap();
    let good = fs::read_to_string(source.file()).unwrap();
    for (text, expected) in [
        (good[..good.rfind("raced").unwrap()].to_owned(), "results.ron: these tuning results are damaged"),
        (String::new(), "damaged"),
        (good.replace("format_version: 1", "format_version: 2"), "format version 2, but this Warploom reads version 1"),
        (good.replace("sm_count: 10", "sm_count: 99"), "(sm90, 99 SMs), not Scripted Ω (sm90, 10 SMs)"),
    ] {
        let bench = Bench::new();
        fs::create_dir(bench.file().parent().unwrap()).unwrap();
        fs::write(bench.file(), &text).unwrap();
        assert_refused(bench.tune(&bundle, 8), expected);
        assert!(bench.gpu.state().launches.is_empty());
        assert_eq!(selected(&bench.kernel(&bundle), &call_with_rows(8)), "100");
        assert_eq!(fs::read_to_string(bench.file()).unwrap(), text);
    }
    let saved_on_windows = format!("\u{feff}{}", good.replace('\n', "\r\n").replace("    ", "\t"));
    assert_eq!(Results::parse("a", &saved_on_windows).unwrap(), Results::parse("b", &good).unwrap());
    let with_lone_returns = format!("// Mine.\n{good}").replace('\n', "\r");
    assert_eq!(Results::parse("a", &with_lone_returns).unwrap(), Results::parse("b", &good).unwrap());
}
