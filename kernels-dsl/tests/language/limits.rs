//! Input past a limit is refused by name, and damaged input never panics.

use crate::support::*;
use warploom_dsl::{Module, ir, limits};

fn in_grid(body: &str) -> String {
    format!("kernel k(x: f32[N], out y: f32[N]) {{ grid i in tiles(N, 8) {{ let mut v = x[i]; {body} y[i] = v; }} }}")
}

#[track_caller]
fn refused(source: &str, reason: &str) {
    let errors = errors(source);
    assert!(errors.contains(reason), "{errors}");
}

/// `g0` to `g{count}`, each of which has the body that `calling` makes from the name of the next.
fn chain(count: usize, calling: impl Fn(&str) -> String) -> String {
    let functions: String =
        (0..count).map(|at| format!("fn g{at}(v) {{ {} }}\n", calling(&format!("g{}", at + 1)))).collect();
    format!("{functions}fn g{count}(v) {{ v }}\n{}", in_grid("v = g0(v);"))
}

#[test]
fn source_size() {
    refused(&" ".repeat(limits::SOURCE_BYTES + 1), "over the limit");
    refused(&"@\n".repeat(1000), "and 980 more errors");
}

#[test]
fn nesting() {
    for opening in ["(", "-", "v + ", "{", "|a| ", "if true { v } else ", "if "] {
        refused(&in_grid(&format!("v = {}v;", opening.repeat(20_000))), "nested more than");
    }
    refused(&in_grid(&format!("v = v{};", ".t()".repeat(20_000))), "nested more than");
    refused(&in_grid(&format!("let {}", "(".repeat(20_000))), "nested more than");
    refused(&chain(30, |next| format!("{}{next}(v){}", "abs(".repeat(20), ")".repeat(20))), "levels of nesting");
    refused(&chain(30, |next| format!("{}{next}(v);{} v", "for i in 0..9 {".repeat(20), "}".repeat(20))), "levels of");
}

#[test]
fn inlining() {
    refused(&chain(40, |next| format!("{next}(v)")), "calls are nested more than");
    refused(&chain(30, |next| format!("{next}({next}(v))")), "steps to compile");
    refused("const A = B; const B = A; kernel k() { grid i in 0..A {} }", "in terms of itself");
}

#[test]
fn unrolling() {
    refused(&in_grid("for const j in 0..2000000000 {}"), "this kernel takes more than");
    refused(&in_grid("for const j in 0..2000000000 { v += v; }"), "operations");
    refused(&in_grid(&format!("{}v += 1.0;{}", "for j in 0..N {".repeat(40), "}".repeat(40))), "steps to compile");
    refused(&in_grid(&format!("let t = 1; {}", "let t = (t, t);".repeat(60))), "at most 1024 parts");
    refused(&in_grid(&"let t = 1;".repeat(5000)), "variables in one function");
}

#[test]
fn tiles_and_tensors() {
    refused(&in_grid("let t = arange(65536).column() + arange(65536);"), "more than 1048576 elements");
    refused(&in_grid("let t = x[span(0, 1 << 40)];"), "more than 1048576 elements");
    refused(&in_grid("let t = zeros<f32>[1, 1, 1, 1, 1, 1, 1, 1, 1];"), "at most 8 axes");
    refused("kernel k(x: f32[N, N, N, N, N, N, N, N, N]) { grid i in 0..N {} }", "1 to 8 axes");
    refused(
        &format!("kernel k(n: i32) {{ {} grid i in 0..n {{}} }}", "let n = n * n;".repeat(60)),
        "before the launch",
    );
}

#[test]
fn configurations() {
    let tuned = |count: usize, options: &str| {
        let tunes: String = (0..count).map(|at| format!("tune B{at} = {options};")).collect();
        format!("kernel k() {{ {tunes} grid i in 0..1 {{}} }}")
    };
    refused(&tuned(100, "1 | 2"), "more than 65536 configurations");
    refused(&tuned(100, "1"), "at most 32 types");
}

#[test]
fn many_errors_in_a_loop_are_still_errors() {
    refused(
        &in_grid(&format!("for j in 0..N {{ v += 1.0; {} }}", "missing;".repeat(limits::ERRORS + 1))),
        "not defined",
    );
}

#[test]
fn damaged_source_is_refused_or_gives_sound_ir() {
    let sources = [include_str!("../kernels/linear.tile"), include_str!("../kernels/sparse.tile")];
    let (mut accepted, mut refused) = (0, 0);
    for source in sources {
        let words: Vec<_> = source.split_inclusive(|c: char| !c.is_alphanumeric()).collect();
        for (at, shift) in (0..words.len()).flat_map(|at| [1, 7, 30].map(|shift| (at, shift))) {
            let mut damaged = words.clone();
            damaged[at] = words[(at + shift) % words.len()];
            let first = Module::parse("damaged.tile", &damaged.concat()).and_then(|module| {
                let configurations = module.kernels().iter().map(|info| (info, &info.specializations[0]));
                configurations
                    .map(|(info, own)| module.instantiate(info, own, &own.tilings[0]))
                    .collect::<Result<Vec<_>, _>>()
            });
            match first {
                Ok(kernels) => accepted += kernels.iter().map(|kernel| ir::verify(kernel).unwrap()).count(),
                Err(errors) => refused += errors.count().min(1),
            }
        }
    }
    assert!(accepted > 100 && refused > 100, "{accepted} and {refused}");
}
