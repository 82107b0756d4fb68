//! Draft attention: its map, its route and its result.

mod golden;
mod plans;
mod routes;

use crate::approximate::assert_near;
use crate::memory::{Layout, View};
use crate::nvfp4_attention::{NVFP4_LIMIT, has_block_scales, kernels_of};
use crate::reference::draft::Head;
use crate::rig::{Rig, on_each_device, on_each_gpu};
use crate::watched::Request;
use std::sync::Arc;
use warploom_ops::runtime::Element::{self, Bf16, F16};
use warploom_ops::runtime::{Device, HostTensor, Stream, Tensor, Value};
use warploom_ops::{DraftAttention, DraftProxy, Error, Operator, PrefixPrecision, StockKernel};
use warploom_ops::{draft_attention, draft_partition};

type Call = DraftAttention<'static>;

/// Limits on the relative L2 error, for Gaussian inputs.
const EXACT_LIMIT: f64 = 0.005;
const INT8_LIMIT: f64 = 0.030;
const MXFP8_LIMIT: f64 = 0.050;

/// Of the limits for 16 bits, I8·U8, MXFP8 and NVFP4, that of the least precise arithmetic that the call runs.
fn limit(rig: &Rig, call: &Call, [exact, int8, mxfp8, nvfp4]: [f64; 4]) -> f64 {
    let (is_native, prefix) = (has_block_scales(rig, call.query_block_size), call.prefix_kv_precision);
    if is_native && (call.nvfp4_ratio > 0.0 || prefix == PrefixPrecision::Nvfp4) {
        nvfp4
    } else if is_native && (call.mxfp8_ratio > 0.0 || prefix == PrefixPrecision::Mxfp8) {
        mxfp8
    } else if call.fp16_ratio == 1.0 && [prefix, call.prefix_query_precision] == [PrefixPrecision::Auto; 2] {
        exact
    } else {
        int8
    }
}

/// What a call gave. All but `o` are by head.
struct Found {
    o: View,
    maps: Vec<Vec<f64>>,
    routes: Vec<Vec<u8>>,
}

/// Also checks that the lists agree with the classes.
fn run(rig: &Rig, call: &Call, layout: Layout) -> Found {
    let (call, device): (_, Arc<dyn Device>) = (Call { return_route: true, ..*call }, rig.device.clone());
    let (wanted, o) = (call.outputs().unwrap(), rig.output(call.q.element(), call.q.shape(), layout));
    let others: Vec<_> = wanted[1..]
        .iter()
        .map(|output| Tensor::uninitialized(&device, output.element, &output.shape).unwrap())
        .collect();
    let (mut shares, blocks) = (Vec::new(), wanted[1].shape[2]);
    let outputs: Vec<_> = [o].into_iter().chain(others.iter().map(Tensor::view)).collect();
    let launched = call.launches_on(&rig.operators, &outputs, &mut |kernel, arguments| {
        if let (StockKernel::DraftLists, Value::Tensor(view)) = (kernel, arguments[0]) {
            let mut map = HostTensor::zeros(F16, view.shape());
            device.download(view.address(), map.bytes_mut(), Stream::DEFAULT).unwrap();
            shares.extend(map.to_f64().chunks(view.shape()[2]).flat_map(|row| &row[..blocks]).map(|x| x.abs()));
        }
        rig.operators.kernel(kernel)?.launch(arguments, Stream::DEFAULT)
    });
    launched.unwrap_or_else(|error| panic!("{error}\nin {call:?}"));
    rig.fetch(Stream::DEFAULT).unwrap();
    let [indices, counts, classes] = [0, 1, 2].map(|at| others[at].download(Stream::DEFAULT).unwrap().to_f64());
    for ((list, count), classes) in indices.chunks(blocks).zip(counts).zip(classes.chunks(blocks)) {
        let mut kept: Vec<_> = (0..blocks).filter(|&block| classes[block] > 0.0).map(|block| block as f64).collect();
        assert_eq!(count, kept.len() as f64);
        kept.resize(blocks, -1.0);
        assert_eq!(list, kept);
    }
    let maps = shares.chunks(blocks * blocks).map(<[f64]>::to_vec).collect();
    let routes = classes.chunks(blocks * blocks).map(|head| head.iter().map(|&class| class as u8).collect()).collect();
    Found { o, maps, routes }
}

/// A logit that lies on the edge of its own rounding moves a share by a few steps.
#[track_caller]
fn assert_maps_agree(found: &[f64], expected: &[f64]) {
    assert_eq!(found.len(), expected.len());
    for (pair, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= 4.0 * (expected / 1024.0).max(2f64.powi(-24)),
            "{pair}: {found}, {expected}"
        );
    }
}

/// The route must follow exactly from the map that the call made. Checks the result at every `stride`th token.
#[track_caller]
fn check_head(rig: &Rig, call: &Call, found: &Found, number: usize, stride: usize) -> f64 {
    let (head, route) = (Head::new(rig, call, number), &found.routes[number]);
    assert_maps_agree(&found.maps[number], &head.map());
    assert!(*route == head.route(&found.maps[number]), "the route of head {number} in {call:?} is {route:?}");
    let tokens = (0..call.q.shape()[1]).step_by(stride);
    let rows: Vec<_> =
        tokens.clone().flat_map(|token| rig.line(&found.o, &[token, number], call.q.shape()[3])).collect();
    let expected: Vec<_> = tokens.flat_map(|token| head.row(token, route)).collect();
    assert_near(&rows, &expected, limit(rig, call, [EXACT_LIMIT, INT8_LIMIT, MXFP8_LIMIT, NVFP4_LIMIT]), call)
}

#[track_caller]
fn check_into(rig: &Rig, call: &Call, layout: Layout) -> Vec<Vec<u8>> {
    let found = run(rig, call, layout);
    for head in 0..call.q.shape()[2] {
        check_head(rig, call, &found, head, 1);
    }
    rig.retire(&[found.o]).unwrap();
    found.routes
}

#[track_caller]
fn check(rig: &Rig, call: Call) -> Vec<Vec<u8>> {
    check_into(rig, &call, Layout::Contiguous)
}

fn gaussian(rig: &Rig, element: Element, video: [usize; 3], prefix_tokens: usize, [heads, size]: [usize; 2]) -> Call {
    let random = || rig.random(element, &[1, prefix_tokens + video.iter().product::<usize>(), heads, size]);
    Call { prefix_tokens, sparsity_ratio: 0.6, ..draft_attention(random(), random(), random(), video) }
}

#[test]
fn every_type_head_size_and_block_size() {
    on_each_device(|rig| {
        for (element, size) in [(F16, 64), (F16, 128), (Bf16, 64), (Bf16, 128)] {
            for (query_block_size, video) in [(64, [2, 7, 16]), (64, [2, 5, 22]), (128, [2, 10, 13])] {
                let call = gaussian(rig, element, video, 5, [1, size]);
                check(rig, Call { query_block_size, int8_ratio: 0.7, fp16_ratio: 0.3, ..call });
            }
        }
    });
}

#[test]
fn every_class_for_pairs_and_for_the_prefix() {
    on_each_device(|rig| {
        let call = Call { int8_ratio: 0.0, ..gaussian(rig, Bf16, [2, 9, 9], 70, [2, 64]) };
        check(rig, Call { fp16_ratio: 1.0, ..call });
        check(rig, Call { fp16_ratio: 1.0, prefix_kv_precision: PrefixPrecision::Int8, ..call });
        check(rig, Call { nvfp4_ratio: 1.0, prefix_kv_precision: PrefixPrecision::Nvfp4, ..call });
        // Six pairs make shares of 1.5, 1.5 and 3, and the higher class wins the tie.
        let routes = check(rig, Call { fp16_ratio: 0.25, mxfp8_ratio: 0.25, nvfp4_ratio: 0.5, ..call });
        assert_eq!([3, 2, 1].map(|class| routes[0].iter().filter(|&&own| own == class).count()), [2, 1, 3]);
    });
}

#[test]
fn the_low_and_mxfp8_classes_run_as_such_where_the_target_has_them() {
    on_each_device(|rig| {
        for (element, size, query_block_size) in [(F16, 64, 64), (Bf16, 128, 64), (Bf16, 64, 128), (F16, 128, 128)] {
            let call = Call { query_block_size, int8_ratio: 0.0, ..gaussian(rig, element, [2, 10, 13], 5, [1, size]) };
            let is_native = has_block_scales(rig, query_block_size);
            let low = Call { nvfp4_ratio: 1.0, prefix_kv_precision: PrefixPrecision::Nvfp4, ..call };
            for call in [low, Call { mxfp8_ratio: 1.0, prefix_kv_precision: PrefixPrecision::Mxfp8, ..call }] {
                let kernels = kernels_of(rig, &call);
                assert_eq!(kernels.contains(&StockKernel::DraftScaledAttention), is_native);
                assert_eq!(kernels.contains(&StockKernel::DraftAttention), !is_native);
                is_native.then(|| check(rig, call));
            }
        }
    });
}

#[test]
fn prefix_queries_may_run_in_8_bits() {
    on_each_device(|rig| {
        let call = gaussian(rig, F16, [1, 3, 4], 70, [1, 64]);
        let with = |prefix_query_precision| Call { prefix_query_precision, ..call };
        let quantizes = |call| kernels_of(rig, &call).contains(&StockKernel::Int8Attention);
        assert_eq!(quantizes(call), rig.device.description().capability >= 120);
        assert!(quantizes(with(PrefixPrecision::Int8)) && !quantizes(with(PrefixPrecision::Fp16)));
        check(rig, with(PrefixPrecision::Int8));
    });
}

#[test]
fn whole_blocks_of_prefix_and_video() {
    on_each_device(|rig| {
        for query_block_size in [64, 128] {
            check(rig, Call { query_block_size, ..gaussian(rig, Bf16, [3, 8, 16], 128, [1, 128]) });
        }
    });
}

#[test]
fn tiny_grids() {
    on_each_device(|rig| {
        for (video, prefix) in [([1, 1, 1], 0), ([1, 1, 1], 128), ([1, 65, 1], 0), ([2, 2, 2], 1)] {
            for query_block_size in [64, 128] {
                check(
                    rig,
                    Call { query_block_size, sparsity_ratio: 0.99, ..gaussian(rig, F16, video, prefix, [1, 64]) },
                );
            }
        }
    });
}

#[test]
fn smoothing_removes_a_shared_key_offset_from_every_class_alike() {
    on_each_device(|rig| {
        let call = gaussian(rig, F16, [2, 7, 9], 40, [1, 128]);
        let k = rig.changed(call.k, |_, channel, value| value + if channel % 2 == 0 { 40.0 } else { -40.0 });
        check(rig, Call { k, smooth_k: true, sparsity_ratio: 0.0, int8_ratio: 0.75, fp16_ratio: 0.25, ..call });
        let call = Call { k, smooth_k: true, sparsity_ratio: 0.0, int8_ratio: 0.0, fp16_ratio: 0.25, ..call };
        check(rig, Call { mxfp8_ratio: 0.75, ..call });
        check(rig, Call { int8_ratio: 0.25, nvfp4_ratio: 0.5, ..call });
    });
}

#[test]
fn finite_input_gives_finite_output() {
    on_each_device(|rig| {
        for (element, [q, k, v]) in
            [(F16, [200.0, 200.0, 60000.0]), (Bf16, [1e6, 1e6, 1e6]), (F16, [1.0, 0.0, 0.0]), (F16, [0.0, 0.0, 3.0])]
        {
            let [q, k, v] = [q, k, v].map(|value| rig.tensor(element, &[1, 23, 1, 128], |_| value));
            let call = Call { prefix_tokens: 3, sparsity_ratio: 0.3, ..draft_attention(q, k, v, [2, 2, 5]) };
            for call in [call, Call { diag_jensen: true, ..call }, Call { maxpool_weight: 0.5, ..call }] {
                let found = run(rig, &call, Layout::Contiguous);
                assert_eq!(found.routes[0], [2, 2, 2, 0]);
                assert_near(&rig.values(&found.o), &rig.values(&v), EXACT_LIMIT, call);
                rig.retire(&[found.o]).unwrap();
            }
            let none = Call { int8_ratio: 0.0, ..call };
            for call in [Call { nvfp4_ratio: 1.0, ..none }, Call { mxfp8_ratio: 1.0, ..none }] {
                assert_near(&rig.compute(&call)[0], &rig.values(&v), EXACT_LIMIT, call);
            }
        }
    });
}

#[test]
fn any_view_is_read_and_written_where_it_lies() {
    on_each_device(|rig| {
        let call = gaussian(rig, Bf16, [2, 3, 4], 2, [2, 64]);
        for layout in Layout::STRIDED {
            let [q, k, v] = [call.q, call.k, call.v].map(|x| rig.copy(x, layout));
            check_into(rig, &Call { q, k, v, ..call }, layout);
        }
    });
}

#[test]
fn even_the_first_call_on_a_grid_only_launches_on_its_stream() {
    on_each_device(|rig| {
        let call = Call { enable_anchors: true, sparsity_ratio: 0.0, ..gaussian(rig, F16, [1, 3, 7], 2, [1, 64]) };
        let outputs = rig.outputs(&call, Layout::Contiguous);
        let requests = rig.device.requests_during(|| rig.operators.run(&call, &outputs, Stream::DEFAULT).unwrap());
        assert!(!requests.is_empty() && requests.iter().all(|request| *request == Request::Launch(Stream::DEFAULT)));
        rig.operators.check_available("draft_attention").unwrap();
        let in_place = || assert!(rig.operators.run(&call, &[call.v, outputs[1]], Stream::DEFAULT).is_err());
        assert_eq!(rig.device.requests_during(in_place), []);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn draft_attention_at_real_size() {
    on_each_gpu(|rig| {
        let call = Call { sparsity_ratio: 0.8, ..gaussian(rig, Bf16, [37, 24, 42], 479, [56, 128]) };
        let found = run(rig, &call, Layout::Contiguous);
        for head in [0, 55] {
            let error = check_head(rig, &call, &found, head, 401);
            println!("{}: head {head} of draft attention: relative L2 error {error:.2e}", rig.name);
        }
    });
}
