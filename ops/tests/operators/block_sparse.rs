use crate::attention::{grouped, one_head};
use crate::memory::{Layout, View};
use crate::rig::{Rig, on_each_device};
use warploom_ops::runtime::Element::{Bf16, F16, I32};
use warploom_ops::{Attention, BlockSparseAttention, block_sparse_attention};

const BLOCK_SIZES: [(usize, usize); 4] = [(64, 64), (64, 128), (128, 64), (128, 128)];

/// Gives the lists of every head in turn these lengths. Each names blocks in a random order, past its length too.
pub fn sparse(
    rig: &Rig,
    Attention { q, k, v, .. }: Attention<'static>,
    block_size: (usize, usize),
    lengths: &[usize],
) -> BlockSparseAttention<'static> {
    let (&[batch, heads, queries, _], blocks) = (q.shape(), k.shape()[2].div_ceil(block_size.1)) else {
        panic!("queries have four axes")
    };
    let most = *lengths.iter().max().unwrap();
    let shape = [batch, heads, queries.div_ceil(block_size.0), most];
    let (mut random, mut order) = (fastrand::Rng::with_seed(rig.next_seed()), Vec::from_iter(0..blocks));
    let indices = rig.tensor(I32, &shape, |index| {
        if index % most == 0 {
            random.shuffle(&mut order);
        }
        order[index % most] as f64
    });
    let counts = rig.tensor(I32, &shape[..3], |list| lengths[list % lengths.len()] as f64);
    BlockSparseAttention { block_size, ..block_sparse_attention(q, k, v, indices, counts) }
}

fn integers(rig: &Rig, shape: &[usize], values: &[i32]) -> View {
    rig.tensor(I32, shape, |index| values[index].into())
}

#[test]
fn every_block_size_with_tails_and_an_empty_list() {
    on_each_device(|rig| {
        for (block_size, element) in BLOCK_SIZES.into_iter().zip([F16, Bf16, Bf16, F16]) {
            let dense = one_head(rig, element, 2 * block_size.0 + 5, 2 * block_size.1 + 13, 64);
            rig.check(&sparse(rig, dense, block_size, &[2, 0, 3]));
        }
    });
}

#[test]
fn lists_as_long_as_the_ring_and_one_longer() {
    #[derive(serde::Deserialize)]
    struct Schedule {
        depth: usize,
    }
    on_each_device(|rig| {
        rig.device.hold_one_cluster();
        for size in [64, 128] {
            let dense = grouped(rig, Bf16, [1, 7, 8, 128], 1, 20 * size - 9);
            let probe = sparse(rig, dense, (size, size), &[20]);
            let outputs = rig.outputs(&probe, Layout::Contiguous);
            let variant = rig.candidates(&probe, &outputs)[0].1;
            let depth = ron::from_str::<Schedule>(&variant.schedule).unwrap().depth;
            // A step may take two entries of the list, or half of one.
            let filled = (depth * variant.tiles["BN"] as usize).div_ceil(size);
            let counts = [0, 1, 2, depth, depth + 1, filled, filled + 1];
            let block_counts = rig.tensor(I32, &[1, 7, 1], |head| counts[head] as f64);
            rig.check_into(&BlockSparseAttention { block_counts, ..probe }, &outputs);
        }
    });
}

#[test]
fn wild_indices_are_passed_over_and_wild_counts_clamped() {
    // Times a block size, the powers of two wrap round to 0 in 32 bits.
    let lists = [[-1, 1, 3, 0], [i32::MAX, i32::MIN, 1 << 26, 1 << 25], [2, 1 << 26, 2, 0], [0, 1, 2, 0], [1, 0, 2, 1]];
    let counts = [4, 4, i32::MAX, -1, i32::MIN];
    on_each_device(|rig| {
        for block_size in [(64, 64), (128, 64), (128, 128)] {
            let Attention { q, k, v, .. } = grouped(rig, F16, [1, 5, 8, 64], 1, 2 * block_size.1 + 7);
            let (indices, counts) = (integers(rig, &[5, 1, 4], lists.as_flattened()), integers(rig, &[5, 1], &counts));
            rig.check(&BlockSparseAttention { block_size, ..block_sparse_attention(q, k, v, indices, counts) });
        }
    });
}

#[test]
fn blocks_that_are_not_listed_do_not_count() {
    on_each_device(|rig| {
        for block_size in [(64, 64), (128, 64)] {
            let q = rig.random(F16, &[1, 1, 8, 64]);
            let only_block_one = |index: usize| if index / (64 * 64) == 1 { (index as f64).cos() } else { f64::NAN };
            let [k, v] = [(); 2].map(|()| rig.tensor(F16, &[1, 1, 192, 64], only_block_one));
            let (indices, counts) = (integers(rig, &[1, 2], &[1, 2]), integers(rig, &[1], &[1]));
            rig.check(&BlockSparseAttention { block_size, ..block_sparse_attention(q, k, v, indices, counts) });
        }
    });
}

#[test]
fn grouped_heads_and_lists_that_broadcast() {
    on_each_device(|rig| {
        let call = sparse(rig, grouped(rig, Bf16, [2, 4, 9, 64], 2, 150), (64, 64), &[1, 2, 0]);
        rig.check(&call);
        let first = |view: View, axis| view.slice(axis, 0..1).unwrap();
        let (block_indices, block_counts) = (first(call.block_indices, 0), first(call.block_counts, 1));
        rig.check(&BlockSparseAttention { block_indices, block_counts, ..call });
    });
}

#[test]
fn head_sizes_and_scales() {
    on_each_device(|rig| {
        let plain = [40, 72, 80, 96, 160].map(|size| (size, None));
        for (size, scale) in plain.into_iter().chain([(37, Some(-0.2)), (128, Some(0.0)), (256, Some(0.1))]) {
            rig.check(&BlockSparseAttention { scale, ..sparse(rig, one_head(rig, F16, 30, 77, size), (64, 64), &[2]) });
        }
    });
}

#[test]
fn no_keys_no_queries_and_no_room_in_the_lists() {
    on_each_device(|rig| {
        for (queries, keys, most) in [(5, 0, 1), (0, 5, 1), (5, 70, 0)] {
            let Attention { q, k, v, .. } = one_head(rig, F16, queries, keys, 64);
            let lists = queries.div_ceil(64);
            rig.check(&block_sparse_attention(
                q,
                k,
                v,
                integers(rig, &[lists, most], &[0]),
                integers(rig, &[lists], &[1]),
            ));
        }
    });
}

#[test]
fn every_layout() {
    on_each_device(|rig| {
        let call = sparse(rig, grouped(rig, F16, [1, 2, 66, 40], 2, 130), (64, 64), &[2, 1, 0, 1]);
        for layout in Layout::STRIDED {
            let [q, k, v, block_indices, block_counts] =
                [call.q, call.k, call.v, call.block_indices, call.block_counts].map(|view| rig.copy(view, layout));
            rig.check_into(&block_sparse_attention(q, k, v, block_indices, block_counts), &rig.outputs(&call, layout));
        }
    });
}

#[test]
fn offsets_past_two_to_the_31() {
    on_each_device(|rig| {
        let near = sparse(rig, one_head(rig, F16, 130, 130, 128), (64, 64), &[1, 1, 3]);
        let ([q, k, v], o) = rig.far_apart([near.q, near.k, near.v], 1 << 24);
        rig.check_into(&BlockSparseAttention { q, k, v, ..near }, &[o]);
    });
}
