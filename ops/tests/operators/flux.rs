use crate::approximate::assert_near;
use crate::memory::{Layout, View, unbacked};
use crate::reference::flux as reference;
use crate::rig::{Rig, on_each_device};
use warploom_ops::runtime::Element::{self, Bf16, E4m3, E5m2, F16, F32};
use warploom_ops::runtime::TensorView;
use warploom_ops::*;

const WIDE_LIMIT: f64 = 0.01;
const FP8_LIMIT: f64 = 0.06;

/// Its outputs have this deviation for inputs of deviation 1.
fn layer(rig: &Rig, [x, weight]: [Element; 2], [outputs, inputs]: [usize; 2], deviation: f64) -> Layer<'static> {
    let (spread, bias) = (deviation / (inputs as f64).sqrt(), rig.normal(x, &[outputs], deviation / 4.0));
    if weight == x {
        return Layer { weight: rig.normal(x, &[outputs, inputs], spread), scale: None, bias };
    }
    let scale = Some(rig.tensor(F32, &[], |_| spread / 64.0));
    Layer { weight: rig.normal(weight, &[outputs, inputs], 64.0), scale, bias }
}

fn rotations(rig: &Rig, batch: usize, tokens: usize) -> View {
    rig.tensor(F32, &[batch, 1, tokens, 64, 2, 2], |index| {
        let (sine, cosine) = ((index / 4) as f64 * 0.37).sin_cos();
        [cosine, -sine, sine, cosine][index % 4]
    })
}

/// `x` is small, so that rounding the result does not hide the update.
fn block(rig: &Rig, types: [Element; 2], [batch, tokens, channels, width]: [usize; 4]) -> FluxSingleBlock<'static> {
    let (x, vec) = (rig.normal(types[0], &[batch, tokens, channels], 0.125), rig.random(types[0], &[batch, channels]));
    let layers = [3 * channels, 3 * channels + width].map(|outputs| layer(rig, types, [outputs, channels], 1.0));
    let norms = [(); 2].map(|()| rig.random(types[0], &[128]));
    let prepare = ssb_prepare(x, vec, Some(rotations(rig, 1, tokens)), layers, norms);
    flux_single_block(prepare, layer(rig, types, [channels, channels + width], 1.0))
}

fn small(rig: &Rig, types: [Element; 2]) -> FluxSingleBlock<'static> {
    block(rig, types, [1, 9, 128, 48])
}

fn changed(call: FluxSingleBlock<'static>, change: impl FnOnce(&mut SsbPrepare<'static>)) -> FluxSingleBlock<'static> {
    let mut prepare = call.prepare;
    change(&mut prepare);
    FluxSingleBlock { prepare, ..call }
}

fn in_fp8(call: FluxSingleBlock<'static>) -> FluxSingleBlock<'static> {
    changed(call, |prepare| prepare.fp8_activations = true)
}

#[track_caller]
fn assert_update(rig: &Rig, call: &FluxSingleBlock<'static>, y: &[f64]) {
    let update: Vec<_> = y.iter().zip(rig.values(&call.prepare.x)).map(|(y, x)| y - x).collect();
    let limit = if call.prepare.fp8_activations { FP8_LIMIT } else { WIDE_LIMIT };
    assert_near(&update, &reference::block(rig, call).update.concat(), limit, call);
}

#[track_caller]
fn check(rig: &Rig, call: FluxSingleBlock<'static>) {
    assert_update(rig, &call, &rig.compute(&call)[0]);
}

#[test]
fn every_type_of_weights_and_activations() {
    on_each_device(|rig| {
        check(rig, small(rig, [F16, F16]));
        check(rig, small(rig, [Bf16, E5m2]));
        check(rig, in_fp8(small(rig, [F16, E4m3])));
        check(rig, in_fp8(block(rig, [Bf16, E4m3], [2, 5, 384, 272])));
    });
}

#[test]
fn the_two_calls_give_and_take_the_stated_tensors() {
    on_each_device(|rig| {
        let call = block(rig, [Bf16, E4m3], [1, 7, 256, 48]);
        let (expected, made) = (reference::block(rig, &call), rig.compute(&call.prepare));
        assert_near(&made[0], &expected.qkv.concat(), WIDE_LIMIT, "qkv");
        assert_near(&made[1], &expected.mlp.concat(), WIDE_LIMIT, "mlp");

        // With no queries or keys to tell them apart, the attention is the mean of the values.
        let zeros = rig.tensor(Bf16, &[128], |_| 0.0);
        let call = in_fp8(changed(call, |prepare| prepare.q_norm_w = zeros));
        let attn = rig.tensor(Bf16, &[1, 7, 256], |at| expected.qkv.iter().map(|row| row[512 + at % 256] / 7.0).sum());
        let (mlp, gate) =
            (rig.tensor(Bf16, &[1, 7, 48], |at| made[1][at]), rig.tensor(Bf16, &[1, 1, 256], |at| made[2][at]));
        let finish = SsbFinish { fp8_activations: true, ..ssb_finish(call.prepare.x, attn, mlp, gate, call.linear2) };
        assert_update(rig, &call, &rig.compute(&finish)[0]);
    });
}

#[test]
fn large_and_small_activations_neither_clip_nor_vanish() {
    on_each_device(|rig| {
        for size in [1e4, 1e-4] {
            let types = [Bf16, E4m3];
            let call = FluxSingleBlock { linear2: layer(rig, types, [128, 176], 1.0 / size), ..small(rig, types) };
            let linear2 = Layer { bias: rig.tensor(Bf16, &[128], |_| 0.0), ..call.linear2 };
            let call = changed(FluxSingleBlock { linear2, ..call }, |prepare| {
                prepare.linear1 = layer(rig, types, [432, 128], size);
                prepare.x =
                    rig.tensor(Bf16, &[1, 9, 128], |at| if at % 128 == 5 { 4.0 } else { (at as f64).sin() / 64.0 });
                prepare.pe = None;
            });
            check(rig, in_fp8(call));
        }
    });
}

#[test]
fn ranges_may_overlap_and_leave_tokens_out() {
    const fn range(start: usize, end: usize, row: usize) -> ModulationRange {
        ModulationRange { start, end, row }
    }
    static RANGES: [ModulationRange; 2] = [range(4, usize::MAX, 0), range(2, 6, 2)];
    on_each_device(|rig| {
        let call = changed(small(rig, [F16, F16]), |prepare| {
            (prepare.vec, prepare.modulation_dims) = (rig.random(F16, &[1, 3, 128]), Some(&RANGES[..]));
            prepare.pe = prepare.pe.map(|pe| pe.index(5, 0).unwrap().reshape(&[9, 64, 2]).unwrap());
        });
        check(rig, call);
    });
}

#[test]
fn unaligned_views_and_offsets_past_two_to_the_31() {
    on_each_device(|rig| {
        for call in [small(rig, [Bf16, Bf16]), in_fp8(small(rig, [F16, E4m3]))] {
            let odd = |layer: Layer<'static>| Layer { weight: rig.copy(layer.weight, Layout::OneElementOff), ..layer };
            let ([x], y) = rig.far_apart([call.prepare.x], 1 << 28);
            let call = changed(FluxSingleBlock { linear2: odd(call.linear2), ..call }, |prepare| {
                (prepare.x, prepare.modulation, prepare.linear1) = (x, odd(prepare.modulation), odd(prepare.linear1));
                prepare.pe = prepare.pe.map(|pe| rig.copy(pe, Layout::Transposed));
            });
            assert_update(rig, &call, &rig.compute_into(&call, &[y])[0]);
        }
    });
}

#[test]
fn a_result_in_f16_is_made_finite() {
    on_each_device(|rig| {
        let specials = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1.0];
        let (x, zeros) = (rig.tensor(F16, &[1, 1, 16], |at| specials[at % 4]), rig.tensor(F16, &[1, 1, 16], |_| 0.0));
        let y = rig.compute(&ssb_finish(x, zeros, zeros, zeros, layer(rig, [F16; 2], [16, 32], 1.0)));
        assert_eq!(y[0], [0.0, 65504.0, -65504.0, 1.0].repeat(4));
    });
}

#[test]
fn no_tokens_or_no_batch() {
    on_each_device(|rig| {
        for [batch, tokens] in [[0, 3], [1, 0]] {
            assert_eq!(rig.compute(&in_fp8(block(rig, [Bf16, E4m3], [batch, tokens, 128, 16]))), [[0.0; 0]]);
        }
    });
}

#[test]
fn the_scratch_of_a_real_block_is_under_half_of_what_the_eager_one_holds() {
    let layer =
        |shape: [usize; 2]| Layer { weight: unbacked(E4m3, &shape), scale: None, bias: unbacked(Bf16, &shape[..1]) };
    let (x, layers) = (unbacked(Bf16, &[1, 4608, 3072]), [layer([9216, 3072]), layer([21504, 3072])]);
    let prepare = ssb_prepare(x, unbacked(Bf16, &[1, 3072]), None, layers, [unbacked(Bf16, &[128]); 2]);
    // The first product, its GELUs, and the second's concatenated input.
    let eager = 4608 * (21504 + 12288 + 15360) * 2;
    assert!(in_fp8(flux_single_block(prepare, layer([3072, 15360]))).scratch_bytes().unwrap() < eager / 2);
}

#[test]
fn what_does_not_fit_is_refused_by_name() {
    let layer =
        |shape: [usize; 2]| Layer { weight: unbacked(F16, &shape), scale: None, bias: unbacked(F16, &shape[..1]) };
    let (x, norms) = (unbacked(F16, &[2, 9, 128]), [unbacked(F16, &[128]); 2]);
    let prepare = ssb_prepare(x, unbacked(F16, &[2, 128]), None, [layer([384, 128]), layer([400, 128])], norms);
    let refused = |prepare, linear2, message: &str| {
        let error = flux_single_block(prepare, layer(linear2)).outputs().unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    };
    refused(prepare, [128, 136], "`l2w` has shape [128, 136], but `x` and the MLP's width need [128, 144]");
    let scaled = Layer { scale: Some(unbacked(F32, &[400])), ..prepare.linear1 };
    let (far, deep) =
        ([ModulationRange { start: 0, end: 9, row: 1 }], [ModulationRange { start: 0, end: 9, row: 0 }; 9]);
    for (prepare, message) in [
        (SsbPrepare { x: unbacked(F32, &[2, 9, 128]), ..prepare }, "`x` is f32, but must be f16 or bf16"),
        (
            SsbPrepare { x: unbacked(F16, &[2, 9, 192]), ..prepare },
            "`x` has 192 channels, but must have whole heads of 128",
        ),
        (SsbPrepare { q_norm_w: unbacked(F16, &[64]), ..prepare }, "`q_norm_w` has shape [64], but must have [128]"),
        (SsbPrepare { vec: unbacked(F16, &[3, 128]), ..prepare }, "`vec` has shape [3, 1, 128], but must broadcast"),
        (SsbPrepare { vec: unbacked(F16, &[2, 2, 128]), ..prepare }, "`vec` has 2 rows for each batch"),
        (
            SsbPrepare { pe: Some(unbacked(F32, &[8, 64, 2])), ..prepare },
            "`pe` has shape [8, 64, 2], but must have [2 or 1",
        ),
        (SsbPrepare { linear1: layer([384, 128]), ..prepare }, "`l1w` has shape [384, 128], but must have [384 + MLP"),
        (SsbPrepare { linear1: scaled, ..prepare }, "`l1w_scale` has shape [400], but must hold one number"),
        (SsbPrepare { eps: f32::NAN, ..prepare }, "`eps` is NaN"),
        (SsbPrepare { modulation_dims: Some(&far), ..prepare }, "`modulation_dims` names row 1, but `vec` has 1"),
        (SsbPrepare { modulation_dims: Some(&deep), ..prepare }, "`modulation_dims` has 9 ranges over one token"),
    ] {
        refused(prepare, [128, 144], message);
    }

    let call = flux_single_block(prepare, layer([128, 144]));
    let scratch = TensorView::contiguous(1 << 40, Element::U8, &[call.scratch_bytes().unwrap()]).unwrap();
    let error = call.launches(&[x, scratch], &mut |_, _| panic!("a refused call launched")).unwrap_err();
    assert!(error.to_string().starts_with("`y` is written, but may share memory with `x`"), "{error}");
}
