//! Dense attention with a temporal policy.

use crate::approximate::assert_near;
use crate::attention::one_head;
use crate::rig::{Rig, on_each_device};
use warploom_ops::runtime::Element::{F16, F32};
use warploom_ops::{Attention, Operator, TemporalPolicy, temporal_int8_attention};

/// Each of `source` and `target` is the first token and the rows of a frame.
pub fn policy(rig: &Rig, source: [usize; 2], target: [usize; 2], times: &[f64]) -> TemporalPolicy<'static> {
    TemporalPolicy {
        source_start: source[0],
        source_stop: source[0] + source[1] * times.len(),
        target_start: target[0],
        target_stop: target[0] + target[1] * times.len(),
        source_frame_rows: source[1],
        target_frame_rows: target[1],
        frame_times: rig.tensor(F32, &[times.len()], |frame| times[frame]),
        strength: 2.0,
        window: 0.2,
        falloff: 0.25,
        cap: 6.0,
    }
}

pub fn bias(policy: &TemporalPolicy, times: &[f64], query: usize, key: usize) -> f64 {
    let is_target = (policy.target_start..policy.target_stop).contains(&query);
    if !is_target || !(policy.source_start..policy.source_stop).contains(&key) {
        return 0.0;
    }
    let own = times[(query - policy.target_start) / policy.target_frame_rows];
    let other = times[(key - policy.source_start) / policy.source_frame_rows];
    let distance = ((own - other).abs() - f64::from(policy.window)).max(0.0) / f64::from(policy.falloff);
    -(f64::from(policy.strength) * distance * distance).min(policy.cap.into())
}

#[test]
fn it_equals_the_bias_as_a_mask() {
    on_each_device(|rig| {
        let many: Vec<_> = (0..40).map(|frame| f64::from(frame) * 0.03).collect();
        let harsh = TemporalPolicy { strength: 1e30, cap: 3e38, ..policy(rig, [0, 128], [260, 9], &[0.0, 1.0]) };
        let long = policy(rig, [7, 260], [530, 20], &[0.0, 0.5]);
        // Two frames end inside the first tile of keys, and the third on its edge.
        let short = policy(rig, [8, 40], [210, 4], &[0.0, 0.6, 0.3, 0.9, 0.0]);
        let cases = [long, short, policy(rig, [3, 1], [150, 3], &many), harsh];
        for policy in cases {
            let (tokens, times) = (policy.target_stop + 5, rig.values(&policy.frame_times));
            let call = one_head(rig, F16, tokens, tokens, 128);
            let found = rig.compute(&temporal_int8_attention(call.q, call.k, call.v, policy)).remove(0);
            // The queries from just before the target on.
            let first = policy.target_start - 5;
            let q = call.q.slice(2, first..tokens).unwrap();
            let mask = rig
                .tensor(F32, &[tokens - first, tokens], |at| bias(&policy, &times, first + at / tokens, at % tokens));
            let expected = rig.expected(&Attention { q, attn_mask: Some(mask), ..call }, q.shape());
            assert_near(&found[first * 128..], &expected[0], 0.02, policy);
        }
    });
}

#[test]
fn padding_does_not_outrank_keys_that_are_all_far_below_zero() {
    on_each_device(|rig| {
        // The first frame's keys score 10⁶, less the cap for the last frame's queries, and all others -8.5·10⁵.
        let policy = TemporalPolicy { strength: 1e30, cap: 1.7e6, ..policy(rig, [0, 20], [40, 2], &[0.0, 1.0]) };
        let call = one_head(rig, F16, 44, 44, 128);
        let k = rig.tensor(F16, call.k.shape(), |at| if at / 128 < 20 { 600.0 } else { -500.0 });
        let q = rig.tensor(F16, call.q.shape(), |_| 150.0);
        let found = rig.compute(&temporal_int8_attention(q, k, call.v, policy)).remove(0);
        let mask = rig.tensor(F32, &[44, 44], |at| bias(&policy, &[0.0, 1.0], at / 44, at % 44));
        let expected = rig.expected(&Attention { q, k, attn_mask: Some(mask), ..call }, q.shape());
        assert_near(&found, &expected[0], 0.02, policy);
    });
}

#[test]
fn bad_policies_are_refused_by_name() {
    on_each_device(|rig| {
        let (x, good) = (rig.random(F16, &[1, 1, 20, 128]), policy(rig, [0, 2], [6, 3], &[0.0, 1.0]));
        for (name, policy) in [
            ("source_stop", TemporalPolicy { source_stop: 5, ..good }),
            ("target_frame_rows", TemporalPolicy { target_frame_rows: 0, ..good }),
            ("target_start", TemporalPolicy { target_start: 3, target_stop: 9, ..good }),
            ("target_stop", TemporalPolicy { target_start: 15, target_stop: 21, ..good }),
            ("falloff", TemporalPolicy { falloff: 0.0, ..good }),
            ("cap", TemporalPolicy { cap: f32::NAN, ..good }),
        ] {
            let error = temporal_int8_attention(x, x, x, policy).outputs().unwrap_err().to_string();
            assert!(error.starts_with(&format!("`{name}` is")), "{error}");
        }
    });
}

pub mod golden {
    use super::*;
    use crate::vectors::Case;

    pub fn policy_of(rig: &Rig, case: &Case) -> TemporalPolicy<'static> {
        let fields = &case.arguments()["policy"];
        let (index, number) =
            (|name| fields[name].as_u64().unwrap() as usize, |name| fields[name].as_f64().unwrap() as f32);
        let times: Vec<f64> = serde_json::from_value(fields["frame_times"].clone()).unwrap();
        let source = [index("source_start"), index("source_frame_rows")];
        let target = [index("target_start"), index("target_frame_rows")];
        let [strength, window, falloff, cap] = ["strength", "window", "falloff", "cap"].map(number);
        TemporalPolicy { strength, window, falloff, cap, ..policy(rig, source, target, &times) }
    }

    #[test]
    #[ignore = "needs WARPLOOM_VECTORS"]
    fn the_dense_case() {
        let case = Case::open("temporal_int8_attention--policy");
        on_each_device(|rig| {
            let [q, k, v] = case.inputs(rig).map(|view| view.transpose(1, 2).unwrap());
            let found = rig.compute(&temporal_int8_attention(q, k, v, policy_of(rig, &case))).remove(0);
            let expected = case.tensor("out").unwrap().permute(&[0, 2, 1, 3]).to_f64();
            println!("{}: relative L2 error {:.4}", rig.name, assert_near(&found, &expected, 0.01, &rig.name));
        });
    }
}
