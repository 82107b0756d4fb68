//! What each target ships, and which drivers take it.

use crate::approximate::assert_near;
use crate::attention::one_head;
use crate::linear::plain;
use crate::rig::{Rig, manifest_of, variants_of};
use warploom_ops::runtime::Element::{Bf16, E4m3, F16};
use warploom_ops::runtime::device::Tenths;
use warploom_ops::{OPERATOR_NAMES, StockKernel, bundle, int8_attention};

/// What a driver for CUDA 12.0 takes.
const OLDEST_DRIVERS_PTX: u32 = 80;

/// The instructions that multiply f16, bf16, i8 and e4m3.
fn instructions(target: &str) -> [&'static str; 4] {
    let [f16, bf16, i8, e4m3] = [
        "m16n8k16.row.col.f32.f16.f16",
        "m16n8k16.row.col.f32.bf16.bf16",
        "m16n8k32.row.col.s32.s8.s8",
        "m16n8k32.row.col.f32.e4m3.e4m3",
    ];
    let (narrow, in_tensor_memory) = ("m16n8k8.row.col.f32.f16.f16", "tcgen05.mma.cta_group::1.kind::f16");
    match target {
        "sm75" => [narrow, narrow, "m8n8k16.row.col.s32.s8.s8", narrow],
        "sm80" | "sm86" => [f16, bf16, i8, f16],
        "sm89" => [f16, bf16, i8, e4m3],
        "sm90" => ["k16.f32.f16.f16", "k16.f32.bf16.bf16", "k32.s32.s8.s8", "k32.f32.e4m3.e4m3"],
        "sm100" => [in_tensor_memory, in_tensor_memory, "kind::i8", "kind::f8f6f4"],
        "sm103" => [in_tensor_memory, in_tensor_memory, in_tensor_memory, "kind::f8f6f4"],
        "sm120" | "sm121" => [f16, bf16, i8, "kind::mxf8f6f4.block_scale"],
        _ => panic!("the instructions of {target} are not listed"),
    }
}

#[test]
fn products_take_the_best_instruction_of_each_target() {
    use StockKernel::*;
    let cases: [(_, &[_], _); _] = [
        (Linear, &[("X", "f16")], 0),
        (Linear, &[("X", "bf16")], 1),
        (Linear, &[("X", "e4m3"), ("W", "e4m3")], 3),
        (Attention, &[("T", "f16"), ("mask", "absent")], 0),
        (Attention, &[("T", "bf16"), ("mask", "absent")], 1),
        (BlockSparseAttention, &[("T", "f16"), ("HD", "128")], 0),
        (Int8Attention, &[], 2),
        (Int8BlockSparseAttention, &[], 2),
        (SolBlockTail, &[], 2),
        (Int8KeyMaskedAttention, &[], 2),
        (Int8MaskedAttention, &[], 2),
        (Int8TemporalAttention, &[], 2),
        (Int8Product, &[], 2),
        (LinearSwiglu, &[("X", "bf16")], 1),
        (AwqProduct, &[("T", "f16")], 0),
    ];
    for (kernel, choices, column) in cases {
        let specializations = manifest_of(kernel).specializations.iter();
        let chosen = specializations.filter(|own| choices.iter().all(|&(name, value)| own.choices[name] == value));
        let variants: Vec<_> = chosen.flat_map(|own| &own.variants).filter(|own| !own.aligned.is_empty()).collect();
        for target in bundle().targets() {
            assert!(
                variants.iter().any(|variant| variant.target.name == target),
                "{kernel:?} does not stream on {target}"
            );
        }
        for variant in variants {
            let instruction = instructions(&variant.target.name)[column];
            assert!(
                bundle().ptx(&variant.module).unwrap().contains(instruction),
                "{} lacks {instruction}",
                variant.module
            );
        }
    }
}

#[test]
fn four_bit_products_are_native_up_to_sm89() {
    for variant in variants_of(StockKernel::NativeSvdquantProduct) {
        let instruction = match variant.target.capability {
            75 => "m8n8k32.row.col.s32.s4.s4",
            ..90 => "m16n8k64.row.col.s32.s4.s4",
            _ => "m16n8k32.row.col.s32.s8.s8",
        };
        assert!(bundle().ptx(&variant.module).unwrap().contains(instruction), "{} lacks {instruction}", variant.module);
    }
}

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
