//! Runs the examples of the manual.

use crate::{example, workspace::Workspace};
use std::sync::Arc;
use warploom_simulator::Simulator;

#[test]
#[cfg(target_os = "linux")]
fn the_commands_work() {
    let commands = include_str!("../../../docs/cli.md").lines().filter_map(|line| line.strip_prefix("warploom "));
    let (benchmarks, others): (Vec<_>, Vec<_>) = commands.partition(|command| command.starts_with("bench"));
    assert!(!benchmarks.is_empty() && !others.is_empty());
    let workspace = Workspace::new();
    others.into_iter().for_each(|command| _ = workspace.succeeds(command));
    let workspace = workspace.with_mock_gpu();
    benchmarks.into_iter().for_each(|command| _ = workspace.succeeds(command));
}

#[test]
fn the_rust_example_works() {
    assert!(include_str!("../../../docs/runtime.md").contains(include_str!("example.rs")));
    let workspace = Workspace::new();
    workspace.succeeds("build examples/kernels/linear_gelu.tile --target sm90 --set T=f16 -o bundle");
    let device = Arc::new(Simulator::new(warploom_targets::by_name("sm90").unwrap())) as _;
    // Every sum is 64 · 0.5 · 0.25, and so far out GELU changes nothing.
    assert_eq!(example::linear_gelu(&device, &workspace.path("bundle")).unwrap().to_f64(), [8.0; 40 * 72]);
}

#[test]
fn the_readme_shows_the_example_that_make_run_runs() {
    assert!(include_str!("../../../README.md").contains(include_str!("../../../examples/kernels/linear_gelu.tile")));
}
