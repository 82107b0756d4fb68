//! `rarely`, which must change nothing but speed.

use crate::harness::{Case, small_integers};
use warploom_types::{Element, HostTensor, Literal};

/// Few enough large values that most warps hold none.
fn few_large(name: &str, element: Element, shape: &[usize]) -> HostTensor {
    let mut tensor = small_integers(name, element, shape);
    (1500..tensor.len()).step_by(5003).for_each(|at| tensor.set(at, Literal(5000)));
    tensor
}

#[test]
fn selects_give_the_same_whichever_warps_take_the_branch() {
    for (kernel, settings, hints) in [("across_warps", "R=9", 1), ("within_warps", "R=500", 2)] {
        let source = include_str!("kernels/rare.tile");
        let bundle = Case { source, kernel, settings, targets: "sm80", fill: few_large, ..Case::default() }.check();
        for module in bundle.module_names() {
            // Once in the body for aligned calls, and once in the other.
            assert_eq!(bundle.ptx(module).unwrap().matches("vote.sync.any").count(), 2 * hints, "{kernel}");
        }
    }
}

#[test]
fn neither_the_producer_nor_a_turn_waits_for_a_vote() {
    let variants = Some("(schedule: (warps: 8, streaming: true, overlap: false, turns: true))");
    for (kernel, settings) in [("scalar", "M=128 N=64 K=256 again=2"), ("barrier_before", "S=256")] {
        Case {
            source: include_str!("kernels/rare.tile"),
            kernel,
            settings,
            targets: "sm90",
            variants,
            ..Case::default()
        }
        .check();
    }
}
