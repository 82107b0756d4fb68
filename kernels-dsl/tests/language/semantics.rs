//! Expressions, control flow and functions.

use crate::support::*;
use warploom_dsl::{Argument, interpret_printing};
use warploom_types::Element::{F32, I32};

/// `x` is 1, 2, … 6.
#[track_caller]
fn check<T: Copy + Into<f64>, const N: usize>(body: &str, expected: [T; N]) {
    const ITEMS: &str = "
        const SCALE = 2 * HALF;
        const HALF = 5;
        record Tally { sum, steps, step }
        impl Tally {
            fn new(step) -> Tally { Tally { sum: 0.0, steps: 0, step } }
            fn add(mut self, value) { self.sum += value; self.steps += self.step; self.steps }
        }
        fn twice(f: fn, value) { f(f(value)) }
        fn halves<T>(tile: T[N]) -> (T[N / 2], T[..]) { (tile[0..N / 2], tile[N / 2..N]) }
        fn width<T>() { bits(T) }";
    assert_eq!(evaluate(ITEMS, body, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), expected.map(Into::into), "{body}");
}

#[test]
fn operators_bind_as_in_rust() {
    check("1 + 2 * 3 << 1 | 1", [15]);
    check("-x[1] as i32 * 3 % 4", [-2]);
    check("x > 2.0 && x != 4.0 || x == 1.0", [1, 0, 1, 0, 1, 1]);
    check("SCALE / 4 + 0x10 + 1_000", [1018]);
}

#[test]
fn integers_wrap_and_divide_toward_zero() {
    check("(x as i32 - 4) / 2", [-1, -1, 0, 0, 0, 1]);
    check("7 / (x as i32 - 1)", [0, 7, 3, 2, 1, 1]);
    check("x[0] as i32 + 2147483647", [i32::MIN]);
    check("x as u8 * 100", [100, 200, 44, 144, 244, 88]);
    check("-8 >> x[0] as i32 + 32", [-4]);
    check("(0 - x[0] as u32) >> 28", [15]);
    check("(x[0] as i64) << 40", [2f64.powi(40)]);
    check("ceil_div(x as i32, 4)", [1, 1, 1, 1, 2, 2]);
}

#[test]
fn casts_round_and_saturate() {
    check("(x * 100.0) as e4m3", [96, 192, 288, 384, 448, 448]);
    check("(x * -50.5) as i8", [-50, -101, -128, -128, -128, -128]);
    check("x as e8m0", [1, 2, 4, 4, 8, 8]);
    check("round(x * 0.5)", [0, 1, 2, 2, 2, 3]);
    check("x[0] as f16 + 2048.0", [2048]);
    check("x[0] as f16 + 2048.0 as f32", [2049]);
    check("bitcast<u4>(bitcast<u32>(x[0..1]))", [0, 0, 0, 0, 0, 8, 15, 3]);
    check("bitcast<u8>(x as u4)", [0x21, 0x43, 0x65]);
}

#[test]
fn branches_and_loops_keep_the_sign_of_a_zero() {
    check("1.0 / if x[0] > 1.0 { 0.0 } else { -0.0 }", [f64::NEG_INFINITY]);
    check("let mut zero = 0.0; for i in 0..x[1] as i32 { zero = -0.0; } 1.0 / zero", [f64::NEG_INFINITY]);
    check("let mut zero = 0.0; for i in 0..x[0] as i32 - 1 { zero = -0.0; } 1.0 / zero", [f64::INFINITY]);
}

#[test]
fn tiles_are_rearranged() {
    check("x.reshape[2, 3].t()", [1, 4, 2, 5, 3, 6]);
    check("arange(8).reshape[2, 2, 2].permute(2, 0, 1)", [0, 2, 4, 6, 1, 3, 5, 7]);
    check("x.reshape[2, 3][.., 1..3]", [2, 3, 5, 6]);
    check("x.reshape[2, 3][1, ..]", [4, 5, 6]);
    check("concat(x.reshape[2, 3], full<f32>[2, 1](9), axis = -1)", [1, 2, 3, 9, 4, 5, 6, 9]);
    check("x[0..2].column() * 10.0 + x[3..6]", [14, 15, 16, 24, 25, 26]);
    check("x[0..2].row().broadcast[2, 2]", [1, 2, 1, 2]);
}

#[test]
fn reductions_keep_their_axis() {
    check("let m = x.reshape[2, 3]; m - max(m, axis = 1)", [-2, -1, 0, -2, -1, 0]);
    check("sum(x.reshape[2, 3], axis = 0)", [5, 7, 9]);
    check("x.reshape[3, 2].min()", [1]);
    check("sum(x as u8 + 200)", [1221]);
    check("sum(x > 2.0)", [4]);
    check("any(x > 5.0) && !all(x > 1.0)", [1]);
    check("cumsum(x.reshape[2, 3], axis = 1)", [1, 3, 6, 4, 9, 15]);
    check("dot(x.reshape[2, 3] as u8, -x.reshape[3, 2] as i8)", [-22, -28, -49, -64]);
}

#[test]
fn loops_carry_what_they_change() {
    check("let mut n = 0; for i in 0..x[3] as i32 { for j in 0..i { n += 1; } } n", [6]);
    check("let mut n = 5; for i in x[3] as i32..2 { n = 0; } n", [5]);
    check("let (mut a, mut b) = (0, 1); for i in 0..10 { (a, b) = (b, a + b); } a", [55]);
    check("let (mut first, mut n) = (true, 0); for i in 0..4 { if !first { n += 1; } first = false; } n", [3]);
    check("let mut total = 0.0; for i in 0..3 { total += x; } total", [3, 6, 9, 12, 15, 18]);
    check("let mut n = 0; for s in tiles(3, 13, 4) { n += sum(select((s + 1).valid(), s.index(), 0)); } n", [75]);
    check("let mut n = 0; for i in 1..2 { n = 255 as u8 + i; } for i in 2..2 { n = 0; } n", [256]);
    check("let mut length = 1; for const i in 0..2 { length *= 2; } x[0..length]", [1, 2, 3, 4]);
}

#[test]
fn branches_join_values_and_variables() {
    check("let mut y = x; if x[0] > 0.0 { y *= 2.0; } else { y = 0.0; } y", [2, 4, 6, 8, 10, 12]);
    check(
        "let (a, b) = if x[0] > 1.0 { (1, x) } else if x[1] > 1.0 { (2, 0.5) } else { (3, x) }; b[5] + a as f32",
        [2.5],
    );
    check("if bits(f16) == 16 { 1 } else { undefined }", [1]);
}

#[test]
fn functions_take_functions_and_methods_change_records() {
    check("let mut k = 3.0; let times = |v| v * k; k = 0.0; twice(times, x[1])", [18]);
    check("let (low, high) = halves(x); high - low", [3, 3, 3]);
    check("width<e2m1>() + twice(abs, -1)", [5]);
    check("let mut t = Tally::new(2); for i in 0..5 { if i != 1 { t.add(x[2]); } } t.sum + t.steps as f32", [20]);
    check("let mut t = Tally::new(2); for i in 0..5 { t.add(1.0); } arange(t.step)", [0, 1]);
}

#[test]
fn the_host_works_out_grids_and_requirements() {
    let source = "kernel k(n: i32, wide: bool = true, out y: i32[N]) {
        require n >= 0 && !(n > N);
        let end = if wide { 2 * n } else { n };
        grid i in 1..min(2 * n, N - 1) { y[i] = end; }
    }";
    let arguments = |n| [scalar(I32, n), Argument::Nothing, unwritten(I32, &[5])];
    assert_eq!(run(source, &arguments(1.0))[2], [77.0, 2.0, 77.0, 77.0, 77.0]);
    assert_eq!(run(source, &arguments(0.0))[2], [77.0; 5]);
    let refusal = warploom_dsl::interpret(&compile(source, &arguments(1.0)), &mut arguments(6.0)).unwrap_err();
    assert!(refusal.to_string().contains("n >= 0 && !(n > N)"), "{refusal}");
}

#[test]
fn print_shows_each_instance() {
    let source = r#"kernel k(x: f32[N]) { grid i in tiles(N, 2) { print("tile", i.start, x[i].column()); } }"#;
    let (mut arguments, mut lines) = ([tensor(F32, &[3], &[1.5, 2.0, 3.0])], Vec::new());
    interpret_printing(&compile(source, &arguments), &mut arguments, &mut |line| lines.push(line.to_owned())).unwrap();
    assert_eq!(lines, ["[0] tile 0 [[1.5], [2.0]]", "[1] tile 2 [[3.0], [0.0]]"]);
}

#[test]
fn a_const_takes_a_tuple_apart() {
    assert_eq!(evaluate("", "const (A, B): (i32, i32) = (1, 3); x[A..B]", &[5.0, 6.0, 7.0, 8.0]), [6.0, 7.0]);
}
