//! What a user is told about likely mistakes.

use crate::support::errors;

/// A kernel whose header is `header` and whose grid holds `body`.
fn kernel(header: &str, body: &str) -> String {
    format!(
        "use std::softmax::Softmax;
kernel k<T: f16 | bf16>(a: T[M, K], b: T[N, K], bias: f32[N]?, out c: T[M, N]) {{
    tune BM = 64, BN = 32, BK = 16; {header}
    grid m in tiles(M, BM), n in tiles(N, BN) {{
        let (k, mut acc) = (span(0, BK), zeros<f32>[BM, BN]);
        {body}
    }}
}}"
    )
}

fn report(cases: impl IntoIterator<Item = String>) -> String {
    let messages: Vec<_> = cases.into_iter().map(|source| errors(&source)).collect();
    for message in messages.iter().filter(|message| !message.contains("rules out")) {
        assert!(message.contains("= help: "), "it gives no way out:\n{message}");
    }
    messages.join("\n\n")
}

#[test]
fn types_and_shapes() {
    let bodies = [
        "c[m, n] = acc;",
        "acc = dot(a[m, k], b[n, k], acc);",
        "acc = dot(acc, b[n, k]);",
        "acc = dot(a[m, k], b[n, k].t(), zeros<T>[BM, BN]);",
        "acc += a[m, 0];",
        "acc += n.index();",
        "let half = n.index() * 0.5;",
        "c[n, m] = acc as T;",
        "let whole = zeros<f32>[M, BN];",
        "let huge = zeros<f32>[4096, 4096];",
        "let flat = acc.reshape[BM];",
        "let total = sum(acc, 1);",
        "if acc > 0.0 { acc = 0.0; }",
        "let inside = n < N;",
        "acc += a[m, n] + (acc as f16);",
    ];
    let messages = report(bodies.map(|body| kernel("", body)));
    insta::assert_snapshot!(messages);
}

#[test]
fn tensors_and_variables() {
    let bodies = [
        "acc += bias[n];",
        "a[m, k] = 0.0;",
        "c[m, n] += 1.0;",
        "acc += c[m];",
        "let row = a[m, ..];",
        "acc[0, 0] = 1.0;",
        "let total = acc; total += 1.0;",
        "let add = |x| { acc += x; }; add(1.0);",
        "dot(a[m, k], b[n, k].t(), acc);",
        "let softmax = Softmax::new(BM); let (p, keep) = softmax.step(acc, 1.0);",
        "let mut softmax = Softmax::new(BN); let (p, keep) = softmax.step(acc, 1.0);",
        "let mut softmax = Softmax::new(BM); let (p, keep) = softmax.step(acc);",
    ];
    let messages = report(bodies.map(|body| kernel("", body)));
    insta::assert_snapshot!(messages);
}

#[test]
fn names_and_headers() {
    let messages = report([
        kernel("", "c[m, n] = accc as T;"),
        kernel("", "acc = gelu(acc);"),
        kernel("", "let first = m.strat;"),
        kernel("", "let turned = acc.t;"),
        kernel("where K % BK == 0;", ""),
        kernel("where BM < BN;", ""),
        kernel("require K % BK == 0; tune BX = 1 | 2; require N % BX == 0;", ""),
        "use std::activations::gelu;".into(),
        "use std::activation::{gelu, sillu};".into(),
        "kernel k(w: u4[N, K]) { grid i in 0..N {} }".into(),
        "kernel k(n: i32[1]) { grid i in 0..n[0] {} }".into(),
        "fn f(x) { f(x) }\nkernel k() { grid i in 0..1 { let y = f(i); } }".into(),
    ]);
    insta::assert_snapshot!(messages);
}

#[test]
fn several_are_reported_at_once_and_none_twice() {
    let messages = report([
        kernel("", "let x = a[m, :];\n        acc += 1.0\n        while true { }\n        let y = 0 < 1 < 2;"),
        kernel("", "let x = a[m, kk];\n        acc += x;\n        c[m, n] = halve(acc);") + "\nfn halve(x) { x >> 1 }",
    ]);
    insta::assert_snapshot!(messages);
}

#[test]
fn habits_from_other_languages() {
    let bodies = [
        "acc = a[m, k] @ b[n, k].t();",
        "acc = dot(a[m, k], b[n, k].T, acc);",
        "acc = where(acc > 0.0, acc, 0.0);",
        "acc = acc ** 2;",
        "let half = acc.to(f16);",
        "let wide = acc as float32;",
        "acc *= 2.;",
        "acc *= 0.5f;",
        "# a comment",
        "let rows = m.index()[.., None];",
        "for i in range(4) { acc += 1.0; }",
        "let inside = acc > 0.0 and acc < 1.0;",
        "total = acc;",
    ];
    let files = [
        kernel("tune BX = 64, 128;", ""),
        kernel("bucket HD = 64;", ""),
        "use std::math::*;".into(),
        "kernel k(y: out f32[N]) { grid i in 0..N {} }".into(),
        "kernel k(x: T[N]) { grid i in 0..N {} }".into(),
    ];
    let messages = report(bodies.map(|body| kernel("", body)).into_iter().chain(files));
    insta::assert_snapshot!(messages);
}
