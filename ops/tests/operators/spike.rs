use crate::memory::{Layout, unbacked};
use crate::reference::routed::BLOCK;
use crate::rig::on_each_device;
use crate::routed::{check, refused, run, smooth, spike_of};
use warploom_ops::runtime::Element::{Bf16, F16};
use warploom_ops::{Precision, SpikeAttention};

#[test]
fn both_precisions_and_head_sizes() {
    on_each_device(|rig| {
        for (element, size, precision) in [
            (F16, 64, Precision::Exact),
            (Bf16, 128, Precision::Exact),
            (Bf16, 64, Precision::Int8),
            (F16, 128, Precision::Int8),
        ] {
            check(rig, SpikeAttention { precision, ..spike_of(smooth(rig, element, [1, 460, 2, size])) });
        }
    });
}

#[test]
fn thresholds_caps_and_sinks() {
    on_each_device(|rig| {
        let call = spike_of(smooth(rig, Bf16, [1, 520, 1, 64]));
        let kept = |call| check(rig, call).routes.concat().into_iter().filter(|&is_kept| is_kept).count();
        assert_eq!(kept(SpikeAttention { tau: 0.0, event_cap_pct: 1.0, ..call }), 81);
        assert_eq!(kept(SpikeAttention { event_cap_pct: 0.01, ..call }), 9);
        assert_eq!(kept(SpikeAttention { event_cap_pct: 0.01, sink_tokens: 65, ..call }), 25);
        check(rig, SpikeAttention { tau: 0.7, event_cap_pct: 0.45, sink_tokens: 3, scale: Some(-0.1), ..call });
        check(rig, SpikeAttention { tau: 1.0, ..call });
    });
}

#[test]
fn long_rows_keep_to_the_cap() {
    on_each_device(|rig| {
        let call = spike_of(smooth(rig, Bf16, [1, 128 * BLOCK + 5, 1, 64]));
        check(rig, SpikeAttention { event_cap_pct: 0.015, ..call });
    });
}

#[test]
fn equal_keys_all_pass_even_where_the_last_block_is_short() {
    on_each_device(|rig| {
        let [q, k, v] = smooth(rig, F16, [1, 333, 1, 128]);
        let k = k.slice(1, 0..1).unwrap().broadcast(q.shape()).unwrap();
        let call = SpikeAttention { event_cap_pct: 1.0, return_route: true, ..spike_of([q, k, v]) };
        assert!(run(rig, &call, Layout::Contiguous).routes.concat().into_iter().all(|is_kept| is_kept));
    });
}

#[test]
fn ties_go_to_the_earlier_block() {
    const BLOCKS: usize = 40;
    on_each_device(|rig| {
        let shape = [1, BLOCKS * BLOCK, 1, 64];
        let [q, _, v] = smooth(rig, F16, shape);
        let same_in_each_block = rig.tensor(F16, &shape, |index| ((index % (BLOCK * 64)) as f64).sin());
        let call = SpikeAttention { tau: 0.5, event_cap_pct: 0.85, ..spike_of([q, same_in_each_block, v]) };
        assert_eq!(check(rig, call).routes[39], Vec::from_iter((0..BLOCKS).map(|block| block < 33 || block == 39)));
    });
}

#[test]
fn stats_count_the_kept_pairs() {
    on_each_device(|rig| {
        let call = SpikeAttention { tau: 0.6, return_stats: true, ..spike_of(smooth(rig, Bf16, [2, 330, 3, 64])) };
        let outcome = check(rig, call);
        let pairs = outcome.routes.concat();
        let percentage = 100.0 * pairs.iter().filter(|&&is_kept| is_kept).count() as f64 / pairs.len() as f64;
        assert!((outcome.stats[0] - percentage).abs() < 1e-4 && (outcome.stats[1] + percentage - 100.0).abs() < 1e-4);
    });
}

#[test]
fn a_bad_option_is_named() {
    let [x, long, wide] = [[1, 100, 2, 64], [1, 200, 2, 64], [1, 100, 2, 96]].map(|shape| unbacked(F16, &shape));
    let call = spike_of([x; 3]);
    refused("q", spike_of([wide; 3]));
    refused("k", spike_of([x, long, long]));
    refused("tau", SpikeAttention { tau: 1.5, ..call });
    refused("event_cap_pct", SpikeAttention { event_cap_pct: 35.0, ..call });
    refused("event_cap_pct", SpikeAttention { event_cap_pct: 0.0, ..call });
    refused("precision", SpikeAttention { precision: Precision::Int8Fp8, ..call });
}
