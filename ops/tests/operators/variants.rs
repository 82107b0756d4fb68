//! Every shipped variant, whether or not selection would pick it for a small case.

use crate::attention::{grouped, one_head, random_mask};
use crate::block_sparse::sparse;
use crate::linear::{plain, with_epilogue};
use crate::memory::{Layout, at};
use crate::reference::Reference;
use crate::rig::{Rig, all_rows, manifest_of, on_each_device, variants_of};
use std::{fmt::Debug, str::FromStr};
use warploom_ops::runtime::Element::{self, Bf16};
use warploom_ops::runtime::manifest::{Specialization, Variant};
use warploom_ops::runtime::{Device, Stream, VariantId};
use warploom_ops::{Activation, Attention, Linear, StockKernel, attention, linear};
use warploom_types::{Param, ParamKind, Presence};

/// A variant, and what a call must be like to suit it.
struct Shipped {
    specialization: &'static Specialization,
    variant: &'static Variant,
}

impl Shipped {
    fn param(&self, name: &str) -> &Param {
        let signature = &self.specialization.signature;
        signature.param(signature.find(name).unwrap())
    }

    fn choice<T: FromStr<Err: Debug>>(&self, name: &str) -> T {
        self.specialization.choices[name].parse().unwrap()
    }

    fn tile(&self, name: &str) -> usize {
        self.variant.tiles[name] as usize
    }

    /// A part of a tile that keeps rows aligned only for a variant that needs them to be.
    fn tail(&self) -> usize {
        if self.variant.aligned.is_empty() { 13 } else { 16 }
    }

    fn mask(&self) -> Option<Element> {
        let mask = self.param("mask");
        (!matches!(mask.kind, ParamKind::Tensor { presence: Presence::Absent, .. })).then_some(mask.element)
    }

    fn runs_on(&self, rig: &Rig) -> bool {
        let (target, device) = (&self.variant.target, rig.device.description());
        let loads =
            target.capability == device.capability || target.capability < device.capability && !target.exclusive;
        let fits = rig.gpu_ordinal.is_none() || self.variant.shared_bytes <= device.shared_bytes_per_block;
        fits && rig.target.map_or(loads, |name| name == target.name)
    }
}

fn force<Call: Reference>(rig: &Rig, call: &Call, id: VariantId) -> Result<f64, String> {
    let outputs = rig.results(call, Layout::Padded);
    let launched = call.launches(&outputs, &mut |kernel, arguments| {
        rig.operators.kernel(kernel)?.prepare_variant(arguments, id)?.launch(Stream::DEFAULT)
    });
    rig.judge(call, &outputs, launched, &all_rows(&outputs[0]))
}

/// One cluster runs all the instances of a persistent variant, so its rings carry on from one to the next.
fn force_each<Call: Reference>(kernel: StockKernel, call_for: impl Fn(&Rig, &Shipped) -> Call) {
    on_each_device(|rig| {
        rig.device.hold_one_cluster();
        let (mut forced, mut faults) = (0, Vec::new());
        for (index, specialization) in manifest_of(kernel).specializations.iter().enumerate() {
            for (place, variant) in specialization.variants.iter().enumerate() {
                let (shipped, id) =
                    (Shipped { specialization, variant }, VariantId { specialization: index, variant: place });
                if shipped.runs_on(rig) {
                    forced += 1;
                    let fault = force(rig, &call_for(rig, &shipped), id).err();
                    faults.extend(fault.map(|fault| format!("{} {}: {fault}", variant.module, variant.schedule)));
                }
            }
        }
        println!("{}: {forced} variants of {}", rig.name, kernel.name());
        assert!(
            forced > 0 && faults.is_empty(),
            "on {}, {} of {forced}:\n{}",
            rig.name,
            faults.len(),
            faults.join("\n")
        );
    });
}

fn linear_for(rig: &Rig, shipped: &Shipped, activation: Activation, [m, n, k]: [usize; 3]) -> Linear<'static> {
    let [x, weight, y] = ["x", "weight", "y"].map(|name| shipped.param(name).element);
    let halves = if activation == Activation::Swiglu { 2 } else { 1 };
    let call = plain(rig, [x, weight], &[m, k], halves * n);
    with_epilogue(rig, Linear { activation: Some(activation), out_dtype: Some(y), ..call })
}

fn small_linear(rig: &Rig, shipped: &Shipped, activation: Activation) -> Linear<'static> {
    let step = if shipped.tile("BM") == 16 { 512 } else { 128 } / shipped.param("x").element.bytes();
    let sizes = [shipped.tile("BM") + 9, shipped.tile("BN").max(32) - shipped.tail(), step + shipped.tail()];
    linear_for(rig, shipped, activation, sizes)
}

#[test]
fn every_variant_of_linear() {
    force_each(StockKernel::Linear, |rig, shipped| small_linear(rig, shipped, Activation::GeluTanh));
}

#[test]
fn every_variant_of_linear_swiglu() {
    force_each(StockKernel::LinearSwiglu, |rig, shipped| small_linear(rig, shipped, Activation::Swiglu));
}

#[test]
fn every_variant_of_attention() {
    force_each(StockKernel::Attention, |rig, shipped| {
        let (queries, keys) = (shipped.tile("BM") + 9, shipped.tile("BN") + shipped.tail());
        let call =
            one_head(rig, shipped.param("q").element, queries, keys, shipped.choice::<usize>("HD") - shipped.tail());
        let attn_mask = shipped.mask().map(|element| random_mask(rig, element, &[queries, keys]));
        Attention { attn_mask, is_causal: shipped.choice("causal"), ..call }
    });
}

#[test]
fn every_variant_of_block_sparse_attention() {
    force_each(StockKernel::BlockSparseAttention, |rig, shipped| {
        let (rows, columns) = (shipped.choice::<usize>("rows"), shipped.choice::<usize>("columns"));
        let size = shipped.choice::<usize>("HD") - shipped.tail();
        sparse(rig, one_head(rig, shipped.param("q").element, rows + 9, columns + 11, size), (rows, columns), &[2, 1])
    });
}

/// Forces the candidates of a call that are persistent or clustered, each on a call made for it.
fn force_looping<Call: Reference>(rig: &Rig, probe: &Call, call_for: impl Fn(&Variant) -> Call) {
    rig.device.hold_one_cluster();
    let outputs = rig.outputs(probe, Layout::Contiguous);
    let candidates = rig.candidates(probe, &outputs);
    rig.check_into(probe, &outputs);
    let target = &candidates[0].1.target;
    let loops = |variant: &Variant| variant.target == *target && (variant.grid.persistent || variant.grid.cluster > 1);
    for (index, &(candidate, variant)) in candidates.iter().enumerate() {
        if index == 0 || loops(variant) {
            let call = call_for(variant);
            rig.pass(&call, force(rig, &call, candidate.id).map_err(|fault| format!("{}: {fault}", variant.module)));
        }
    }
}

#[test]
fn odd_numbers_of_tiles_with_several_for_each_block() {
    on_each_device(|rig| {
        let three = |variant: &Variant, tile: &str| 2 * variant.tiles[tile] as usize + 8;
        force_looping(rig, &plain(rig, [Bf16; 2], &[8, 8], 8), |variant| {
            plain(rig, [Bf16; 2], &[three(variant, "BM"), 40], three(variant, "BN"))
        });
        for is_causal in [false, true] {
            let call = |heads, queries| Attention { is_causal, ..grouped(rig, Bf16, [1, heads, queries, 128], 1, 40) };
            force_looping(rig, &call(1, 8), |variant| call(3, three(variant, "BM")));
        }
    });
}

#[test]
fn variants_fit_the_shared_memory_of_their_target() {
    for variant in StockKernel::ALL.into_iter().flat_map(variants_of) {
        let limit_kib = match variant.target.capability {
            75 => 64,
            86 | 89 | 120 | 121 => 99,
            80 => 163,
            90 | 100 | 103 => 227,
            other => panic!("the limit of sm{other} is not listed"),
        };
        assert!(variant.shared_bytes <= limit_kib << 10, "{} takes {} bytes", variant.module, variant.shared_bytes);
    }
}

#[test]
fn the_largest_calls_have_candidates_and_all_of_them_fit() {
    on_each_device(|rig| {
        let view = |place, shape: &[usize]| at(place, Bf16, shape);
        let [q, k, v, o] = [1, 2, 3, 4].map(|place| view(place, &[1, 24, 4608, 256]));
        let (product, y) = (linear(view(1, &[4608, 15360]), view(2, &[21504, 15360])), view(3, &[4608, 21504]));
        for candidates in [rig.candidates(&attention(q, k, v), &[o]), rig.candidates(&product, &[y])] {
            let limit = rig.device.description().shared_bytes_per_block;
            assert!(candidates.iter().all(|(_, variant)| variant.shared_bytes <= limit));
            let best = candidates[0].1;
            assert!(
                rig.target.is_none_or(|target| target == best.target.name),
                "{} leads on {}",
                best.module,
                rig.name
            );
        }
    });
}
