//! Operands that are decoded on their way to a dot.

use crate::harness::{Case, ptx};
use warploom_types::HostTensor;

const DECODED: &str = include_str!("kernels/decoded.tile");

#[test]
fn sixteen_bit_arithmetic_works_on_pairs_and_is_exact() {
    for (settings, instruction) in [("T=f16", "fma.rn.f16x2"), ("T=bf16", "fma.rn.bf16x2")] {
        let fill = |name: &str, element, shape: &[usize]| HostTensor::random(element, shape, name.as_bytes()[0].into());
        let bundle = Case { source: DECODED, kernel: "pairs", settings, fill, ..Case::default() }.check();
        assert!(ptx(&bundle, "sm80").contains(instruction) && !ptx(&bundle, "sm80").contains("cvt.rn"));
    }
}

#[test]
fn scales_stream_beside_weights_and_a_transposed_result_is_staged() {
    let case = Case { source: DECODED, kernel: "transposed", settings: "M=72 N=136 K=640", ..Case::default() };
    assert!(ptx(&case.check(), "sm90").contains("x4.trans.shared.b16 ["));
    let report = warploom_compiler::explain(&case.module(), &case.options(), &[]).unwrap();
    assert!(report.contains("for codes, scales, offsets, factors"), "{report}");
}
