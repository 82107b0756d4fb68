//! What each target ships, and which drivers take it.

use crate::approximate::assert_near;
use crate::attention::one_head;
use crate::linear::plain;
use crate::rig::{Rig, variants_of};
use warploom_ops::runtime::Element::{self, Bf16, E4m3, F16};
use warploom_ops::runtime::device::Tenths;
use warploom_ops::{OPERATOR_NAMES, StockKernel, bundle, int8_attention};

/// What a driver for CUDA 12.0 takes.
const OLDEST_DRIVERS_PTX: u32 = 80;

/// The wheel holds them twice, beside 21 MiB of other code.
#[test]
fn the_kernels_leave_the_wheel_under_40_mib() {
    let bytes = bundle().to_bytes().unwrap().len();
    assert!(bytes < 9 << 20, "the bundle has {bytes} bytes");
}

/// There, a load to `shared::cluster` calls a routine of the driver, which reserves gigabytes.
#[test]
fn geforce_blackwell_loads_into_its_own_block() {
    let variants = [StockKernel::Linear, StockKernel::Int8Attention].into_iter().flat_map(variants_of);
    for variant in variants.filter(|variant| variant.target.capability / 10 == 12) {
        assert!(!bundle().ptx(&variant.module).unwrap().contains("shared::cluster"), "{}", variant.module);
    }
}

#[test]
fn only_the_variants_that_need_a_later_driver_ask_for_one() {
    for variant in StockKernel::ALL.into_iter().flat_map(variants_of) {
        let (least, own) = (warploom_targets::by_name(&variant.target.name).unwrap(), variant.target.ptx_version);
        if own != least.ptx_version {
            let ptx = bundle().ptx(&variant.module).unwrap();
            let mut products = ptx.lines().filter(|line| line.contains("mma"));
            let is_late = |line: &str| ["e4m3", "e5m2", "e2m1", "mxf", "u8"].iter().any(|name| line.contains(name));
            assert!(
                ptx.contains(&format!(".version {}\n", Tenths(own))) && products.any(is_late),
                "{}",
                variant.module
            );
        }
    }
}

#[test]
fn every_operator_is_available_with_the_code_of_each_target_alone() {
    for target in bundle().targets() {
        let operators = Rig::simulated(target).operators.restrict_to(target);
        for name in OPERATOR_NAMES {
            operators.check_available(name).unwrap_or_else(|cause| panic!("{name} on {target}: {cause}"));
        }
    }
}

#[test]
fn a_device_multiplies_the_types_that_its_target_has_instructions_for() {
    for name in bundle().targets() {
        let (operators, atoms) = (Rig::simulated(name).operators, &warploom_targets::by_name(name).unwrap().atoms);
        for element in Element::ALL.into_iter().filter(|element| element.is_float()) {
            let has_atom = atoms.iter().any(|atom| [atom.a, atom.b] == [element; 2]);
            assert_eq!(operators.multiplies(element), has_atom, "{element} on {name}");
        }
    }
}

#[test]
fn a_driver_for_cuda_12_0_runs_sm75_to_sm90() {
    // What such a driver lacks of later targets is left to the code of an earlier one.
    let targets = bundle().targets().into_iter().filter(|_| bundle().targets().contains(&"sm86"));
    for target in targets.take_while(|&target| target != "sm100") {
        let rig = Rig::with_driver(target, OLDEST_DRIVERS_PTX);
        for name in OPERATOR_NAMES {
            rig.operators.check_available(name).unwrap_or_else(|cause| panic!("{name} on {target}: {cause}"));
        }
        rig.check(&plain(&rig, [E4m3; 2], &[9, 32], 16));
        rig.check(&one_head(&rig, F16, 9, 20, 64));
        let call = one_head(&rig, Bf16, 9, 70, 64);
        let found = rig.compute(&int8_attention(call.q, call.k, call.v)).remove(0);
        let expected = rig.expected(&call, &[1, 1, 9, 64]).remove(0);
        assert_near(&found, &expected, 0.03, target);
    }
}

#[test]
fn a_driver_that_takes_no_variant_is_told_which_version_it_needs() {
    let oldest = warploom_targets::by_name(bundle().targets()[0]).unwrap();
    let refusal = Rig::with_driver(&oldest.name, 64).operators.check_available("linear").unwrap_err().to_string();
    let expected = format!("needs a driver that takes PTX {}, and this one stops at 6.4", Tenths(oldest.ptx_version));
    assert!(refusal.contains(&expected), "{refusal}");
}
