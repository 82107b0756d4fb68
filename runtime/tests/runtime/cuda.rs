//! The CUDA device against a mock driver. A process loads its driver once, so each scenario gets a process of its own.
#![cfg(target_os = "linux")]

use crate::{fixture::*, mock};
use cudarc::driver::{CudaContext, CudaSlice};
use std::{env, process::Command, sync::Arc, thread};
use warploom_runtime::{
    Bundle, Cuda, Device, DeviceError, Error, Kernel, Stream,
    manifest::{Argument, Variant},
    typed::{AnyStream, Argument as _, Array, Call, View, ViewMut, f16},
};

const VERSION_VARIABLE: &str = "MOCK_CUDA_VERSION";

/// Runs the named test again under the mock, where it runs `scenario`. In the first process, gives the mock's log.
fn under_mock(test: &str, version: u32, scenario: impl FnOnce()) -> Option<Vec<String>> {
    if let Ok(running) = env::var(VERSION_VARIABLE) {
        if running == version.to_string() {
            scenario();
        }
        return None;
    }
    let folder = mock::build();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", &format!("cuda::{test}"), "--nocapture", "--quiet"])
        .env(VERSION_VARIABLE, version.to_string())
        .env("MOCK_CUDA_LOG", "1")
        .env("LD_LIBRARY_PATH", folder.path())
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(printed.contains("1 passed"), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    Some(printed.lines().filter_map(|line| Some(line.split_once("driver: ")?.1.to_owned())).collect())
}

#[test]
fn a_missing_driver_or_gpu_is_an_error_value() {
    assert!(matches!(Cuda::open(usize::MAX), Err(DeviceError::Unavailable(_))));
}

#[test]
fn an_old_driver_is_refused() {
    under_mock("an_old_driver_is_refused", 11_080, || {
        assert_refused(Cuda::open(0), "for CUDA 11.8; update it to 12.0")
    });
}

#[test]
fn the_driver_version_gives_the_ptx_version() {
    for (cuda, ptx) in [(12_060, 85), (12_080, 87), (13_000, 90)] {
        under_mock("the_driver_version_gives_the_ptx_version", cuda, || {
            assert_eq!(Cuda::open(0).unwrap().description().ptx_version, ptx)
        });
    }
}

#[test]
fn a_failed_load_carries_the_log() {
    under_mock("a_failed_load_carries_the_log", 12_000, || {
        assert_refused(Cuda::open(0).unwrap().load("nonsense", "main"), "(CUDA error 218)\nline 1: syntax error");
    });
}

#[test]
fn nothing_is_released_after_a_wait_that_failed() {
    let log = under_mock("nothing_is_released_after_a_wait_that_failed", 12_000, || {
        let device = Cuda::open(0).unwrap();
        let [first, second] = [1, 2].map(|bytes| device.allocate(bytes).unwrap());
        device.load("text", "main").unwrap();
        device.free(first).unwrap();
        device.fill(0, 0, 1, Stream::DEFAULT).unwrap();
        assert_refused(device.free(second), "(CUDA error 700); an earlier kernel of this process failed");
    });
    log.inspect(|log| assert_eq!(log[2..], ["synchronize", "free", "release 0"]));
}

#[test]
#[allow(unsafe_code)]
fn a_launch_uses_its_own_context_and_restores_the_callers() {
    let log = under_mock("a_launch_uses_its_own_context_and_restores_the_callers", 12_000, || {
        let map = Argument::TensorMap { tensor: X, tile: vec![128, 32], swizzle_bytes: 64 };
        let arguments = vec![map, Argument::Size(M), Argument::Stride { tensor: Y, axis: 0 }];
        let mut variant = Variant { arguments, shared_bytes: 200_000, ..variant("text", 90, 1) };
        (variant.grid.persistent, variant.grid.cluster) = (true, 2);
        let device: Arc<dyn Device> = Arc::new(Cuda::open(1).unwrap());
        let kernel = bundle(&[variant]).kernel("scale", &device).unwrap();
        let call = call_with_rows(1000);

        let (callers, mut found) = (100 as cudarc::driver::sys::CUcontext, std::ptr::null_mut());
        // SAFETY: the mock's contexts are plain numbers, and last for ever.
        let prepared = unsafe {
            cudarc::driver::sys::cuCtxPushCurrent_v2(callers).result().unwrap();
            let prepared = kernel.prepare(&call).unwrap();
            prepared.launch(Stream(5)).unwrap();
            assert_eq!(Cuda::borrow(101 as _).unwrap().description(), device.description());
            cudarc::driver::sys::cuCtxGetCurrent(&mut found).result().unwrap();
            prepared
        };
        assert_eq!((found, &*device.description().name), (callers, "Mock 1"));
        thread::scope(|scope| _ = scope.spawn(|| prepared.launch(Stream(6)).unwrap()));
    });
    let expected = [
        "load \"text\" in 101",
        "attribute 8 = 232400",
        "clusters of [128, 1, 1, 200000], attribute (4, [2, 1, 1])",
        "map (0, 1, 2, [64, 1000], 128, [32, 128], [1, 1], [0, 2, 2, 0])",
        "launch [128, 1, 1, 128, 1, 1, 200000] (1, 1000, 64, 0) on 5 in 101",
        "launch [128, 1, 1, 128, 1, 1, 200000] (1, 1000, 64, 0) on 6 in 101",
        "synchronize",
        "unload 7",
        "release 1",
    ];
    log.inspect(|log| assert_eq!(**log, expected));
}

/// A variant whose launches the mock can log.
fn logged_variant(name: &str, capability: u32) -> Variant {
    let arguments = vec![Argument::Address(X), Argument::Size(M), Argument::Address(Y)];
    Variant { arguments, ..variant(name, capability, 1) }
}

#[test]
fn a_kernel_starts_early_only_if_it_waits_itself_and_the_driver_can_capture_that() {
    for (cuda, waits, is_early) in [(12_030, true, true), (12_030, false, false), (12_020, true, false)] {
        let test = format!("{cuda} {waits}");
        let log =
            under_mock("a_kernel_starts_early_only_if_it_waits_itself_and_the_driver_can_capture_that", cuda, || {
                let device: Arc<dyn Device> = Arc::new(Cuda::open(0).unwrap());
                for (starts_early, stream) in [(false, 1), (true, 2)] {
                    let mut variant = logged_variant("text", 90);
                    variant.grid.starts_early = starts_early;
                    let kernel = bundle(&[variant]).kernel("scale", &device).unwrap();
                    kernel.launch(&call_with_rows(1), Stream(stream)).unwrap();
                }
            });
        let Some(log) = log else { continue };
        let launch = log.iter().position(|line| line.ends_with(&format!("on {} in 100", 1 + u8::from(waits)))).unwrap();
        assert_eq!(log[launch + 1] == "attribute 6 = 1", is_early, "{test}");
    }
}

#[test]
fn a_cubin_is_loaded_where_it_fits_and_the_ptx_elsewhere() {
    let log = under_mock("a_cubin_is_loaded_where_it_fits_and_the_ptx_elsewhere", 12_000, || {
        for (capability, cubin) in [(90, "cubin\0"), (80, "cubin\0"), (90, "too new\0")] {
            let name = format!("sm{capability} text");
            let (modules, cubins) = ([(name.clone(), name.clone())].into(), [(name.clone(), cubin.into())].into());
            let bundle = Bundle::with_cubins(manifest(&[variant(&name, capability, 1)]), modules, cubins);
            let bundle = Bundle::from_bytes(bundle.to_bytes().unwrap()).unwrap();
            let kernel = bundle.kernel("scale", &(Arc::new(Cuda::open(0).unwrap()) as _)).unwrap();
            kernel.prepare(&call_with_rows(1)).unwrap();
        }
    });
    let Some(mut log) = log else { return };
    log.retain(|line| line.starts_with("load"));
    assert_eq!(log, ["load \"cubin\" in 100", "load \"sm80 text\" in 100", "load \"sm90 text\" in 100"]);
}

/// What a generated launcher does.
fn launch_typed<'a>(
    kernel: &'a Kernel,
    stream: impl Into<AnyStream<'a>>,
    x: View<'a, f16>,
    y: ViewMut<'a, f16>,
) -> Result<(), Error> {
    let call = Call::new(kernel, stream.into())?;
    let nothing = || None::<f32>.bind("", &call);
    call.launch([x.bind("x", &call)?, nothing()?, y.bind("y", &call)?, nothing()?, nothing()?])
}

/// Two rows of 64 on a GPU of the mock, far from those of other `slot`s.
#[allow(unsafe_code)]
fn cudarc_slice(context: &Arc<CudaContext>, slot: u64) -> CudaSlice<f16> {
    // SAFETY: the mock never touches device memory.
    unsafe { context.default_stream().upgrade_device_ptr(slot << 44, 128) }
}

#[test]
fn cudarc_slices_are_launched_on_their_stream_in_cudarcs_order() {
    let log = under_mock("cudarc_slices_are_launched_on_their_stream_in_cudarcs_order", 12_000, || {
        let context = CudaContext::new(1).unwrap();
        let (first, second) = (context.default_stream(), context.new_stream().unwrap());
        let kernel =
            bundle(&[logged_variant("text", 90)]).kernel("scale", &(Arc::new(Cuda::open(1).unwrap()) as _)).unwrap();
        let [x, mut y, mut z] = [1, 2, 3].map(|slot| cudarc_slice(&context, slot));
        let written = ViewMut::new(&mut y, &[2, 64]).unwrap().slice(0, 1..2).unwrap();
        launch_typed(
            &kernel,
            &first,
            View::new(&x, &[128]).unwrap().slice(0, 0..64).unwrap().reshape(&[1, 64]).unwrap(),
            written,
        )
        .unwrap();
        launch_typed(&kernel, &second, View::new(&y, &[2, 64]).unwrap(), ViewMut::new(&mut z, &[2, 64]).unwrap())
            .unwrap();
    });
    let Some(log) = log else { return };
    let place =
        |line: String| log.iter().position(|own| *own == line).unwrap_or_else(|| panic!("no {line} in {log:#?}"));
    let places = [
        format!("launch [1, 1, 1, 128, 1, 1, 0] (1, 1, {}, 0) on 0 in 101", (2u64 << 44) + 128),
        "9 waits for 1 launches".to_owned(),
        format!("launch [2, 1, 1, 128, 1, 1, 0] (2, 2, {}, 0) on 9 in 101", 3u64 << 44),
    ];
    assert!(places.map(place).is_sorted(), "{log:#?}");
}

#[test]
fn typed_views_and_streams_of_another_gpu_are_refused() {
    let log = under_mock("typed_views_and_streams_of_another_gpu_are_refused", 12_000, || {
        let [own, other] = [0, 1].map(|gpu| CudaContext::new(gpu).unwrap());
        let [device, other_device] = [0, 1].map(|gpu| Arc::new(Cuda::open(gpu).unwrap()) as Arc<dyn Device>);
        let kernel = bundle(&[logged_variant("text", 90)]).kernel("scale", &device).unwrap();
        let (near, far, mut y) = (cudarc_slice(&own, 1), cudarc_slice(&other, 2), cudarc_slice(&own, 3));
        let array = Array::zeros(&other_device, &[2, 64], Stream::DEFAULT).unwrap();
        let (stream, other_stream) = (own.default_stream(), other.default_stream());
        let view = |slice| View::new(slice, &[2, 64]).unwrap();
        for (stream, x, expected) in [
            (AnyStream::from(&other_stream), view(&near), "the stream belongs to another device"),
            (AnyStream::from(&stream), view(&far), "`x` belongs to another device"),
            (AnyStream::from(&stream), array.view(), "`x` belongs to another device"),
            (Stream::DEFAULT.into(), view(&near), "launch on a cudarc stream"),
        ] {
            assert_refused(launch_typed(&kernel, stream, x, ViewMut::new(&mut y, &[2, 64]).unwrap()), expected);
        }
        assert_refused(View::new(&near, &[3, 64]), "128 elements do not make the shape [3, 64]");
    });
    log.inspect(|log| assert!(!log.iter().any(|line| line.starts_with("launch"))));
}
