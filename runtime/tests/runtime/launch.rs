use crate::{fixture::*, recorder::Recorder};
use std::time::Duration;
use warploom_runtime::{
    Element, HostTensor, Stream, Tensor, TensorView, Timer,
    device::{
        Parameter::{self, Bits32, Bits64},
        TensorMap,
    },
    manifest::{Argument, Variant},
};
use warploom_types::ParamId;

#[test]
fn parameters_follow_the_manifest_on_every_launch() {
    let arguments = vec![
        Argument::Address(X),
        Argument::Stride { tensor: X, axis: 0 },
        Argument::Size(N),
        Argument::Address(BIAS),
        Argument::Present(BIAS),
        Argument::Aligned(X),
        Argument::Aligned(Y),
        Argument::Scalar(ParamId(3)),
        Argument::Scalar(ParamId(4)),
    ];
    let device = Recorder::hopper();
    let kernel = device.kernel(&bundle(&[Variant { arguments, ..variant("any", 80, 64) }]));
    for (address, factor) in [(1 << 40, None), (1 << 41, Some(0.5f32)), (1 << 42, Some(3.0))] {
        let x = TensorView::from_raw(address, Element::F16, &[130, 128], &[-(1 << 24), 1]).unwrap();
        let arguments = [("factor", factor.into()), ("y", tensor(2, &[130, 128]).into()), ("x", x.into())];
        kernel.launch(&kernel.arguments(arguments).unwrap(), Stream::DEFAULT).unwrap();
        let factor = Bits32(factor.unwrap_or(1.0).to_bits());
        let expected = [
            Bits64(address),
            Bits64(0xffff_ffff_ff00_0000),
            Bits32(128),
            Bits64(0),
            Bits32(0),
            Bits32(0),
            Bits32(1),
            factor,
            Bits64(u64::MAX),
        ];
        assert_eq!(device.last_launch().parameters, expected);
    }
}

#[test]
fn tensor_maps_list_axes_innermost_first_and_are_zero_when_unaligned() {
    let arguments = vec![Argument::TensorMap { tensor: X, tile: vec![128, 64], swizzle_bytes: 128 }];
    let device = Recorder::hopper();
    let kernel = device.kernel(&bundle(&[Variant { arguments, ..variant("any", 90, 64) }]));
    let map = |address, rows, row_stride| {
        let x = TensorView::from_raw(address, Element::F16, &[rows, 40], &[row_stride, 1]).unwrap();
        kernel.launch(&call(x, tensor(2, &[rows, 40])), Stream::DEFAULT).unwrap();
        device.take_log().into_iter().find(|line| line.starts_with("map"))
    };
    assert_eq!(map(0x100, 77, 1536).unwrap(), "map 0x100 2 [40, 77] [3072] [64, 128] 128");
    assert_eq!(map(0x200, 77, 1536).unwrap(), "map 0x200 2 [40, 77] [3072] [64, 128] 128");
    assert_eq!(map(0x100, 1, 7).unwrap(), "map 0x100 2 [40, 1] [80] [64, 128] 128");
    assert_eq!(map(0x102, 77, 1536), None);
    assert_eq!(device.last_launch().parameters, [Parameter::TensorMap(TensorMap([0; 128]))]);
}

#[test]
fn a_call_that_only_moves_its_tensors_is_checked_and_encoded_again() {
    let arguments =
        vec![Argument::TensorMap { tensor: X, tile: vec![128, 64], swizzle_bytes: 128 }, Argument::Address(Y)];
    let device = Recorder::hopper();
    let kernel = device.kernel(&bundle(&[Variant { arguments, ..variant("any", 90, 64) }]));
    for (x, y) in [(1, 2), (1, 2), (3, 2), (2, 2), (2, 2), (2, 1), (1, 2)] {
        let call =
            kernel.arguments([("x", tensor(x, &[130, 128]).into()), ("y", tensor(y, &[130, 128]).into())]).unwrap();
        if x == y {
            assert_refused(kernel.launch(&call, Stream::DEFAULT), "share");
            continue;
        }
        kernel.launch(&call, Stream::DEFAULT).unwrap();
        assert_eq!(Some(&device.last_launch()), kernel.prepare(&call).unwrap().as_launch());
    }
}

#[test]
fn a_persistent_grid_asks_once_what_fits_and_each_launch_takes_its_stream() {
    let mut variant = variant("persistent", 90, 1);
    (variant.grid.persistent, variant.grid.cluster) = (true, 2);
    let device = Recorder::hopper();
    let kernel = device.kernel(&bundle(&[variant]));
    for (rows, stream) in [(1000, 5), (4, 6), (1000, 7)] {
        kernel.launch(&call_with_rows(rows), Stream(stream)).unwrap();
    }
    assert_eq!(device.take_log(), ["load persistent", "occupancy", "launch 8 on 5", "launch 4 on 6", "launch 8 on 7"]);
}

#[test]
fn an_empty_grid_is_no_launch_and_a_huge_one_is_refused() {
    let mut variant = Variant { aligned: vec![X], ..variant("any", 90, 1) };
    variant.grid.extents.push(N);
    let device = Recorder::hopper();
    let kernel = device.kernel(&bundle(&[variant]));
    kernel.launch(&call(tensor(0, &[0, 64]), tensor(0, &[0, 64])), Stream::DEFAULT).unwrap();
    assert_refused(kernel.launch(&call_with_rows(1 << 25), Stream::DEFAULT), "over 2147483647 instances");
    assert!(device.take_log().is_empty());
}

#[test]
fn owned_tensors_copy_on_the_given_stream_and_free_themselves() {
    let device = Recorder::hopper();
    let host = HostTensor::zeros(Element::F32, &[2, 3]);
    Tensor::upload(&(device.clone() as _), &host, Stream(3)).unwrap().download(Stream(4)).unwrap();
    assert_eq!(device.take_log(), ["allocate 24", "upload on 3", "download on 4", "free"]);
}

#[test]
fn the_timer_flushes_before_each_repeat_and_waits_only_at_the_end() {
    let device = Recorder::hopper();
    let kernel = device.kernel(&bundle(&[variant("any", 90, 64)]));
    let timer = Timer::new(&(device.clone() as _), Stream(2)).unwrap();
    let timing = timer.time(|stream| kernel.launch(&call_with_rows(1), stream)).unwrap();
    assert_eq!((timing.median, timing.repeats), (Duration::from_millis(10), 30));
    let repeats = ["fill 268435456 on 2", "event on 2", "launch 1 on 2", "event on 2"].repeat(30);
    let expected = [&["launch 1 on 2"; 6][..], &repeats, &["synchronize 2"]].concat();
    let log = device.take_log();
    assert_eq!(log[log.len() - expected.len()..], expected);
}
