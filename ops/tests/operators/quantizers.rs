//! What differs between targets in the quantizers: above all the conversions that older GPUs do in software.
//! The Python tests have the shapes, strides and refusals.

use crate::memory::{Layout, View};
use crate::rig::{Rig, on_each_device};
use warploom_ops::runtime::Element::{self, Bf16, E4m3, E5m2, F16, F32, U8};
use warploom_ops::runtime::{Stream, TensorView};
use warploom_ops::*;
use warploom_types::Literal;

/// A format's finite magnitudes in the order of their codes, from its definition.
struct Format(Vec<f64>);

impl Format {
    fn new(fraction_bits: i32, bias: i32, codes: i32) -> Self {
        let value = |code: i32| {
            let (exponent, fraction) = (code >> fraction_bits, f64::from(code % (1 << fraction_bits)));
            (fraction / f64::from(1 << fraction_bits) + f64::from(exponent.min(1))) * 2f64.powi(exponent.max(1) - bias)
        };
        Self((0..codes).map(value).collect())
    }

    fn of(element: Element) -> Self {
        match element {
            E4m3 => Self::new(3, 7, 0x7f),
            E5m2 => Self::new(2, 15, 0x7c),
            _ => Self::new(1, 1, 8),
        }
    }

    /// The nearest value, with ties to the even code.
    fn round(&self, x: f64) -> f64 {
        let above = self.0.partition_point(|&value| value < x.abs()).clamp(1, self.0.len() - 1);
        let middle = (self.0[above - 1] + self.0[above]) / 2.0;
        let goes_up = x.abs() > middle || x.abs() == middle && above % 2 == 0;
        if x.is_nan() { x } else { self.0[above - usize::from(!goes_up)].copysign(x) }
    }
}

fn every_value(element: Element) -> Vec<f64> {
    (0..1 << element.bits()).map(|bits| element.decode(Literal(bits))).collect()
}

fn upload(rig: &Rig, element: Element, columns: usize, values: &[f64]) -> View {
    rig.tensor(element, &[values.len() / columns, columns], |at| values[at])
}

fn run(rig: &Rig, call: &impl Operator) -> Vec<View> {
    let outputs = rig.outputs(call, Layout::Contiguous);
    rig.operators.run(call, &outputs, Stream::DEFAULT).unwrap();
    rig.fetch(Stream::DEFAULT).unwrap();
    outputs
}

#[track_caller]
fn assert_same(got: Vec<f64>, wanted: impl IntoIterator<Item = f64>) {
    let wanted: Vec<_> = wanted.into_iter().collect();
    assert_eq!(got.len(), wanted.len());
    for (at, (got, wanted)) in got.into_iter().zip(wanted).enumerate() {
        assert!(got.to_bits() == wanted.to_bits() || got.is_nan() && wanted.is_nan(), "{got} at {at}, not {wanted}");
    }
}

#[test]
fn every_16_bit_number_rounds_to_fp8() {
    on_each_device(|rig| {
        let scale = rig.tensor(F32, &[], |_| 1.0);
        for (element, output_type) in [(F16, E4m3), (F16, E5m2), (Bf16, E4m3), (Bf16, E5m2)] {
            let (all, format) = (every_value(element), Format::of(output_type));
            let y = run(rig, &QuantizePerTensorFp8 { x: upload(rig, element, 256, &all), scale, output_type })[0];
            assert_same(rig.values(&y), all.iter().map(|&x| format.round(x)));
        }
    });
}

#[test]
fn every_fp8_code_widens() {
    on_each_device(|rig| {
        let (bytes, scale) = (rig.tensor(U8, &[2, 128], |at| at as f64), rig.tensor(F32, &[], |_| 1.0));
        for (element, specials) in [(E4m3, &[f64::NAN][..]), (E5m2, &[f64::INFINITY, f64::NAN, f64::NAN, f64::NAN])] {
            let x = TensorView::contiguous(bytes.address(), element, bytes.shape()).unwrap();
            let positive = [&Format::of(element).0, specials].concat();
            for output_type in [F16, Bf16, F32] {
                let y = run(rig, &DequantizePerTensorFp8 { x, scale, output_type })[0];
                assert_same(rig.values(&y), positive.iter().copied().chain(positive.iter().map(|x| -x)));
            }
        }
    });
}

#[test]
fn every_16_bit_number_rounds_to_e2m1() {
    on_each_device(|rig| {
        // An infinity in each block sets its scale to 448, so that the step is 1.
        let (format, scale) = (Format::of(Element::E2m1), rig.tensor(F32, &[], |_| 1.0 / 448.0));
        assert_eq!(1f32 / 448.0 * 448.0, 1.0);
        for element in [F16, Bf16] {
            let mut numbers: Vec<_> = every_value(element).into_iter().filter(|x| !x.is_nan()).collect();
            numbers.resize(numbers.len().next_multiple_of(15 * 16), 0.0);
            let blocks: Vec<_> = numbers.chunks(15).flat_map(|run| [run, &[f64::INFINITY]].concat()).collect();
            let [qx, block_scales] = run(rig, &quantize_nvfp4(upload(rig, element, 256, &blocks), scale))[..] else {
                panic!("there are two outputs")
            };
            let wanted = || blocks.iter().map(|&x| format.round(x));
            let decode = |code: u8| format.0[usize::from(code & 7)] * if code & 8 == 0 { 1.0 } else { -1.0 };
            let pairs = rig.values(&qx).into_iter().flat_map(|byte| [byte as u8 >> 4, byte as u8 & 15]);
            assert_same(pairs.map(decode).collect(), wanted());
            let back = DequantizeNvfp4 { output_type: element, ..dequantize_nvfp4(qx, scale, block_scales) };
            assert_same(rig.values(&run(rig, &back)[0]), wanted());
        }
    });
}

#[test]
fn every_e8m0_scale_widens() {
    on_each_device(|rig| {
        let plain = rig.tensor(U8, &[32, 8], |at| at as f64);
        let (qx, block_scales) = (rig.tensor(E4m3, &[32, 256], |_| 1.0), run(rig, &to_blocked(plain))[0]);
        let y = run(rig, &DequantizeMxfp8 { qx, block_scales, output_type: F32 })[0];
        let power = |biased| if biased == 255 { f64::NAN } else { 2f64.powi(biased - 127) };
        assert_same(rig.values(&y), (0..256 * 32).map(|at| power(at / 32)));
    });
}

/// The blocks of every magnitude would be 32 times as long, so these take the fractions round 1.75, where scales step.
#[test]
fn mxfp8_scales_round_up_in_every_binade() {
    on_each_device(|rig| {
        let bits = (0..255).flat_map(|exponent| [0, 0x60, 0x61, 0x7f].map(|fraction| exponent << 7 | fraction));
        let largest: Vec<_> = bits.map(|bits| Bf16.decode(Literal(bits))).collect();
        let x = rig.tensor(Bf16, &[largest.len() / 4, 128], |at| if at % 32 == 5 { -largest[at / 32] } else { 0.0 });
        let tiled = run(rig, &quantize_mxfp8(x))[1];
        let scales = run(rig, &from_blocked(tiled, largest.len() / 4, 4))[0];
        let least = |size: &f64| (-127..128).map(|exponent| 2f64.powi(exponent)).find(|power| 448.0 * power >= *size);
        assert_same(rig.values(&scales), largest.iter().filter_map(least));
    });
}

#[test]
fn rows_are_activated_rotated_and_quantized() {
    use InputActivation::*;
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let cases = [(None, 4, 24), (Some(GeluTanh), 256, 1280), (Some(Swiglu), 64, 192), (Some(Situ), 1, 37)];
    on_each_device(|rig| {
        for (input_act, group, columns) in cases.into_iter().chain([(Some(RmsNorm), 1024, 1024), (None, 4096, 12288)]) {
            let halves = if matches!(input_act, Some(Swiglu | Situ)) { 2 } else { 1 };
            let (x, weight) = (rig.normal(F32, &[1, halves * columns], 3.0), rig.random(F32, &[columns]));
            let (row, weights) = (rig.values(&x), rig.values(&weight));
            let rms = (row.iter().map(|x| x * x).sum::<f64>() / columns as f64 + 0.5).sqrt();
            let activate = |at: usize| match (input_act, row[at], row[at + (halves - 1) * columns]) {
                (None, x, _) => x,
                (Some(GeluTanh), x, _) => x * sigmoid((8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))),
                (Some(Swiglu), l, r) => l * sigmoid(l) * r,
                (Some(Situ), l, r) => 25.0 * (l / 25.0).tanh() * 4.0 * (r / 4.0).tanh() * sigmoid(r),
                (Some(RmsNorm), x, _) => x / rms * weights[at],
            };
            let wanted = rotated((0..columns).map(activate).collect(), group);
            let (input_act_weight, convrot_groupsize) = (Some(weight), (group > 1).then_some(group));
            let plain = QuantizeInt8Rowwise { input_act_eps: 0.5, ..quantize_int8_rowwise(x) };
            let outputs = run(rig, &QuantizeInt8Rowwise { input_act, input_act_weight, convrot_groupsize, ..plain });
            let (scale, largest) = (rig.values(&outputs[1])[0], wanted.iter().fold(0.0, |most, x| x.abs().max(most)));
            assert!((127.0 * scale / largest - 1.0).abs() < 1e-5, "{input_act:?} {group}: the scale is {scale}");
            let is_nearest = rig.values(&outputs[0]).iter().zip(wanted).all(|(q, x)| (q - x / scale).abs() < 0.501);
            assert!(is_nearest, "{input_act:?} {group}");
        }
    });
}

/// Applies the 4×4 matrix along each base-4 digit of a column's number.
fn rotated(mut row: Vec<f64>, group: usize) -> Vec<f64> {
    for stride in (0..group.ilog(4)).map(|digit| 4usize.pow(digit)) {
        let mix = |at: usize| {
            let own = at / stride % 4;
            let term = |other| row[at - own * stride + other * stride] * if own + other == 3 { -0.5 } else { 0.5 };
            (0..4).map(term).sum()
        };
        row = (0..row.len()).map(mix).collect();
    }
    row
}

/// Each type of each remaining kernel, on input whose results are exact.
#[test]
fn norms_rope_and_int8_run_in_every_type() {
    on_each_device(|rig| {
        for element in [F16, Bf16, F32] {
            let sign = |at: usize| if at.count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
            let (x, twos) =
                (rig.tensor(element, &[1, 1, 2, 16], |at| 4.0 * sign(at)), rig.tensor(element, &[16], |_| 2.0));
            let y = run(rig, &Adaln { eps: 0.0, ..adaln(x, twos, twos) })[0];
            assert_same(rig.values(&y), (0..32).map(|at| 3.0 * sign(at) + 2.0));
            let table = rig.tensor(F32, &[1, 1, 1, 8, 2, 2], |at| [0.0, -1.0, 1.0, 0.0][at % 4]);
            for (split_half, apart) in [(false, 1), (true, 8)] {
                let y = run(rig, &Rope { split_half, epsilon: 0.0, ..rms_rope1(x, table, twos) })[0];
                assert_same(
                    rig.values(&y),
                    (0..32).map(|at| sign(at ^ apart) * if at & apart == 0 { -2.0 } else { 2.0 }),
                );
            }
            for q in [run(rig, &quantize_int8_rowwise(x))[0], run(rig, &quantize_int8_tensorwise(x))[0]] {
                assert_same(rig.values(&q), (0..32).map(|at| 127.0 * sign(at)));
            }
            let y = run(rig, &stochastic_rounding_fp8(x, rig.tensor(U8, x.shape(), |at| at as f64)))[0];
            assert_same(rig.values(&y), rig.values(&x));
        }
    });
}

#[test]
fn rows_may_lie_beyond_32_bit_offsets() {
    on_each_device(|rig| {
        let (near, scale) = (rig.random(F16, &[130, 32]), rig.tensor(F32, &[], |_| 0.5));
        let (weight, table) = (rig.random(F16, &[32]), rig.random(F32, &[1, 1, 1, 16, 2, 2]));
        let results = |x: View| {
            let heads = x.broadcast(&[1, 1, 130, 32]).unwrap();
            let outputs = [
                run(rig, &quantize_per_tensor_fp8(x, scale)),
                run(rig, &quantize_nvfp4(x, scale)),
                run(rig, &quantize_mxfp8(x)),
                run(rig, &quantize_int8_rowwise(x)),
                run(rig, &quantize_int8_tensorwise(x)),
                run(rig, &adaln(x, weight, weight)),
                run(rig, &apply_rope1(heads, table)),
                run(rig, &rms_rope_split_half1(heads, table, weight)),
            ];
            outputs.iter().flat_map(|own| rig.values(&own[0])).collect::<Vec<_>>()
        };
        assert_same(results(rig.far_apart([near], 1 << 24).0[0]), results(near));
        for element in [U8, Element::I8] {
            let near = rig.tensor(element, &[130, 32], |at| (at % 101) as f64);
            let results = |x: View| {
                let outputs = match element {
                    U8 => vec![run(rig, &to_blocked(x)), run(rig, &swap_nibbles(x))],
                    _ => vec![run(rig, &dequantize_int8_simple(x, scale))],
                };
                outputs.iter().flat_map(|own| rig.values(&own[0])).collect::<Vec<_>>()
            };
            assert_same(results(rig.far_apart([near], 1 << 24).0[0]), results(near));
        }
    });
}
