//! A bundle with one kernel:
//! `scale<T: f16 | bf16>(x: T[M, N], bias?: T[N], out y: T[M, N], factor: f32 = 1, offset: i64 = -1)`.

use warploom_runtime::{Bundle, TensorView, Value, manifest::*};
use warploom_types::{Element::*, *};

pub const X: ParamId = ParamId(0);
pub const BIAS: ParamId = ParamId(1);
pub const Y: ParamId = ParamId(2);
pub const M: SizeExpr = SizeExpr::Size(SizeId(0));
pub const N: SizeExpr = SizeExpr::Size(SizeId(1));

/// Covers `rows` rows with each instance. Its PTX is its name.
pub fn variant(name: &str, capability: u32, rows: i64) -> Variant {
    let (exclusive, ptx_version) = match capability {
        ..90 => (false, 71),
        90 => (true, 80),
        _ => (true, 87),
    };
    let extents = vec![SizeExpr::binary(SizeOp::CeilDiv, M, SizeExpr::Constant(rows))];
    Variant {
        target: Architecture { name: format!("sm{capability}"), capability, exclusive, ptx_version },
        tiles: [("ROWS".to_owned(), rows)].into(),
        schedule: "(depth: 2)".into(),
        module: name.into(),
        entry: "scale".into(),
        aligned: vec![],
        threads: 128,
        shared_bytes: 0,
        spills: false,
        grid: Grid { extents, cluster: 1, blocks_per_sm: 1, persistent: false, starts_early: false },
        arguments: vec![],
        cycles: SizeExpr::Constant(10 + rows),
    }
}

pub fn manifest(variants: &[Variant]) -> Manifest {
    let specialization = |element: Element| {
        let tensor = |name: &str, shape: &[SizeExpr], access, presence| Param {
            name: name.into(),
            element,
            kind: ParamKind::Tensor { shape: shape.to_vec(), access, presence },
        };
        let scalar = |name: &str, element: Element, default| Param {
            name: name.into(),
            element,
            kind: ParamKind::Scalar { fixed: None, default: Some(element.encode(default)) },
        };
        let params = vec![
            tensor("x", &[M, N], Access::In, Presence::Required),
            tensor("bias", &[N], Access::In, Presence::Optional),
            tensor("y", &[M, N], Access::Out, Presence::Required),
            scalar("factor", F32, 1.0),
            scalar("offset", I64, -1.0),
        ];
        Specialization {
            choices: [("T".to_owned(), element.to_string())].into(),
            signature: Signature { sizes: vec!["M".into(), "N".into()], params, requirements: vec![] },
            variants: variants.to_vec(),
        }
    };
    let kernel = Kernel {
        name: "scale".into(),
        doc: "y = \"x\" · factor\n".into(),
        specializations: [F16, Bf16].map(specialization).into(),
    };
    Manifest { format_version: FORMAT_VERSION, kernels: vec![kernel] }
}

pub fn bundle_of(manifest: Manifest) -> Bundle {
    let variants = &manifest.kernels[0].specializations[0].variants;
    let modules = variants.iter().map(|variant| (variant.module.clone(), variant.module.clone())).collect();
    Bundle::new(manifest, modules)
}

pub fn bundle(variants: &[Variant]) -> Bundle {
    bundle_of(manifest(variants))
}

/// A contiguous f16 tensor, far from those of other `slot`s.
pub fn tensor(slot: u64, shape: &[usize]) -> TensorView<'static> {
    TensorView::contiguous(slot << 44, F16, shape).unwrap()
}

pub fn call<'a>(x: TensorView<'a>, y: TensorView<'a>) -> [Value<'a>; 5] {
    [x.into(), Value::Nothing, y.into(), Value::Nothing, Value::Nothing]
}

pub fn call_with_rows(rows: usize) -> [Value<'static>; 5] {
    call(tensor(1, &[rows, 64]), tensor(2, &[rows, 64]))
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, impl ToString>, expected: &str) {
    let message = result.err().expect("it should be refused").to_string();
    assert!(message.contains(expected), "{message}");
}
