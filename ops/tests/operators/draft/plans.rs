//! What Draft attention works out with no device: refusals, scratch and patches.

use super::*;
use crate::memory::unbacked;

fn described(shape: &[usize], video: [usize; 3], prefix_tokens: usize) -> Call {
    let view = unbacked(Bf16, shape);
    Call { prefix_tokens, ..draft_attention(view, view, view, video) }
}

#[test]
fn scratch_keeps_to_its_budget() {
    let call = described(&[1, 37775, 56, 128], [37, 24, 42], 479);
    // A pair has a logit, a share, and a place in two lists.
    let (padded, maps_and_lists) = (3 * 600 * 64 * 56 * 128 * 2, 56 * 600 * 600 * (4 + 2 + 4 + 4));
    assert!(call.scratch_bytes().unwrap() <= padded * 6 / 10 + maps_and_lists);
    let none = Call { int8_ratio: 0.0, prefix_query_precision: PrefixPrecision::Int8, ..call };
    for alone in
        [Call { fp16_ratio: 1.0, ..none }, Call { nvfp4_ratio: 1.0, ..none }, Call { mxfp8_ratio: 1.0, ..none }]
    {
        assert!(alone.scratch_bytes().unwrap() <= padded * 6 / 10 + maps_and_lists, "{alone:?}");
    }
    let mixed = Call { int8_ratio: 0.9, fp16_ratio: 0.1, ..call };
    assert!(mixed.scratch_bytes().unwrap() <= padded * 12 / 10 + maps_and_lists);
}

#[test]
fn a_bad_option_is_named() {
    let call = described(&[1, 263, 2, 64], [2, 10, 13], 3);
    let (tails, int8_prefix) = (DraftProxy::KTailR1, PrefixPrecision::Int8);
    let refused = [
        ("q", described(&[2, 263, 2, 64], [2, 10, 13], 3)),
        ("q", described(&[1, 263, 2, 96], [2, 10, 13], 3)),
        ("k", Call { k: call.k.slice(2, 0..1).unwrap(), ..call }),
        ("video_shape", Call { prefix_tokens: 4, ..call }),
        ("video_shape", described(&[1, 3, 2, 64], [0, 10, 13], 3)),
        ("video_shape", described(&[1, 3, 2, 64], [2, 0, 13], 3)),
        ("video_shape", described(&[1, 1 << 20, 2, 64], [1, 1 << 10, 1 << 10], 0)),
        ("video_shape", described(&[1, 1 << 20, 2, 64], [1 << 20, 1, 1], 0)),
        ("video_shape", Call { video_shape: [usize::MAX; 3], ..call }),
        ("sparsity_ratio", Call { sparsity_ratio: 1.0, ..call }),
        ("sparsity_ratio", Call { sparsity_ratio: -0.1, ..call }),
        ("sparsity_ratio", Call { sparsity_ratio: f64::NAN, ..call }),
        ("query_block_size", Call { query_block_size: 32, ..call }),
        ("fp16_ratio", Call { fp16_ratio: -0.5, int8_ratio: 1.5, ..call }),
        ("int8_ratio", Call { fp16_ratio: 1e-5, ..call }),
        ("mxfp8_ratio", Call { int8_ratio: 0.5, mxfp8_ratio: 0.5, ..call }),
        ("prefix_kv_precision", Call { prefix_kv_precision: PrefixPrecision::Mxfp8, ..call }),
        ("prefix_kv_precision", Call { int8_ratio: 0.0, mxfp8_ratio: 1.0, prefix_kv_precision: int8_prefix, ..call }),
        ("maxpool_weight", Call { maxpool_weight: 1.5, ..call }),
        ("diag_jensen", Call { diag_jensen: true, maxpool_weight: 0.5, ..call }),
        ("maxpool_weight", Call { maxpool_weight: 0.5, draftmap_proxy: tails, ..call }),
        ("draftmap_proxy", Call { draftmap_proxy: tails, query_block_size: 128, ..call }),
        ("nvfp4_scales", Call { nvfp4_scales: [1.0, 0.0, 1.0], ..call }),
        ("nvfp4_scales", Call { nvfp4_scales: [1.0, 1.0, f64::INFINITY], ..call }),
        ("enable_anchors", Call { enable_anchors: true, ..call }),
    ];
    call.outputs().unwrap();
    for (expected, call) in refused {
        let outcome = call.outputs();
        assert!(matches!(outcome, Err(Error::Argument { name, .. }) if name == expected), "{expected}: {outcome:?}");
    }
    assert!(DraftProxy::named("median").unwrap_err().to_string().contains("mean, k_tail_r1 or k_tail_r2"));
}

#[test]
fn patches_are_even_and_connected() {
    for (height, width) in
        (1..=24).flat_map(|height| [1, 2, 7, 19, 40].map(|width| (height, width))).chain([(135, 240)])
    {
        let owners = draft_partition(height, width, 64).unwrap();
        let count = owners.len().div_ceil(64);
        for patch in 0..count {
            let mut reached = vec![owners.iter().position(|&owner| owner == patch).unwrap()];
            let mut left: Vec<_> = (reached[0] + 1..owners.len()).filter(|&cell| owners[cell] == patch).collect();
            assert!((owners.len() / count..=owners.len().div_ceil(count)).contains(&(left.len() + 1)));
            while let Some(a) = reached.pop() {
                let touches = |b: &mut usize| (a / width).abs_diff(*b / width) + (a % width).abs_diff(*b % width) == 1;
                reached.extend(left.extract_if(.., touches));
            }
            assert!(left.is_empty(), "patch {patch} of {height} × {width}");
        }
    }
}
