//! The examples of docs/language.md.

use crate::support::*;
use warploom_dsl::{Module, ir};
use warploom_types::Element::{F32, I32};

const MANUAL: &str = include_str!("../../../docs/language.md");

fn examples() -> impl Iterator<Item = &'static str> {
    MANUAL.split("```tile\n").skip(1).map(|rest| rest.split("```").next().unwrap())
}

fn example(kernel: &str) -> &'static str {
    examples().find(|source| source.contains(&format!("kernel {kernel}"))).unwrap()
}

#[test]
fn every_example_gives_sound_ir() {
    for source in examples() {
        let module = Module::parse("language.md", source).unwrap();
        assert!(!module.kernels().is_empty(), "only what a kernel uses is checked:\n{source}");
        for info in module.kernels() {
            for (specialization, tiling) in info.configurations() {
                ir::verify(&module.instantiate(info, specialization, tiling).unwrap()).unwrap();
            }
        }
    }
}

#[test]
fn the_message_shown_is_the_real_one() {
    let message = errors(&example("linear_gelu").replace(" as T", "")).replace("test.tile", "linear.tile");
    assert!(MANUAL.contains(&message), "{message}");
}

#[test]
fn hadamard_multiplies_by_the_sylvester_matrix() {
    let arguments = [random(F32, &[3, 64], 1), unwritten(F32, &[3, 64])];
    let results = run(example("rotate"), &arguments);
    let sign = |a: usize, b: usize| if (a & b).count_ones().is_multiple_of(2) { 0.125 } else { -0.125 };
    let element = |at: usize| (0..64).map(|from| sign(at % 64, from) * results[0][at / 64 * 64 + from]).sum();
    assert_close(&results[1], &(0..192).map(element).collect::<Vec<f64>>(), 1e-6, 0.0);
}

#[test]
fn records_keep_moments() {
    let arguments = [tensor(F32, &[1, 300], &[[1, 5]; 150].concat()), unwritten(F32, &[1])];
    assert_close(&run(example("variance"), &arguments)[1], &[4.0], 1e-6, 0.0);
}

#[test]
fn tokens_are_grouped_by_expert() {
    let arguments = [tensor(I32, &[5], &[1, 0, 1, 9, 1]), tensor(I32, &[2], &[0, 0]), unwritten(I32, &[2, 3])];
    let results = run(example("group"), &arguments);
    assert_eq!(results[1..], [vec![1.0, 3.0], vec![1.0, 77.0, 77.0, 0.0, 2.0, 4.0]]);
}
