//! Block-scaled dots, on the units that have them and on those that do not.

use crate::harness::{Case, small_integers};
use warploom_types::{Element, HostTensor};

pub fn case<'a>(kernel: &'a str, settings: &'a str) -> Case<'a> {
    Case { source: include_str!("kernels/block_scaled.tile"), kernel, settings, fill, ..Case::default() }
}

/// Scales close enough together that all sums are exact.
fn fill(name: &str, element: Element, shape: &[usize]) -> HostTensor {
    if !name.ends_with("scales") {
        return small_integers(name, element, shape);
    }
    let mut random = fastrand::Rng::with_seed(name.bytes().map(u64::from).sum());
    HostTensor::from_fn(element, shape, |_| [0.5, 1.0, 1.5, 4.0][random.usize(..4)])
}

#[test]
fn nvfp4_with_tiled_scales() {
    case("nvfp4", "M=150 N=200 Bytes=336").check();
}

#[test]
fn mxfp8_with_tiled_scales() {
    case("mxfp8", "M=150 N=72 K=416").check();
}

#[test]
fn values_and_scales_may_be_computed() {
    case("computed", "M=70").check();
}
