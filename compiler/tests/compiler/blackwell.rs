//! Each kind of dot becomes the instruction that is meant for it on each Blackwell target, and is right there.

use crate::block_scaled;
use crate::harness::{Case, ptx};
use warploom_compiler::compile;

const PRODUCT: &str = "
    kernel product<T: bf16 | i8 | e4m3>(a: T[M, K], b: T[N, K], static rows: 64 | 128, out c: f32[M, N]) {
        grid m in tiles(M, rows), n in tiles(N, 64) {
            let mut acc = if T == i8 { zeros<i32>[rows, 64] } else { zeros<f32>[rows, 64] };
            for k in tiles(K, 64) { acc += dot(a[m, k], b[n, k].t()); }
            c[m, n] = acc as f32;
        }
    }";

const WARP_MXFP8: &str = "mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale";
const WARP_NVFP4: &str = "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale";

/// `expected` has what the products begin with on sm100, on sm103, and on sm120 and sm121.
#[track_caller]
fn assert_products(case: Case, [sm100, sm103, sm120]: [&str; 3]) {
    let case = Case { targets: "sm100,sm103,sm120,sm121", ..case };
    let bundle = compile(&case.module(), &case.options()).unwrap();
    for (target, expected) in case.targets.split(',').zip([sm100, sm103, sm120, sm120]) {
        let ptx = ptx(&bundle, target);
        let products: Vec<&str> = ptx.split_whitespace().filter(|word| word.contains("mma.")).collect();
        assert!(!products.is_empty() && products.iter().all(|own| own.starts_with(expected)), "{target}: {products:?}");
        // On sm120 and sm121 a load into a cluster's memory calls a routine of the driver, and `cp.async` is slower.
        assert!(
            ptx.contains("d.shared::cta.global") && !ptx.contains("cluster.global") && !ptx.contains("cp.async.cg")
        );
    }
}

fn tensor_memory(kind: &str) -> String {
    format!("tcgen05.mma.cta_group::1.kind::{kind}")
}

#[test]
fn plain_dots_of_64_and_128_rows() {
    let kinds = [
        ("bf16", ["f16", "f16"], "mma.sync.aligned.m16n8k16.row.col.f32.bf16"),
        ("i8", ["i8", "f16"], "mma.sync.aligned.m16n8k32.row.col.s32.s8"),
        ("e4m3", ["f8f6f4", "f8f6f4"], WARP_MXFP8),
    ];
    for (element, kinds, in_warps) in kinds {
        for rows in [64, 128] {
            let (settings, [sm100, sm103]) =
                (format!("T={element} rows={rows} M=140 N=72 K=208"), kinds.map(tensor_memory));
            let case = Case { source: PRODUCT, kernel: "product", settings: &settings, ..Case::default() };
            Case { targets: "sm100,sm103,sm121", ..case }.check();
            assert_products(case, [&sm100, &sm103, in_warps]);
        }
    }
}

#[test]
fn block_scaled_dots() {
    let [nvfp4, mxfp8] = ["mxf4nvf4.block_scale", "mxf8f6f4.block_scale"].map(tensor_memory);
    let wide = Some(r#"(tiles: {"BM": 128, "BN": 128})"#);
    assert_products(Case { variants: wide, ..block_scaled::case("nvfp4", "") }, [&nvfp4, &nvfp4, WARP_NVFP4]);
    assert_products(block_scaled::case("mxfp8", "B=e5m2"), [&mxfp8, &mxfp8, WARP_MXFP8]);
}

#[test]
fn block_scales_reach_every_band_and_warp() {
    let in_warps = r#"
        (tiles: {"BM": 64}, schedule: (warps: 8)), (tiles: {"BN": 256}, schedule: (warps: 8)),
        (tiles: {"BM": 256}, schedule: (warps: 8))"#;
    let in_tensor_memory = r#"
        (tiles: {"BM": 128, "BN": 128}, schedule: (overlap: true, depth: 2)), (tiles: {"BM": 256}, schedule: (warps: 8)),
        (tiles: {"BM": 256}, schedule: (warps: 4, overlap: true))"#;
    for (targets, variants) in [("sm120", in_warps), ("sm100", in_tensor_memory)] {
        Case { targets, variants: Some(variants), ..block_scaled::case("nvfp4", "M=270 N=150 Bytes=336") }.check();
    }
}

#[test]
fn four_bit_floats_are_converted_in_hardware() {
    let case = Case { targets: "sm100,sm120", ..block_scaled::case("computed", "width=4 blocks=4") };
    let bundle = compile(&case.module(), &case.options()).unwrap();
    for ptx in ["sm100", "sm120"].map(|target| ptx(&bundle, target)) {
        assert!(["satfinite.e2m1x2.f32", "f16x2.e2m1x2", "ue8m0x2.f32"].iter().all(|cast| ptx.contains(cast)));
    }
}

#[test]
fn bytes_that_a_loop_multiplies_are_widened_once() {
    let source = "
        kernel product<T: i8 | u8>(a: T[M, 128], b: i8[N, 128], out c: i32[M, N]) {
            grid m in tiles(M, 64) {
                let rows = a[m, ..];
                for n in tiles(N, 64) { c[m, n] = dot(rows, b[n, ..].t()); }
            }
        }";
    for settings in ["T=i8 M=70 N=150", "T=u8 M=70 N=150"] {
        let case = Case { source, kernel: "product", targets: "sm103", settings, ..Case::default() };
        case.check();
        let ptx = ptx(&compile(&case.module(), &case.options()).unwrap(), "sm103");
        assert!(ptx.contains("fma.rn.f16x2") && !ptx.contains("tcgen05.st"));
    }
}
