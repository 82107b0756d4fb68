//! Windows, gathers, scatters, atomics, and conflicts between instances.

use crate::support::*;
use warploom_dsl::{Argument, InterpretError, interpret};
use warploom_types::Element::I32;

/// `x` holds 1 to 12, and `y` starts as zeros.
fn attempt(instances: usize, body: &str) -> Result<Vec<i32>, InterpretError> {
    let source =
        format!("kernel k(x: i32[3, 4], ids: i32[4], inout y: i32[2, 4]) {{ grid i in 0..{instances} {{ {body} }} }}");
    let x: Vec<i32> = (1..=12).collect();
    let mut arguments =
        [tensor(I32, &[3, 4], &x), tensor(I32, &[4], &[2, -1, 0, i32::MAX]), tensor(I32, &[2, 4], &[0; 8])];
    interpret(&compile(&source, &arguments), &mut arguments)?;
    Ok(values(&arguments[2]).iter().map(|&value| value as i32).collect())
}

fn result(body: &str) -> Vec<i32> {
    attempt(1, body).unwrap()
}

#[test]
fn outside_reads_give_zero_and_outside_writes_are_dropped() {
    assert_eq!(result("y[.., ..] = x[2..4, -1..3];"), [0, 9, 10, 11, 0, 0, 0, 0]);
    assert_eq!(result("y[1..4, span(2, 4)] = x[.., ..]; y[-1, 0] = 5;"), [0, 0, 0, 0, 0, 0, 1, 2]);
    assert_eq!(result("y[0, ..] = x[0, span(2147483646, 4)] + 1;"), [1, 1, 1, 1, 0, 0, 0, 0]);
}

#[test]
fn an_instance_sees_its_own_writes_through_any_view() {
    assert_eq!(result("let second = y[1]; second[..] = 3; y[1, 1..3] *= x[1][0];"), [0, 0, 0, 0, 3, 15, 15, 3]);
}

#[test]
fn gathered_axes_stand_where_the_indices_do() {
    assert_eq!(result("y[.., ..] = x[0..2, ids[..]];"), [3, 0, 1, 0, 7, 0, 5, 0]);
    assert_eq!(result("y[.., ..] = x[ids[0..2], ..];"), [9, 10, 11, 12, 0, 0, 0, 0]);
    assert_eq!(result("y[0, ..] = x[ids[..], arange(4)];"), [9, 0, 3, 0, 0, 0, 0, 0]);
}

#[test]
fn scatters_obey_their_masks() {
    assert_eq!(result("y[1, ids[..]] = x[0, ..];"), [0, 0, 0, 0, 3, 0, 1, 0]);
    assert_eq!(result("scatter(y[.., ..], 7, x[0..2, ..] % 3 == 0);"), [0, 0, 7, 0, 0, 7, 0, 0]);
}

#[test]
fn atomics_give_the_old_values() {
    let tickets = "let ticket = atomic_add(y[0, 0], 1); y[1, ticket] = 10 + ticket;";
    assert_eq!(attempt(3, tickets).unwrap(), [3, 0, 0, 0, 10, 11, 12, 0]);
    let columns = "atomic_max(y[0, ..], x[i, ..], arange(4) != i); atomic_xor(y[1, arange(4) / 2], x[i, ..]);";
    assert_eq!(attempt(3, columns).unwrap(), [9, 10, 7, 12, 0b0011, 0b1111, 0, 0]);
    assert_eq!(result("y[0, ..] = 5; y[1, ..] = atomic_exchange(y[0, ids[..]], 1);"), [1, 5, 1, 5, 5, 0, 5, 0]);
}

#[test]
fn results_that_depend_on_order_are_reported() {
    for (body, expected) in [
        ("y[0, span(i, 2)] = 1;", "instance [1] writes `y[0, 1]`, which instance [0] writes"),
        ("y[0, i + 1] = y[0, i];", "instance [1] reads `y[0, 1]`, which instance [0] writes"),
        ("y[0, i] = y[0, i + 1];", "instance [1] writes `y[0, 1]`, which instance [0] reads"),
        ("atomic_add(y[0, 0], 1); y[1, i] = y[0, 0];", "updates atomically `y[0, 0]`, which instance [0] reads"),
        ("y[i, arange(4) / 2] = x[0, ..];", "instance [0] writes different values to `y[0, 0]`"),
    ] {
        let conflict = attempt(2, body).unwrap_err().to_string();
        assert!(conflict.contains(expected), "{conflict}");
    }
    assert_eq!(attempt(2, "y[1, i] += y[0, 0] + 1;").unwrap(), [0, 0, 0, 0, 1, 1, 0, 0]);
}

#[test]
fn an_optional_tensor_is_usable_wherever_it_is_known_to_be_given() {
    let source = "kernel k(a: i32[1]?, b: i32[1]?, out y: i32[1]) {
        grid _ in 0..1 { y[0] = if given(a) && given(b) { a[0] + b[0] } else if !given(a) { -1 } else { a[0] }; }
    }";
    let (given, absent) = (tensor(I32, &[1], &[4]), Argument::Nothing);
    for (a, b, expected) in [(&given, &given, 8.0), (&given, &absent, 4.0), (&absent, &given, -1.0)] {
        assert_eq!(run(source, &[a.clone(), b.clone(), unwritten(I32, &[1])])[2], [expected]);
    }
}
