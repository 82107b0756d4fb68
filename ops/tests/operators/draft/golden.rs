//! Draft attention against recorded maps, routes and results.

use super::*;
use crate::vectors::Case;

/// For these correlated inputs.
const LIMITS: [f64; 4] = [0.004, 0.010, 0.020, 0.090];

fn call_of(rig: &Rig, case: &Case) -> Call {
    let ([q, k, v], args) = (case.inputs(rig), case.arguments());
    let call = draft_attention(q, k, v, serde_json::from_value(args["video_shape"].clone()).unwrap());
    let number = |name: &str, default| args[name].as_f64().unwrap_or(default);
    Call {
        prefix_tokens: number("prefix_tokens", 0.0) as usize,
        sparsity_ratio: number("sparsity_ratio", call.sparsity_ratio),
        query_block_size: number("query_block_size", 64.0) as usize,
        nvfp4_ratio: number("nvfp4_ratio", 0.0),
        int8_ratio: number("int8_ratio", 1.0),
        fp16_ratio: number("fp16_ratio", 0.0),
        draftmap_proxy: args["draftmap_proxy"]
            .as_str()
            .map_or(DraftProxy::Mean, |name| DraftProxy::named(name).unwrap()),
        diag_jensen: args["diag_jensen"] == true,
        maxpool_weight: number("maxpool_weight", 0.0),
        enable_anchors: args["enable_anchors"] == true,
        ..call
    }
}

#[test]
#[ignore = "needs WARPLOOM_VECTORS"]
fn draft_attention_matches() {
    let names = ["default", "anchors", "empty-rows", "jensen", "k-tail-r1", "k-tail-r2", "maxpool", "mixed", "q128"];
    on_each_device(|rig| {
        for name in names {
            let case = Case::open(&format!("draft_attention--{name}"));
            let call = call_of(rig, &case);
            let found = run(rig, &call, Layout::Contiguous);
            assert_maps_agree(&found.maps.concat(), &case.values("draft_map"));
            assert!(found.routes.concat().into_iter().map(f64::from).eq(case.values("route")), "the route of {name}");
            let (size, values, expected) = (found.o.shape()[3], rig.values(&found.o), case.values("out"));
            let is_zero = |row: &[f64]| row.iter().all(|&value| value == 0.0);
            assert!(
                values.chunks(size).zip(expected.chunks(size)).all(|(row, wanted)| is_zero(row) == is_zero(wanted))
            );
            let error = assert_near(&values, &expected, limit(rig, &call, LIMITS), name);
            println!("{}: {name}: relative L2 error {error:.4}", rig.name);
            rig.retire(&[found.o]).unwrap();
            // Without anchors, the classes do not change which pairs are kept.
            let none = Call { int8_ratio: 0.0, fp16_ratio: 0.0, nvfp4_ratio: 0.0, ..call };
            for call in [Call { nvfp4_ratio: 1.0, ..none }, Call { mxfp8_ratio: 1.0, ..none }] {
                if ["default", "empty-rows", "q128"].contains(&name) {
                    let error = assert_near(&rig.compute(&call)[0], &expected, limit(rig, &call, LIMITS), call);
                    println!("{}: {name}, {} in NVFP4: relative L2 error {error:.4}", rig.name, call.nvfp4_ratio);
                }
            }
        }
    });
}

#[test]
#[ignore = "needs WARPLOOM_VECTORS"]
fn draft_partition_matches() {
    let case = Case::open("draft_partition--grids");
    let grids: Vec<[usize; 3]> = serde_json::from_value(case.arguments()["grids"].clone()).unwrap();
    assert!(!grids.is_empty());
    for [height, width, size] in grids {
        let (name, owners) = (format!("{height}x{width}_c{size}"), draft_partition(height, width, size).unwrap());
        assert!(owners.into_iter().map(|owner| owner as f64).eq(case.values(&name)), "{name}");
    }
}
