use super::*;

#[test]
fn the_fastest_wins_and_losers_stop_after_their_heat() {
    let bench = Bench::new();
    let report = bench.tune(&field(&["100", "200", "80", "85"]), 8).unwrap();
    assert_eq!((report.chosen().tiles["ROWS"], report.speedup(), report.tried), (66, 1.25, 5));
    assert_eq!(bench.gpu.launches_of("200"), 4);
    assert!(bench.gpu.launches_of("85") > 100);
    let expected = "scale T=f16 M=8,N=64,offset=-1
  untuned      100.0 µs  ROWS=64 (depth: 2)
  best          80.0 µs  ROWS=66 (depth: 2)
  1.25×, 5 tried";
    assert_eq!(report.to_string(), expected);
}

#[test]
fn the_untuned_choice_stays_unless_it_is_clearly_beaten() {
    let report = Bench::new().tune(&field(&["100", "99"]), 8).unwrap();
    assert_eq!((report.chosen().microseconds, report.best().microseconds), (100.0, 99.0));
}

#[test]
fn a_gpu_that_slows_down_does_not_favour_the_earlier_candidate() {
    let bench = Bench::new();
    bench.gpu.state().throttling = 0.02;
    let report = bench.tune(&field(&["100", "95"]), 8).unwrap();
    assert_eq!(report.chosen().tiles["ROWS"], 65);
    assert!((1.04..1.06).contains(&report.speedup()), "{report}");
}

#[test]
fn wrong_candidates_are_reported_and_never_timed() {
    let bench = Bench::new();
    let report = bench.tune(&field(&["100", "1 off", "2 lazy", "3 unloadable", "50 rounding"]), 8).unwrap();
    assert_eq!(report.chosen().microseconds, 50.0);
    let [off, lazy, unloadable] = &report.rejected[..] else { panic!("{report}") };
    assert!(off.variant.starts_with("ROWS=65") && off.reason.contains("where the baseline has"), "{report}");
    assert!(lazy.reason.starts_with("`y` has NaN"), "{report}");
    assert!(unloadable.reason.contains("too many registers"), "{report}");
    assert_eq!(["1 off", "2 lazy"].map(|module| bench.gpu.launches_of(module)), [1, 1]);
}

#[test]
fn a_tolerance_can_be_given() {
    let (bench, bundle) = (Bench::new(), field(&["100", "50 rounding"]));
    let mut tuner = bench.tuner();
    tuner.tolerance = Some(0.0);
    assert_eq!(tuner.tune(&bundle, &bench.call(&bundle, 8)).unwrap().rejected.len(), 1);
}

#[test]
fn nothing_is_stored_after_a_fault_or_when_the_baseline_is_in_doubt() {
    let bench = Bench::new();
    assert_refused(bench.tune(&field(&["100 off", "50"]), 8), "the untuned choice, ROWS=64 (depth: 2), fails against");
    assert_refused(bench.tune(&field(&["100", "50 faulting"]), 8), "with ROWS=65 (depth: 2), launch failed: illegal");
    assert!(!bench.file().exists());
}

#[test]
fn a_call_with_nothing_to_do_keeps_its_choice() {
    let bench = Bench::new();
    let report = bench.tune(&field(&["100", "50"]), 0).unwrap();
    assert_eq!((report.speedup(), bench.gpu.state().launches.len()), (1.0, 0));
}

#[test]
fn the_best_that_is_built_stands_in_for_a_winner_from_another_bundle() {
    let (bench, built) = (Bench::new(), field(&["100", "90"]));
    let wider = field(&["100", "90", "40"]);
    let report = bench.tuner().tune_with(&built, &bench.call(&built, 8), "wider", |race| race.enter(&wider)).unwrap();
    assert_eq!((report.chosen().microseconds, report.tried), (40.0, 4));
    assert_eq!(selected(&bench.kernel(&built), &call_with_rows(8)), "90");
    assert_eq!(selected(&bench.kernel(&wider), &call_with_rows(8)), "40");
}
