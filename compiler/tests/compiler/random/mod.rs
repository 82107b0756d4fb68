//! Random kernels, schedules, sizes and strides: the simulator, and a GPU if there is one, against the interpreter.
//!
//! A case is a number. `many` runs the range in `WARPLOOM_CASES`, spread over `WARPLOOM_TARGETS`, and prints each
//! failure after shrinking it.

mod control;
mod found;
mod launch;
mod memory;
mod operations;
mod products;
mod writer;

use launch::{Outcome, run};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use warploom_runtime::{Cuda, Device};
use warploom_targets::Target;
use writer::Writer;

/// Each number seeds the choices of one part, so that leaving a step out keeps the others much as they were.
#[derive(Debug)]
struct Recipe {
    frame: u64,
    steps: Vec<u64>,
    /// A schedule's settings.
    pins: Vec<String>,
}

fn pins() -> impl Strategy<Value = Vec<String>> {
    let setting = |name: &'static str, likelihood: f64, values: &'static [&'static str]| {
        let pin = prop::sample::select(values).prop_map(move |value| format!("{name}: {value}"));
        prop::option::weighted(likelihood, pin)
    };
    let flag = |name, likelihood| setting(name, likelihood, &["false", "true"]);
    let settings = vec![
        flag("persistent", 0.6),
        flag("longest_first", 0.4),
        flag("lazy_rescale", 0.4),
        setting("group", 0.4, &["1", "2", "3", "8"]),
        setting("warps", 0.8, &["4", "4", "4", "8", "8", "12"]),
        setting("depth", 0.8, &["1", "2", "2", "2", "3", "5"]),
        setting("overlap", 0.7, &["false", "true", "true"]),
        flag("turns", 0.3),
        setting("outer_depth", 0.2, &["1", "2"]),
        setting("cluster", 0.4, &["Along(0)", "Along(1)"]),
        setting("blocks_per_sm", 0.2, &["1", "2", "3"]),
    ];
    settings.prop_map(|pins| pins.into_iter().flatten().collect())
}

fn recipes() -> impl Strategy<Value = Recipe> {
    let seed = || any::<u64>().no_shrink();
    (seed(), prop::collection::vec(seed(), 1..9), pins()).prop_map(|(frame, steps, pins)| Recipe { frame, steps, pins })
}

/// Gives what became of the case, or the smallest failure that shrinking finds.
fn try_case(number: u64, target: &'static Target, gpu: Option<&Arc<dyn Device>>) -> Result<Vec<Outcome>, String> {
    let config = Config {
        cases: 1,
        rng_seed: RngSeed::Fixed(number),
        failure_persistence: None,
        max_shrink_iters: 40,
        ..Config::default()
    };
    let outcome = Cell::default();
    let test = |Recipe { frame, steps, pins }| {
        outcome.set(run(&Writer::kernel(frame, &steps), &pins, target, gpu).map_err(TestCaseError::fail)?);
        Ok(())
    };
    match TestRunner::new(config).run(&recipes(), test) {
        Ok(()) => Ok(outcome.take()),
        Err(TestError::Fail(reason, Recipe { frame, steps, pins })) => Err(format!(
            "case {number} on {}: {reason}\nasked for {pins:?}\n{}",
            target.name,
            Writer::kernel(frame, &steps)
        )),
        Err(aborted) => Err(aborted.to_string()),
    }
}

fn try_cases(numbers: Range<u64>, targets: &[&'static Target]) {
    let gpu = Cuda::open(0).ok().map(|gpu| Arc::new(gpu) as Arc<dyn Device>);
    let (mut outcomes, mut failures) = (BTreeMap::<Outcome, u64>::new(), 0);
    for number in numbers.clone() {
        match try_case(number, targets[number as usize % targets.len()], gpu.as_ref()) {
            Ok(found) => found.into_iter().for_each(|outcome| *outcomes.entry(outcome).or_default() += 1),
            Err(failure) => {
                println!("FAILED {failure}");
                failures += 1;
            }
        }
        if (number + 1).is_multiple_of(10) || number + 1 == numbers.end {
            println!("cases {}..{}: {failures} failed, {outcomes:?}", numbers.start, number + 1);
        }
    }
    assert_eq!(failures, 0);
    let unfit = outcomes.get(&Outcome::NothingFits).copied().unwrap_or(0);
    assert!(20 * unfit <= numbers.end - numbers.start, "{unfit} kernels fit no schedule");
}

#[test]
fn a_few_on_every_target() {
    let targets: Vec<_> = warploom_targets::all().iter().collect();
    try_cases(0..20 * targets.len() as u64, &targets);
}

#[test]
#[ignore = "takes many minutes"]
fn many() {
    let range = std::env::var("WARPLOOM_CASES").unwrap_or("0..20000".into());
    let (start, end) = range.split_once("..").expect("WARPLOOM_CASES is such as 0..100");
    try_cases(start.parse().unwrap()..end.parse().unwrap(), &warploom_compiler::default_targets().unwrap());
}
