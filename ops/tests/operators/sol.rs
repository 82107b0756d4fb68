//! Sol attention: its routes and its results.

mod golden;

use crate::approximate::assert_near;
use crate::memory::{Layout, unbacked};
use crate::reference::routed::{BLOCK, INT8_LIMIT, Routed};
use crate::rig::{Rig, on_each_device};
use crate::routed::{check, refused, run, smooth};
use warploom_ops::runtime::Device;
use warploom_ops::runtime::Element::{Bf16, Bool, F16, F32, I32};
use warploom_ops::runtime::{Stream, Value};
use warploom_ops::{
    SolAttention, SolAttentionRows, StockKernel, TemporalPolicy, TemporalSolAttention, ThresholdType, attention,
    sol_attn, sol_attn_rows, temporal_sol_attn,
};

fn one_head(rig: &Rig, tokens: usize) -> SolAttention<'static> {
    let [q, k, v] = smooth(rig, Bf16, [1, tokens, 1, 128]);
    sol_attn(q, k, v)
}

#[test]
fn thresholds_sinks_and_scales() {
    on_each_device(|rig| {
        let [q, k, v] = smooth(rig, F16, [2, 330, 2, 128]);
        check(rig, SolAttention { tau: 0.5, sink_q: (5, 9), ..sol_attn(q, k, v) });
        let call = one_head(rig, 450);
        check(rig, SolAttention { scale: Some(-0.05), sink_blocks: (6, usize::MAX), ..call });
        check(rig, SolAttention { scale: Some(0.0), token_aug: 256, ..call });
        check(rig, SolAttention { tail: false, tau: -0.5, ..call });
    });
}

#[test]
fn the_lists_may_stay_in_scratch() {
    on_each_device(|rig| {
        let call = SolAttention { topk_ratio: 0.3, ..one_head(rig, 300) };
        assert_eq!(rig.compute(&call)[0], check(rig, call).rows.concat());
    });
}

#[test]
fn top_k_keeps_all_ties() {
    on_each_device(|rig| {
        let call = one_head(rig, 9 * BLOCK);
        let k = rig.changed(call.k, |token, channel, _| rig.at(&call.k, &[0, token % (3 * BLOCK), 0, channel]));
        let routes = check(rig, SolAttention { k, topk_ratio: 0.1, ..call }).routes;
        assert!(routes[0][3..6] == routes[0][6..] && routes[0][6..].contains(&true), "{routes:?}");
    });
}

#[test]
fn top_k_and_thresholds_of_long_rows() {
    on_each_device(|rig| {
        let call = one_head(rig, 790 * BLOCK + 5);
        let q = call.q.slice(1, 1000..1070).unwrap();
        check(rig, SolAttention { q, q_offset: 1000, topk_ratio: 0.03, sink_blocks: (780, 783), ..call });
        let [k, v] = [call.k, call.v].map(|view| view.slice(1, 0..129 * BLOCK).unwrap());
        check(rig, SolAttention { q, k, v, tau: 1.2, ..call });
    });
}

#[test]
fn long_rows_with_dead_tokens_and_a_coarse_branch() {
    on_each_device(|rig| {
        let call = SolAttention { tau: 9.0, ..one_head(rig, 128 * BLOCK + 5) };
        let block_len = Some(rig.tensor(I32, &[129], |block| (1 + block % 3) as f64));
        check(rig, SolAttention { block_len, coarse_gate: Some(call.v), ..call });
    });
}

#[test]
fn ranks_of_more_blocks_than_registers_hold() {
    on_each_device(|rig| {
        for part in [256, 768, 2048] {
            // Each row has every whole number below its length once.
            let blocks = 3 * part + 80;
            let scores = rig.tensor(F32, &[1, 1, 2, blocks], |index| (index * 11 % blocks) as f64);
            let [cuts, ties] = [F32, I32].map(|element| rig.output(element, &[1, 1, 2], Layout::Contiguous));
            rig.device.upload(cuts.address(), &[0; 8], Stream::DEFAULT).unwrap();
            let [rank, none, part] = [100, 0, part as i32].map(Value::from);
            let arguments = [scores.into(), rank, none, none, false.into(), part, cuts.into(), ties.into()];
            rig.operators.kernel(StockKernel::RankBlocks).unwrap().launch(&arguments, Stream::DEFAULT).unwrap();
            rig.fetch(Stream::DEFAULT).unwrap();
            assert_eq!(rig.line(&cuts, &[0, 0], 2), [(blocks - 100) as f64; 2]);
            assert_eq!(rig.line(&ties, &[0, 0], 2), [1.0; 2]);
            rig.retire(&[cuts, ties]).unwrap();
        }
    });
}

#[test]
fn top_k_with_nothing_to_rank() {
    on_each_device(|rig| {
        check(rig, SolAttention { topk_ratio: 0.9, sink_blocks: (0, 3), ..one_head(rig, 250) });
    });
}

#[test]
fn key_biases_of_every_type_and_shape() {
    on_each_device(|rig| {
        let [q, k, v] = smooth(rig, Bf16, [2, 200, 1, 128]);
        let hides_a_block = |index: usize| if index < BLOCK { f64::NEG_INFINITY } else { (index as f64).sin() };
        for key_bias in [
            rig.tensor(Bool, &[2, 1, 1, 200], |index| f64::from(index % 3 > 0)),
            rig.tensor(F16, &[200], hides_a_block),
            rig.tensor(Bf16, &[2, 200], hides_a_block),
            rig.random(F32, &[1, 200]),
        ] {
            check(rig, SolAttention { key_bias: Some(key_bias), ..sol_attn(q, k, v) });
        }
        let key_bias = Some(rig.tensor(Bool, &[200], |_| 0.0));
        let rows = check(rig, SolAttention { key_bias, tail: false, ..sol_attn(q, k, v) }).rows;
        assert!(rows.concat().iter().all(|&value| value == 0.0));
    });
}

#[test]
fn dead_tokens_may_hold_anything() {
    let (given, live) = ([64, -3, 17, 999, 1, 40], [64, 1, 17, 64, 1, 10]);
    on_each_device(|rig| {
        let spoil = |token: usize, _, value| if token % BLOCK < live[token / BLOCK] { value } else { f64::NAN };
        let [q, k, v] = smooth(rig, F16, [1, 330, 1, 128]).map(|view| rig.changed(view, spoil));
        let (block_len, coarse_gate) = (Some(rig.tensor(I32, &[6], |block| given[block].into())), Some(v));
        check(rig, SolAttention { block_len, ..sol_attn(q, k, v) });
        check(
            rig,
            SolAttention { block_len, coarse_gate, key_bias: Some(rig.random(F32, &[330])), ..sol_attn(q, k, v) },
        );
    });
}

#[test]
fn an_outlier_channel_and_a_shared_key_offset() {
    on_each_device(|rig| {
        let [q, k, v] = smooth(rig, F16, [1, 330, 1, 128]);
        let loud = |view| rig.changed(view, |_, channel, value| if channel == 5 { 6.0 * value } else { value });
        check(rig, sol_attn(loud(q), loud(k), v));
        let k = rig.changed(k, |_, channel, value| value + 56.0 * (channel as f64).sin());
        check(rig, sol_attn(q, k, v));
        check(rig, sol_attn_rows(q, k, v));
    });
}

#[test]
fn one_dominant_key_with_a_long_flat_tail() {
    on_each_device(|rig| {
        // The first key has half of the weight, and the blocks that are left out nearly all the rest.
        let (keys, call) = (32 * BLOCK, one_head(rig, 32 * BLOCK));
        let lead = (keys as f64).ln() / 128f64.sqrt();
        let q = rig.changed(call.q.slice(1, 0..BLOCK).unwrap(), |_, _, _| 1.0);
        let k = rig.changed(call.k, |key, _, value| if key == 0 { lead } else { 0.001 * value });
        let v = rig.changed(call.v, |key, _, value| if key == 0 { 0.0 } else { 1.0 + 0.1 * value });
        let found = run(rig, &SolAttention { return_route: true, ..sol_attn(q, k, v) }, Layout::Contiguous);
        assert!(found.routes[0].iter().filter(|&&kept| kept).count() < 4);
        let [q, k, v] = [q, k, v].map(|view| view.transpose(1, 2).unwrap());
        let dense = rig.expected(&attention(q, k, v), q.shape());
        // The 127 keys in the first one's tile do round to nothing. Wholly losing the tail would be an error of 1.
        assert_near(&found.rows.concat(), &dense[0], 0.05, "the tail");
    });
}

#[test]
fn a_bias_far_below_zero_on_every_key_changes_nothing() {
    on_each_device(|rig| {
        let key_bias = Some(rig.tensor(F32, &[150], |_| -1e4));
        check(rig, SolAttention { key_bias, sink_blocks: (0, 3), ..one_head(rig, 150) });
    });
}

#[test]
fn row_tails_lose_nothing_to_the_means_of_blocks() {
    on_each_device(|rig| {
        let [q, k, v] = [0; 3].map(|_| rig.random(Bf16, &[1, 256, 1, 128]));
        let means = rig.normal(F32, &[4, 128], 3.0);
        let k = rig.changed(k, |key, channel, value| 0.5 * value + rig.at(&means, &[key / BLOCK, channel]));
        check(rig, SolAttentionRows { int8_qk: true, ..sol_attn_rows(q, k, v) });
    });
}

#[test]
fn row_tails_in_every_arithmetic() {
    on_each_device(|rig| {
        for element in [F16, Bf16] {
            let [q, k, v] = smooth(rig, element, [1, 330, 2, 128]);
            for (int8_qk, int8_pv) in [(false, false), (true, false), (true, true)] {
                check(rig, SolAttentionRows { int8_qk, int8_pv, ..sol_attn_rows(q, k, v) });
            }
        }
    });
}

#[test]
fn row_tails_with_exact_thresholds_and_sink_tokens() {
    on_each_device(|rig| {
        let [q, k, v] = smooth(rig, Bf16, [1, 520, 1, 128]);
        let call =
            SolAttentionRows { thresh_type: ThresholdType::Exact, tau: 0.7, kv_splits: 4, ..sol_attn_rows(q, k, v) };
        check(rig, SolAttentionRows { sink_tokens: 9, sink_q: (2, 3), ..call });
        check(rig, SolAttentionRows { sink_tokens: 2, sink_start: Some(127), sink_blocks: (7, 8), ..call });
        check(rig, SolAttentionRows { sink_start: Some(70), scale: Some(-0.1), ..call });
    });
}

#[test]
fn a_bad_option_is_named() {
    let [x, long, narrow] = [[1, 100, 2, 128], [1, 200, 2, 128], [1, 100, 2, 64]].map(|shape| unbacked(F16, &shape));
    let (call, one_head) = (sol_attn(x, x, x), x.slice(2, 0..1).unwrap());
    refused("q", sol_attn(narrow, narrow, narrow));
    refused("k", sol_attn(long, x, x));
    refused("k", sol_attn(x, one_head, one_head));
    refused("v", sol_attn(x, x, narrow));
    refused("tau", SolAttention { tau: f32::NAN, ..call });
    refused("topk_ratio", SolAttention { topk_ratio: 1.0, ..call });
    refused("sink_blocks", SolAttention { sink_blocks: (2, 1), ..call });
    refused("sink_q", SolAttention { sink_q: (2, 1), ..call });
    refused("token_aug", SolAttention { token_aug: 100, ..call });
    refused("q_offset", SolAttention { q_offset: 101, ..sol_attn(x, long, long) });
    refused("key_bias", SolAttention { key_bias: Some(unbacked(F32, &[1, 2, 1, 100])), ..call });
    refused("block_len", SolAttention { block_len: Some(unbacked(I32, &[3])), ..call });
    refused("coarse_gate", SolAttention { coarse_gate: Some(x), ..sol_attn(x, long, long) });
    refused("k", sol_attn_rows(x, long, long));
    refused("int8_pv", SolAttentionRows { int8_pv: true, ..sol_attn_rows(x, x, x) });
    refused("kv_splits", SolAttentionRows { kv_splits: 3, ..sol_attn_rows(x, x, x) });
    assert!("full".parse::<ThresholdType>().unwrap_err().to_string().contains("thresh_type"));
}

#[test]
fn a_temporal_policy_is_a_key_bias_for_each_frame() {
    on_each_device(|rig| {
        let (plain, times) = (one_head(rig, 500), [0.0, 0.5]);
        let policy = crate::temporal::policy(rig, [7, 70], [190, 150], &times);
        let [q, k, v] = [plain.q, plain.k, plain.v].map(|view| view.transpose(1, 2).unwrap());
        let call = TemporalSolAttention { sink_q: (7, 8), return_route: true, ..temporal_sol_attn(q, k, v, policy) };
        let outcome = run(rig, &call, Layout::Contiguous);
        let head = plain.head(rig, 0, 0);
        for query in [189, 190, 339, 340, 489, 490] {
            let key_bias = Some(rig.tensor(F32, &[500], |key| crate::temporal::bias(&policy, &times, query, key)));
            let alike = SolAttention { tau: 1.3, sink_blocks: (0, 3), sink_q: (7, 8), key_bias, ..plain };
            let route = alike.route(&head, query / BLOCK);
            assert_eq!(outcome.routes[query / BLOCK], route);
            assert_near(&outcome.rows[query], &alike.row(rig, &head, query, &route), INT8_LIMIT, query);
        }
        refused("tau", TemporalSolAttention { tau: 4.5, ..call });
        refused("sink_q", TemporalSolAttention { sink_q: (0, 9), ..call });
        refused("falloff", TemporalSolAttention { policy: TemporalPolicy { falloff: 0.0, ..policy }, ..call });
    });
}
