//! Sol attention against recorded routes and results.

use super::*;
use crate::vectors::Case;

fn call_of(rig: &Rig, case: &Case) -> SolAttention<'static> {
    let ([mut q, k, v], arguments) = (case.inputs(rig), case.arguments());
    if let Some(rows) = case.metadata("q_rows") {
        let [start, end]: [usize; 2] = serde_json::from_str(&rows).unwrap();
        q = q.slice(1, start..end).unwrap();
    }
    let number = |name: &str| arguments[name].as_f64();
    let pair = |name: &str| serde_json::from_value(arguments[name].clone()).unwrap_or((0, 0));
    SolAttention {
        tau: number("tau").unwrap_or(1.0) as f32,
        scale: number("scale").map(|scale| scale as f32),
        sink_blocks: pair("sink_blocks"),
        sink_q: pair("sink_q"),
        key_bias: case.upload(rig, "key_bias"),
        topk_ratio: number("topk_ratio").unwrap_or(0.0),
        tail: arguments["tail"].as_bool().unwrap_or(true),
        block_len: case.upload(rig, "block_len"),
        coarse_gate: case.upload(rig, "coarse_gate"),
        q_offset: number("q_offset").unwrap_or(0.0) as usize,
        ..sol_attn(q, k, v)
    }
}

#[test]
#[ignore = "needs WARPLOOM_VECTORS"]
fn routes_and_results() {
    on_each_device(|rig| {
        for name in ["default", "batch", "block-len-coarse", "key-bias", "q-offset", "sinks", "topk"] {
            let case = Case::open(&format!("sol_attn--{name}"));
            let call = call_of(rig, &case);
            let outcome = check(rig, call);
            let route: Vec<_> = case.tensor("route").unwrap().to_f64().iter().map(|&mark| mark == 1.0).collect();
            assert_eq!(outcome.routes.concat(), route, "{name}");
            let (live, out) = (call.head(rig, 0, 0).live_queries, case.tensor("out").unwrap().to_f64());
            let tokens = (0..outcome.rows.len()).map(|row| row / call.q.shape()[2] % call.q.shape()[1]);
            let rows = tokens.zip(outcome.rows.iter().zip(out.chunks(128)));
            let (found, expected): (Vec<f64>, Vec<f64>) = (rows
                .filter(|(token, _)| token % BLOCK < live[token / BLOCK]))
            .flat_map(|(_, (found, expected))| found.iter().copied().zip(expected.iter().copied()))
            .unzip();
            println!("{}: {name}: relative L2 error {:.4}", rig.name, assert_near(&found, &expected, INT8_LIMIT, name));
        }
    });
}

#[test]
#[ignore = "needs WARPLOOM_VECTORS"]
fn the_temporal_case() {
    let case = Case::open("temporal_sol_attn--policy");
    on_each_device(|rig| {
        let [q, k, v] = case.inputs(rig).map(|view| view.transpose(1, 2).unwrap());
        let found = rig.compute(&temporal_sol_attn(q, k, v, crate::temporal::golden::policy_of(rig, &case))).remove(0);
        // With one head, the order of the axes makes no difference.
        let error = assert_near(&found, &case.tensor("out").unwrap().to_f64(), INT8_LIMIT, &rig.name);
        println!("{}: relative L2 error {error:.4}", rig.name);
    });
}
