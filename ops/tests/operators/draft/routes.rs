//! Which pairs of blocks Draft attention keeps.

use super::*;

#[test]
fn every_map_on_blocks_of_one_two_and_many_tokens() {
    on_each_device(|rig| {
        for (video, size) in [([4, 1, 1], 64), ([3, 2, 1], 64), ([2, 5, 13], 128)] {
            let call = gaussian(rig, F16, video, 1, [1, size]);
            check(rig, Call { diag_jensen: true, ..call });
            check(rig, Call { maxpool_weight: 0.3, ..call });
            check(rig, Call { draftmap_proxy: DraftProxy::KTailR1, ..call });
            check(rig, Call { draftmap_proxy: DraftProxy::KTailR2, ..call });
        }
        let call = Call { query_block_size: 128, ..gaussian(rig, Bf16, [3, 9, 11], 0, [1, 64]) };
        check(rig, Call { diag_jensen: true, ..call });
        check(rig, Call { maxpool_weight: 1.0, ..call });
    });
}

#[test]
fn ties_go_to_the_earlier_pair() {
    on_each_device(|rig| {
        // The map has several parts and tiles, and each class ends in another part.
        let call = gaussian(rig, F16, [67, 1, 1], 0, [1, 64]);
        let level = rig.changed(call.q, |_, _, _| 0.0);
        let routes = check(rig, Call { q: level, sparsity_ratio: 0.7, int8_ratio: 0.9, fp16_ratio: 0.1, ..call });
        assert_eq!(routes[0], [vec![3; 135], vec![2; 1212], vec![0; 67 * 67 - 1347]].concat());
    });
}

#[test]
fn the_budget_may_end_among_subnormal_shares_or_zeros() {
    on_each_device(|rig| {
        let call = gaussian(rig, F16, [20, 1, 1], 0, [1, 64]);
        let call = Call { q: rig.changed(call.q, |_, _, value| 8.0 * value), int8_ratio: 0.0, fp16_ratio: 1.0, ..call };
        let mut map = Head::new(rig, &call, 0).map();
        map.sort_by(|a, b| b.total_cmp(a));
        for (kept, is_zero) in [(200, false), (380, true)] {
            assert!(map[kept] < 2f64.powi(-14) && (map[kept] == 0.0) == is_zero, "{}", map[kept]);
            check(rig, Call { sparsity_ratio: 1.0 - kept as f64 / 400.0, ..call });
        }
    });
}

#[test]
fn anchors_displace_the_worst_pairs() {
    on_each_device(|rig| {
        // Three patches in a row make 7 anchors in each frame.
        let call = Call { enable_anchors: true, ..gaussian(rig, Bf16, [2, 1, 130], 0, [1, 64]) };
        let only_anchors = check(rig, Call { sparsity_ratio: 1.0 - 14.0 / 36.0, ..call });
        assert_eq!(only_anchors[0][..12], [2, 2, 0, 0, 0, 0, 2, 2, 2, 0, 0, 0]);
        check(rig, Call { sparsity_ratio: 0.4, fp16_ratio: 0.2, int8_ratio: 0.8, ..call });
        check(rig, Call { q: rig.changed(call.q, |_, _, _| 0.0), sparsity_ratio: 0.5, ..call });
    });
}
