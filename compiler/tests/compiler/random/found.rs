//! The smallest form of each failure that a random kernel has shown.

use crate::harness::Case;
use std::sync::Arc;
use warploom_runtime::Device;
use warploom_simulator::Simulator;
use warploom_types::HostTensor;

#[test]
fn integers_that_no_matrix_unit_takes_are_multiplied_in_32_bits() {
    let source = "kernel odd(a: i8[3, 5], b: u8[5, 7], out c: i32[3, 7]) {
        grid i in 0..1 { c[.., ..] = dot(a[.., ..], b[.., ..]); }
    }";
    Case { source, kernel: "odd", ..Case::default() }.check();
}

#[test]
fn an_fma_is_rounded_once_to_its_own_type() {
    let source = "kernel decode(codes: u8[8], scales: bf16[8], offsets: bf16[8], out y: bf16[3, 8]) {
        grid i in 0..1 {
            y[0, ..] = fma(codes[..] as u4 as f32, scales[..], offsets[..]) as bf16;
            y[1, ..] = fma(codes[..] as u4 as bf16, scales[..], offsets[..]);
            y[2, ..] = fma(3.0, scales[0], offsets[0]);
        }
    }";
    // The product lies halfway between two bf16, and the sum too little below that for f32 to tell.
    let fill = |name: &str, element, shape: &[usize]| {
        HostTensor::from_fn(element, shape, |_| match name {
            "codes" => 3.0,
            "scales" => 1.0078125,
            _ => -1e-20,
        })
    };
    let case = Case { source, kernel: "decode", targets: "sm75,sm80", fill, ..Case::default() };
    let device: Arc<dyn Device> = Arc::new(Simulator::new(case.options().targets[0]));
    let tensors = case.launch(&case.check(), &device).unwrap();
    assert_eq!(tensors[3].as_ref().unwrap().to_f64(), [[3.03125; 8], [3.015625; 8], [3.015625; 8]].concat());
}
