//! The CUDA device against a mock driver. A process loads its driver once, so each scenario gets a process of its own.
#![cfg(target_os = "linux")]

use crate::{fixture::*, mock};
use std::{env, process::Command, sync::Arc, thread};
use warploom_runtime::{
    Cuda, Device, DeviceError, Stream,
    manifest::{Argument, Variant},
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
