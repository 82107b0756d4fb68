//! Generated launchers, on the simulator.

use crate::assert_mentions;
use std::{fmt::Debug, sync::Arc};
use warploom_runtime::typed::{Array, E8M0, ElementType, F8E4M3, F8E5M2, View, ViewMut, bf16, f16};
use warploom_runtime::{Device, Element, HostTensor, Stream, Tensor};
use warploom_simulator::Simulator;
use warploom_tests::kernels::{self, adjust, copy, fill, r#match, widen};

const STREAM: Stream = Stream::DEFAULT;

fn simulator() -> Arc<dyn Device> {
    Arc::new(Simulator::new(warploom_targets::by_name(kernels::bundle().unwrap().targets()[0]).unwrap()))
}

fn array<T: ElementType>(device: &Arc<dyn Device>, values: &[T]) -> Array<T> {
    Array::upload(device, values, &[values.len()], STREAM).unwrap()
}

/// What `launch` writes to a tensor of this length.
fn written<T: ElementType>(
    device: &Arc<dyn Device>,
    length: usize,
    launch: impl FnOnce(ViewMut<T>) -> Result<(), warploom_runtime::Error>,
) -> Vec<T> {
    let mut y = Array::zeros(device, &[length], STREAM).unwrap();
    launch(y.view_mut()).unwrap();
    y.download(STREAM).unwrap()
}

#[test]
fn types_select_the_specialisation() {
    let device = simulator();
    let launcher = widen::load(&device).unwrap();
    let (bytes, halves) = (array(&device, &[-128i8, 7]), array(&device, &[f16::from_f32(-1.5), f16::MAX]));
    assert_eq!(written(&device, 2, |y| launcher.launch(STREAM, widen::Arguments { x: bytes.view(), y })), [-128, 7]);
    assert_eq!(
        written(&device, 2, |y| launcher.launch(STREAM, widen::Arguments { x: halves.view(), y })),
        [-1.5, 65504.0]
    );
}

#[test]
fn a_scalar_can_be_generic() {
    let device = simulator();
    let launcher = fill::load(&device).unwrap();
    assert_eq!(
        written(&device, 2, |y| launcher.launch(STREAM, fill::Arguments { value: -1i64 << 40, y })),
        [-1 << 40; 2]
    );
    assert_eq!(written(&device, 2, |y| launcher.launch(STREAM, fill::Arguments { value: 0.25f32, y })), [0.25; 2]);
}

#[test]
fn every_other_element_type_has_a_rust_type() {
    fn check<T: ElementType + PartialEq + Debug>(values: [T; 2])
    where
        (T,): copy::Built,
    {
        let device = simulator();
        let (launcher, x) = (copy::load(&device).unwrap(), array(&device, &values));
        assert_eq!(written(&device, 2, |y| launcher.launch(STREAM, copy::Arguments { x: x.view(), y })), values);
    }
    check([-3.0, 1e30].map(bf16::from_f32));
    check([-3.0, 448.0].map(F8E4M3::from_f32));
    check([-3.0, 57344.0].map(F8E5M2::from_f32));
    check([1, 200].map(E8M0));
    check([1, u32::MAX]);
}

#[test]
fn optional_and_static_arguments_reach_the_kernel() {
    let device = simulator();
    let (launcher, mask) = (adjust::load(&device).unwrap(), array(&device, &[true, false]));
    let mut x = array(&device, &[1.0f32, 2.0]);
    let defaults = adjust::Arguments::<u8> { x: x.view_mut(), keep: None, offset: None, negate: None, times: 1 };
    launcher.launch(STREAM, defaults).unwrap();
    assert_eq!(x.download(STREAM).unwrap(), [1.5, 2.5]);
    let given =
        adjust::Arguments { x: x.view_mut(), keep: Some(mask.view()), offset: Some(4.0), negate: Some(true), times: 2 };
    launcher.launch(STREAM, given).unwrap();
    assert_eq!(x.download(STREAM).unwrap(), [-7.0, 0.0]);
}

#[test]
fn keywords_and_accents_can_be_names() {
    let device = simulator();
    let [a, b, c, d] = [100, 20, 3, 1].map(|value| array(&device, &[value]));
    let sum = written(&device, 1, |café| {
        let arguments = r#match::Arguments { r#type: a.view(), self_: b.view(), r#gen: c.view(), x_: d.view(), café };
        r#match::load(&device)?.launch(STREAM, arguments)
    });
    assert_eq!(sum, [159]);
}

#[test]
#[allow(unsafe_code)]
fn a_raw_pointer_with_strides_is_a_view() {
    let device = simulator();
    let memory =
        Tensor::upload(&device, &HostTensor::from_fn(Element::U32, &[7], |index| index as f64), STREAM).unwrap();
    // SAFETY: elements 6, 4 and 2 of `memory`, which outlives the launch.
    let x = unsafe { View::<u32>::from_raw(memory.view().address() + 6 * 4, &[3], &[-2]) }.unwrap();
    assert_eq!(written(&device, 3, |y| copy::load(&device)?.launch(STREAM, copy::Arguments { x, y })), [6, 4, 2]);
}

#[test]
fn a_wrong_shape_or_device_is_refused_and_nothing_is_written() {
    let (device, other) = (simulator(), simulator());
    let (launcher, mut y) = (copy::load(&device).unwrap(), array(&device, &[9u32, 9]));
    for (x, expected) in
        [(array(&device, &[1, 2, 3]), "`y`"), (array(&other, &[1, 2]), "`x` belongs to another device")]
    {
        let error = launcher.launch(STREAM, copy::Arguments { x: x.view(), y: y.view_mut() }).unwrap_err();
        assert_mentions(&error.to_string(), &["cannot launch `copy`", expected]);
    }
    assert_eq!(y.download(STREAM).unwrap(), [9, 9]);
    assert!(Array::upload(&device, &[1u32, 2, 3], &[2, 2], STREAM).is_err());
}
