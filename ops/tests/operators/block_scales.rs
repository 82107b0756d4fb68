//! The kernels of NVFP4 and MXFP8 take the instructions for them, and exist only where those do.

use crate::rig::{manifest_of, variants_of};
use warploom_ops::StockKernel::{self, *};
use warploom_ops::bundle;
use warploom_ops::runtime::manifest::Variant;

const PRODUCTS: [StockKernel; 3] = [NativeScaledProduct, Nvfp4Attention, DraftScaledAttention];

/// What the products of NVFP4, and those of MXFP8, begin with.
fn instructions(variant: &Variant) -> Option<[&'static str; 2]> {
    match variant.target.name.as_str() {
        "sm100" | "sm103" => Some([
            "tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale",
            "tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale",
        ]),
        "sm120" | "sm121" => Some([
            "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale",
            "mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale",
        ]),
        _ => None,
    }
}

#[test]
fn every_product_is_block_scaled() {
    for specialization in PRODUCTS.iter().flat_map(|&kernel| &manifest_of(kernel).specializations) {
        let is_chosen = |name, value| specialization.choices.get(name).is_some_and(|choice| choice == value);
        let is_mxfp8 = is_chosen("width", "8") || is_chosen("S", "e8m0");
        for variant in &specialization.variants {
            let (module, ptx) = (&variant.module, bundle().ptx(&variant.module).unwrap());
            let expected = instructions(variant).expect("it is built for Blackwell alone")[usize::from(is_mxfp8)];
            let products: Vec<_> = ptx.split_whitespace().filter(|word| word.contains("mma.")).collect();
            assert!(!products.is_empty() && products.iter().all(|own| own.starts_with(expected)), "{module}");
            assert!(ptx.contains("d.shared::cta.global") && !ptx.contains("cluster.global"), "{module}");
        }
    }
}

#[test]
fn every_blackwell_target_has_them() {
    for built in variants_of(DraftLists).filter(|variant| instructions(variant).is_some()) {
        for kernel in PRODUCTS {
            let is_there = variants_of(kernel).any(|variant| variant.target.name == built.target.name);
            assert!(is_there, "{} lacks {kernel:?}", built.target.name);
        }
    }
}

#[test]
fn attention_rounds_its_weights_to_four_bits_in_hardware() {
    for Variant { module, .. } in variants_of(Nvfp4Attention) {
        assert!(bundle().ptx(module).unwrap().contains("cvt.rn.satfinite.e2m1x2.f32"), "{module}");
    }
}
