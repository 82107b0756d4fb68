//! What a user is told about mistakes that only a build or a launch can find.

use crate::harness::Case;
use std::sync::Arc;
use warploom_compiler::{compile, warnings};
use warploom_runtime::{Device, Element, Stream, Tensor, TensorView};
use warploom_simulator::Simulator;

fn product(rows: u32, columns: u32, depth: u32) -> String {
    format!(
        "kernel product(a: f16[M, K], b: f16[N, K], out c: f16[M, N]) {{
    tune BM = {rows}, BN = {columns}, BK = {depth};
    grid m in tiles(M, BM), n in tiles(N, BN) {{
        let mut acc = zeros<f32>[BM, BN];
        for k in tiles(K, BK) {{ acc = dot(a[m, k], b[n, k].t(), acc); }}
        c[m, n] = acc as f16;
    }}
}}"
    )
}

#[test]
fn tiles_and_schedules() {
    let cases = [
        (product(128, 128, 256), "sm75", None),
        (product(512, 512, 64), "sm90", None),
        (product(256, 256, 16), "sm80", None),
        (product(128, 256, 64), "sm90", Some("(schedule: (depth: 8, warps: 8, cluster: Off, overlap: true))")),
        (product(64, 64, 64), "sm90", Some(r#"(tiles: {"BM": 128})"#)),
    ];
    let messages = cases.map(|(source, targets, variants)| {
        let case = Case { source: &source, kernel: "product", targets, variants, ..Case::default() };
        compile(&case.module(), &case.options()).map_or_else(|error| error.to_string(), |own| warnings(&own).concat())
    });
    insta::assert_snapshot!(messages.join("\n\n"));
}

#[test]
fn calls() {
    let case = Case { source: &product(64, 64, 64), kernel: "product", targets: "sm80", ..Case::default() };
    let device: Arc<dyn Device> = Arc::new(Simulator::new(case.options().targets[0]));
    let kernel = compile(&case.module(), &case.options()).unwrap().kernel("product", &device).unwrap();
    let tensors = [Element::F16, Element::F16, Element::F32]
        .map(|element| Tensor::uninitialized(&device, element, &[16, 16]).unwrap());
    let [a, c, wide] = tensors.each_ref().map(Tensor::view);
    let calls: [&[(&str, TensorView)]; 7] = [
        &[("a", a), ("b", a), ("c", a)],
        &[("a", a), ("b", a), ("c", c.index(0, 0).unwrap().broadcast(&[16, 16]).unwrap())],
        &[("a", a), ("b", a.slice(1, 0..8).unwrap()), ("c", c)],
        &[("a", a), ("b", a.index(0, 0).unwrap()), ("c", c)],
        &[("a", a), ("b", wide), ("c", c)],
        &[("a", a), ("b", a)],
        &[("a", a), ("b", a), ("out", c)],
    ];
    let messages = calls.map(|call| {
        let arguments = kernel.arguments(call.iter().map(|&(name, view)| (name, view.into())));
        arguments.and_then(|arguments| kernel.launch(&arguments, Stream::DEFAULT)).unwrap_err().to_string()
    });
    insta::assert_snapshot!(messages.join("\n"));
}
