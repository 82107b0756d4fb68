//! Each dot in the source of each stock kernel reaches its target's fastest instruction, and no target is left to
//! the code of an older one.

use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};
use std::{fs, path::Path};
use warploom_dsl::{Module, ir};
use warploom_ops::bundle;
use warploom_ops::runtime::Element::{self, Bf16, E2m1, E4m3, E5m2, F16, I4, I8, U4, U8};
use warploom_ops::runtime::manifest::{Kernel, Variant};

/// The rows of the smallest instruction of `wgmma` and `tcgen05`. Shorter dots take `mma.sync`.
const LEAST_ASYNCHRONOUS_ROWS: u32 = 64;

#[derive(Clone, Copy, Debug)]
struct Dot {
    elements: [Element; 2],
    rows: u32,
    is_scaled: bool,
}

fn dots(program: &ir::Program) -> Vec<Dot> {
    let mut dots = Vec::new();
    program.body.walk(&mut |inst| {
        if inst.op() == Some(&ir::Op::Dot) {
            let [a, b] = [0, 1].map(|at| program.type_of(inst.args[at]));
            dots.push(Dot { elements: [a.element, b.element], rows: a.shape[0], is_scaled: inst.args.len() > 3 });
        }
    });
    dots
}

/// Part of the instruction's text. No unit takes operands of 32 bits.
fn instruction(dot: Dot, capability: u32) -> Option<String> {
    let [a, b] = dot.elements.map(|element| element.to_string().replace('i', "s"));
    let widened = |element| instruction(Dot { elements: [element; 2], is_scaled: false, ..dot }, capability);
    let is_tall = dot.rows.is_multiple_of(LEAST_ASYNCHRONOUS_ROWS);
    Some(match (dot.elements[0], capability) {
        (element, _) if element.bits() == 32 => return None,
        (E2m1, 100..) if dot.is_scaled => "kind::mxf4nvf4.block_scale".into(),
        (_, 100..) if dot.is_scaled => "kind::mxf8f6f4.block_scale".into(),
        _ if dot.is_scaled => return widened(Bf16),
        (E4m3 | E5m2, ..=86) | (Bf16, 75) | (E2m1, _) => return widened(F16),
        (I4 | U4, 90..) => return widened(I8),
        (I8 | U8, 103) if is_tall => return widened(F16),
        (F16 | Bf16, 90) if is_tall => format!("k16.f32.{a}.{b}"),
        (I8 | U8, 90) if is_tall => format!("k32.s32.{a}.{b}"),
        (_, 90) if is_tall => format!("k32.f32.{a}.{b}"),
        (F16 | Bf16, 100 | 103) if is_tall => "tcgen05.mma.cta_group::1.kind::f16".into(),
        (I8 | U8, 100) if is_tall => "tcgen05.mma.cta_group::1.kind::i8".into(),
        (_, 100 | 103) if is_tall => "tcgen05.mma.cta_group::1.kind::f8f6f4".into(),
        (F16, 75) => "m16n8k8.row.col.f32.f16.f16".into(),
        (I8 | U8, 75) => format!("m8n8k16.row.col.s32.{a}.{b}"),
        (I4 | U4, 75) => format!("m8n8k32.row.col.s32.{a}.{b}"),
        (F16 | Bf16, _) => format!("m16n8k16.row.col.f32.{a}.{b}"),
        (I8 | U8, _) => format!("m16n8k32.row.col.s32.{a}.{b}"),
        (I4 | U4, _) => format!("m16n8k64.row.col.s32.{a}.{b}"),
        (_, 120..) => "kind::mxf8f6f4.block_scale".into(),
        _ => format!("m16n8k32.row.col.f32.{a}.{b}"),
    })
}

/// Whether the target lacks the format that this kernel is for, so that its operator launches another.
fn is_replaced(kernel: &str, choices: &BTreeMap<String, String>, capability: u32) -> bool {
    match kernel {
        "native_svdquant_product" => (90..120).contains(&capability),
        "draft_scaled_attention" if choices["block_size"] == "64" => capability < 120,
        "draft_scaled_attention" | "nvfp4_attention" | "native_scaled_product" => capability < 100,
        "survey_pieces" | "block_scale_rows" | "block_scale_columns" | "mean_scores" => capability < 100,
        _ => false,
    }
}

/// What is wrong with one kernel's code.
fn faults(module: &Module, kernel: &Kernel) -> BTreeSet<String> {
    let source = module.kernels().iter().find(|own| own.name == kernel.name).unwrap();
    let mut faults = BTreeSet::new();
    for built in &kernel.specializations {
        let specialization = source.specializations.iter().find(|own| own.choices == built.choices).unwrap();
        let (subject, mut by_tiles) = (format!("{} {:?}", kernel.name, built.choices), BTreeMap::new());
        for Variant { target, tiles, module: name, .. } in &built.variants {
            let instantiated = || dots(&module.instantiate(source, specialization, tiles).unwrap().program);
            let ptx = bundle().ptx(name).unwrap();
            for &dot in by_tiles.entry(tiles).or_insert_with(instantiated).iter() {
                if let Some(wanted) = instruction(dot, target.capability).filter(|wanted| !ptx.contains(wanted)) {
                    faults.insert(format!("{subject} {tiles:?} on {} lacks {wanted} for {dot:?}", target.name));
                }
            }
        }
        for target in bundle().targets() {
            let capability = warploom_targets::by_name(target).unwrap().capability;
            let has_code = built.variants.iter().any(|variant| variant.target.name == target);
            if !has_code && !is_replaced(&kernel.name, &built.choices, capability) {
                faults.insert(format!("{subject} has no code for {target}"));
            }
        }
    }
    faults
}

#[test]
fn every_dot_takes_the_best_instruction_of_each_target() {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("kernels")).unwrap();
    let files = files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|own| own == "tile"));
    let modules: Vec<_> = files.map(|path| Module::load(path).unwrap()).collect();
    let faults = bundle().manifest().kernels.par_iter().flat_map(|kernel| {
        let has_it = |module: &&Module| module.kernels().iter().any(|own| own.name == kernel.name);
        faults(modules.iter().find(has_it).unwrap(), kernel)
    });
    let faults: Vec<_> = faults.collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
