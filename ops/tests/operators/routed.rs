//! Running and judging the operators that choose their own blocks, and what must hold for all of them.

use crate::approximate::assert_near;
use crate::memory::{Layout, View, indices, unbacked};
use crate::reference::routed::{BLOCK, Routed};
use crate::rig::{Rig, on_each_device, on_each_gpu};
use warploom_ops::runtime::Element::{self, Bf16};
use warploom_ops::runtime::{Device, Stream};
use warploom_ops::{
    Error, Operator, Output, Precision, SolAttention, SolAttentionRows, SpikeAttention, sol_attn, sol_attn_rows,
    spike_attention,
};

/// What a call gave. Lines are in row-major order.
pub struct Outcome {
    /// The rows of `o`.
    pub rows: Vec<Vec<f64>>,
    /// For each list, whether it names each block.
    pub routes: Vec<Vec<bool>>,
    pub stats: Vec<f64>,
}

/// `[B, T, H, D]` tokens that drift along the sequence and have noise and an offset, as a video's do.
pub fn smooth(rig: &Rig, element: Element, shape: [usize; 4]) -> [View; 3] {
    let [_, _, heads, size] = shape;
    [0.0, 0.5, 1.0].map(|offset| {
        let mut random = fastrand::Rng::with_seed(rig.next_seed());
        let waves: Vec<_> =
            (0..heads * size).map(|_| [random.f64() * 0.03, random.f64() * 7.0, random.f64() - 0.5]).collect();
        rig.tensor(element, &shape, |index| {
            let [frequency, phase, level] = waves[index % waves.len()];
            ((index / waves.len()) as f64 * frequency + phase).sin() + 4.0 * offset * level + random.f64() - 0.5
        })
    })
}

/// Runs a call that returns its route, and checks the form of its lists and the memory round its outputs.
pub fn run(rig: &Rig, call: &impl Operator, layout: Layout) -> Outcome {
    let outputs = launch(rig, call, layout);
    let lines = |view: &View| {
        let (&length, outer) = view.shape().split_last().unwrap();
        indices(outer).map(|index| rig.line(view, &index, length)).collect::<Vec<_>>()
    };
    let [o, stats @ .., lists, counts, _] = &outputs[..] else { panic!("the call returns no route") };
    let routes = lines(lists).iter().zip(lines(counts).concat()).map(|(list, count)| route_of(list, count)).collect();
    let outcome = Outcome { rows: lines(o), routes, stats: stats.iter().flat_map(lines).flatten().collect() };
    retire(rig, &outputs);
    outcome
}

fn launch(rig: &Rig, call: &impl Operator, layout: Layout) -> Vec<View> {
    let allocate = |output: &Output| {
        rig.output(output.element, &output.shape, if output.is_scratch() { Layout::Contiguous } else { layout })
    };
    let outputs: Vec<_> = call.outputs().unwrap().iter().map(allocate).collect();
    if layout == Layout::Contiguous {
        // Poison reads as -1, which would pass for the padding of a list.
        let lists = outputs[outputs.len() - 3];
        let zeros = vec![0; 4 * lists.shape().iter().product::<usize>()];
        rig.device.upload(lists.address(), &zeros, Stream::DEFAULT).unwrap();
    }
    rig.operators.run(call, &outputs, Stream::DEFAULT).unwrap();
    rig.fetch(Stream::DEFAULT).unwrap();
    outputs
}

fn retire(rig: &Rig, outputs: &[View]) {
    let [written @ .., lists, counts, scratch] = outputs else { panic!("the call returns no route") };
    [lists, scratch].into_iter().for_each(|view| rig.forget(view));
    rig.retire(&[written, &[*counts]].concat()).unwrap();
}

fn route_of(list: &[f64], count: f64) -> Vec<bool> {
    let (entries, rest) = list.split_at(count as usize);
    assert!(entries.is_sorted_by(|a, b| a < b) && rest.iter().all(|&entry| entry == -1.0), "{count} of {list:?}");
    (0..list.len()).map(|block| entries.contains(&(block as f64))).collect()
}

#[track_caller]
pub fn check(rig: &Rig, call: impl Routed) -> Outcome {
    check_in(rig, call, Layout::Contiguous)
}

/// Every route must be the reference's. The rows of each block are sampled, the last live one among them.
#[track_caller]
pub fn check_in<Call: Routed>(rig: &Rig, call: Call, layout: Layout) -> Outcome {
    let outcome = run(rig, &call.with_route(), layout);
    let shape = call.outputs().unwrap()[0].shape.clone();
    let [heads, tokens] = if Call::TOKENS_FIRST { [shape[2], shape[1]] } else { [shape[1], shape[2]] };
    let (mut found_routes, mut found, mut expected) = (outcome.routes.iter(), Vec::new(), Vec::new());
    for place in indices(&[shape[0], heads]) {
        let head = call.head(rig, place[0], place[1]);
        for (block, &live) in head.live_queries.iter().enumerate() {
            let route = call.route(&head, block);
            assert_eq!(found_routes.next(), Some(&route), "block {block} of {place:?} in {call:?}");
            for query in (block * BLOCK..block * BLOCK + live).rev().step_by(7) {
                let within = if Call::TOKENS_FIRST { query * heads + place[1] } else { place[1] * tokens + query };
                found.extend(&outcome.rows[place[0] * heads * tokens + within]);
                expected.extend(call.row(rig, &head, query, &route));
            }
        }
    }
    assert_near(&found, &expected, call.limit(), call);
    outcome
}

/// Asserts that a call is refused for this argument.
#[track_caller]
pub fn refused(argument: &str, call: impl Operator) {
    assert!(matches!(call.outputs(), Err(Error::Argument { name, .. }) if name == argument), "{:?}", call.outputs());
}

/// A view with no memory behind it.
pub fn spike_of([q, k, v]: [View; 3]) -> SpikeAttention<'static> {
    let [q, k, v] = [q, k, v].map(|view| view.transpose(1, 2).unwrap());
    spike_attention(q, k, v)
}

#[test]
fn one_token_and_none() {
    on_each_device(|rig| {
        let inputs @ [q, k, v] = smooth(rig, Bf16, [1, 1, 2, 128]);
        check(rig, SolAttention { topk_ratio: 0.5, ..sol_attn(q, k, v) });
        check(rig, sol_attn_rows(q, k, v));
        check(rig, spike_of(inputs));
        check(rig, SpikeAttention { precision: Precision::Int8, ..spike_of(inputs) });
        let empty @ [q, k, v] = smooth(rig, Bf16, [1, 0, 2, 128]);
        run(rig, &sol_attn(q, k, v).with_route(), Layout::Padded);
        run(rig, &sol_attn_rows(q, k, v).with_route(), Layout::Padded);
        let call = SpikeAttention { return_stats: true, ..spike_of(empty) };
        assert_eq!(run(rig, &call.with_route(), Layout::Padded).stats, [0.0, 100.0]);
    });
}

#[test]
fn strided_and_unaligned_views() {
    on_each_device(|rig| {
        for (layout, element) in
            [(Layout::Padded, Bf16), (Layout::OneElementOff, Element::F16), (Layout::Reversed, Bf16)]
        {
            let [q, k, v] = smooth(rig, element, [1, 200, 1, 128]).map(|view| rig.copy(view, layout));
            check_in(rig, SolAttention { coarse_gate: Some(q), ..sol_attn(q, k, v) }, layout);
            for (int8_qk, int8_pv) in [(false, false), (true, false), (true, true)] {
                check_in(rig, SolAttentionRows { int8_qk, int8_pv, ..sol_attn_rows(q, k, v) }, layout);
            }
            let narrow = spike_of([q, k, v].map(|view| view.slice(3, 0..64).unwrap()));
            check_in(rig, SpikeAttention { precision: Precision::Int8, ..narrow }, layout);
        }
    });
}

#[test]
fn scratch_keeps_to_its_budget() {
    for (heads, tokens, size) in [(4, 8192, 128), (4, 32768, 128), (56, 37775, 128), (24, 4608, 64)] {
        let (x, blocks) = (unbacked(Bf16, &[1, tokens, heads, size]), tokens.div_ceil(BLOCK));
        // A map has a score, an entry and a count of tokens for each pair.
        let budget = heads * blocks * (3 * BLOCK * size * 2 * 6 / 10 + 9 * blocks.next_multiple_of(16));
        let mut sizes = vec![SpikeAttention { precision: Precision::Int8, ..spike_of([x; 3]) }.scratch_bytes()];
        if size == 128 {
            let key_bias = Some(unbacked(Element::F32, &[tokens]));
            sizes.push(SolAttention { key_bias, coarse_gate: Some(x), ..sol_attn(x, x, x) }.scratch_bytes());
            sizes.push(SolAttentionRows { int8_qk: true, int8_pv: true, ..sol_attn_rows(x, x, x) }.scratch_bytes());
        }
        sizes.into_iter().map(Result::unwrap).for_each(|bytes| assert!(bytes <= budget, "{bytes} of {budget}"));
    }
}

/// The guards round the scratch show that a call stays within the size that it reported.
#[test]
#[ignore = "needs a GPU"]
fn long_sequences_stay_within_their_scratch() {
    fn check_last_head<Call: Routed>(rig: &Rig, call: Call) {
        let (call, head) = (call.with_route(), call.head(rig, 0, 3));
        let outputs = launch(rig, &call, Layout::Contiguous);
        let (blocks, mut found, mut expected) = (head.live_queries.len(), Vec::new(), Vec::new());
        let o = if Call::TOKENS_FIRST { outputs[0].transpose(1, 2).unwrap() } else { outputs[0] };
        for block in [0, blocks / 3, blocks - 1] {
            let (route, list) = (call.route(&head, block), [0, 3, block]);
            assert_eq!(route_of(&rig.line(&outputs[1], &list, blocks), rig.at(&outputs[2], &list)), route);
            for query in (block * BLOCK..(block + 1) * BLOCK).step_by(9) {
                found.extend(rig.line(&o, &[0, 3, query], 128));
                expected.extend(call.row(rig, &head, query, &route));
            }
        }
        let error = assert_near(&found, &expected, call.limit(), call);
        println!("{}: {blocks} blocks: relative L2 error {error:.2e}", rig.name);
        retire(rig, &outputs);
    }
    for tokens in [8192, 32768] {
        on_each_gpu(|rig| {
            let inputs @ [q, k, v] = smooth(rig, Bf16, [1, tokens, 4, 128]);
            check_last_head(rig, SolAttention { topk_ratio: 0.2, ..sol_attn(q, k, v) });
            check_last_head(rig, SolAttention { tau: 1.3, ..sol_attn(q, k, v) });
            check_last_head(rig, sol_attn_rows(q, k, v));
            check_last_head(rig, SpikeAttention { precision: Precision::Int8, ..spike_of(inputs) });
        });
    }
}
