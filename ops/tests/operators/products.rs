//! The quantized products against f64, through every variant that can serve a call.

mod svdquant;

use crate::memory::{Layout, View, indices, unbacked};
use crate::reference::rounding;
use crate::rig::{Rig, on_each_device};
use svdquant::svdquant;
use warploom_ops::runtime::Element::{self, Bf16, E4m3, E8m0, F16, F32, I8, U8};
use warploom_ops::runtime::{Stream, TensorView};
use warploom_ops::*;

type Matrix = Vec<Vec<f64>>;

const E2M1: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

fn read(rig: &Rig, view: &TensorView) -> Matrix {
    let (&length, leading) = view.shape().split_last().unwrap();
    indices(leading).map(|row| rig.line(view, &row, length)).collect()
}

/// Uniform over `range`.
fn integers(rig: &Rig, element: Element, shape: &[usize], range: std::ops::Range<i64>) -> View {
    let mut state = rig.next_seed();
    rig.tensor(element, shape, |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (range.start + (state >> 33) as i64 % (range.end - range.start)) as f64
    })
}

fn bytes(rig: &Rig, shape: &[usize]) -> View {
    integers(rig, I8, shape, -128..128)
}

fn retyped(view: View, element: Element) -> View {
    TensorView::from_raw(view.address(), element, view.shape(), view.strides()).unwrap()
}

/// `value` takes a row, a column and its nibble.
fn nibbles(rig: &Rig, view: &TensorView, value: impl Fn(usize, usize, i64) -> f64) -> Matrix {
    let unpack = |(r, row): (usize, Vec<f64>)| {
        (0..2 * row.len()).map(|c| value(r, c, row[c / 2] as i64 >> (c % 2 * 4) & 15)).collect()
    };
    read(rig, view).into_iter().enumerate().map(unpack).collect()
}

/// `finish` takes a row, a column and their sum in `left · rightᵀ`.
fn product(left: &Matrix, right: &Matrix, finish: impl Fn(usize, usize, f64) -> f64) -> Matrix {
    let sum = |m: usize, n: usize| left[m].iter().zip(&right[n]).map(|(a, b)| a * b).sum();
    (0..left.len()).map(|m| (0..right.len()).map(|n| finish(m, n, sum(m, n))).collect()).collect()
}

/// Runs a call with the `choice`th variant of each launch, or its last. Gives the results, and whether there are more.
fn run(rig: &Rig, call: &impl Operator, layout: Layout, choice: usize) -> (Vec<Matrix>, bool) {
    let (wanted, mut more) = (call.outputs().unwrap(), false);
    let allocate =
        |one: &Output| rig.output(one.element, &one.shape, if one.is_scratch() { Layout::Contiguous } else { layout });
    let outputs: Vec<View> = wanted.iter().map(allocate).collect();
    let launched = call.launches_on(&rig.operators, &outputs, &mut |kernel, arguments| {
        let kernel = rig.operators.kernel(kernel)?;
        let mut candidates = kernel.candidates(arguments)?;
        let target = |candidate: &runtime::Candidate| &kernel.variant(candidate.id).unwrap().1.target;
        let best = target(&candidates[0]);
        candidates.retain(|candidate| target(candidate) == best);
        more |= choice + 1 < candidates.len();
        kernel.prepare_variant(arguments, candidates[choice.min(candidates.len() - 1)].id)?.launch(Stream::DEFAULT)
    });
    launched.unwrap();
    rig.fetch(Stream::DEFAULT).unwrap();
    let results =
        wanted.iter().zip(&outputs).filter(|(one, _)| !one.is_scratch()).map(|(_, view)| read(rig, view)).collect();
    outputs.iter().for_each(|view| rig.forget(view));
    rig.retire(&[]).unwrap();
    (results, more)
}

#[track_caller]
fn assert_close(got: &Matrix, want: &Matrix, tolerance: f64, context: &str) {
    assert_eq!(got.len(), want.len());
    for (m, (got, want)) in got.iter().zip(want).enumerate() {
        let rms = (want.iter().map(|value| value * value).sum::<f64>() / want.len() as f64).sqrt();
        for (n, (got, want)) in got.iter().zip(want).enumerate() {
            assert!((got - want).abs() <= tolerance * (want.abs() + rms), "{context}: [{m}, {n}] is {got}, not {want}");
        }
    }
}

/// Holds the first result to `units` roundings of its type.
#[track_caller]
fn check(rig: &Rig, call: &impl Operator, layout: Layout, want: &Matrix, units: f64) {
    let unit = match call.outputs().unwrap()[0].element {
        F32 => 2f64.powi(-19),
        element if element.is_float() => rounding(element).0,
        _ => 0.0,
    };
    rig.device.hold_one_cluster();
    for choice in 0.. {
        let (results, more) = run(rig, call, layout, choice);
        assert_close(&results[0], want, units * unit, &format!("{}, variant {choice}", rig.name));
        if !more {
            break;
        }
    }
}

/// Random scales in the 128×4 tiling, and the same by rows.
fn tiled_scales(rig: &Rig, element: Element, rows: usize, columns: usize) -> (View, Matrix) {
    let codes = if element == E4m3 { 0x28..0x40 } else { 122..128 };
    let plain = read(rig, &retyped(integers(rig, U8, &[rows, columns], codes), element));
    let shape = [rows.next_multiple_of(128), columns.next_multiple_of(4)];
    let mut flat = vec![0.0; shape[0] * shape[1]];
    for (r, c) in (0..rows).flat_map(|r| (0..columns).map(move |c| (r, c))) {
        flat[(r / 128 * shape[1] / 4 + c / 4) * 512 + r % 32 * 16 + r % 128 / 32 * 4 + c % 4] = plain[r][c];
    }
    (rig.tensor(element, &shape, |at| flat[at]), plain)
}

fn nvfp4(rig: &Rig, [m, n, k]: [usize; 3], out: Element) -> (ScaledMmNvfp4<'static>, Matrix) {
    let [(a, a_scales, left), (b, b_scales, right)] = [m, n].map(|rows| {
        let (codes, (tiled, scales)) = (retyped(bytes(rig, &[rows, k / 2]), U8), tiled_scales(rig, E4m3, rows, k / 16));
        let value =
            |r: usize, c: usize, code: i64| E2M1[code as usize % 8] * (1 - code / 8 * 2) as f64 * scales[r][c / 16];
        (codes, tiled, nibbles(rig, &codes, value))
    });
    let ([first, second], bias) = ([0.25, 0.75].map(|scale| rig.tensor(F32, &[], |_| scale)), rig.random(out, &[n]));
    let call = scaled_mm_nvfp4(a, b, first, second, a_scales, b_scales);
    let want = product(&left, &right, |_, n, sum| sum * 0.1875 + rig.at(&bias, &[n]));
    (ScaledMmNvfp4 { bias: Some(bias), out_dtype: Some(out), ..call }, want)
}

#[test]
fn nvfp4_products() {
    on_each_device(|rig| {
        for (sizes, out) in [([137, 136, 160], Bf16), ([3, 24, 1056], F16), ([5, 13, 48], F32)] {
            let (call, want) = nvfp4(rig, sizes, out);
            check(rig, &call, Layout::Padded, &want, 2.0);
        }
        let (call, want) = nvfp4(rig, [5, 13, 64], F16);
        let [a, b, block_scale_b] = [call.a, call.b, call.block_scale_b].map(|view| rig.copy(view, Layout::Transposed));
        let (alpha, tensor_scale_a) = (Some(rig.tensor(F32, &[1], |_| 0.1875)), rig.tensor(F32, &[], |_| f64::NAN));
        check(rig, &ScaledMmNvfp4 { a, b, block_scale_b, alpha, tensor_scale_a, ..call }, Layout::Reversed, &want, 2.0);
    });
}

#[test]
fn mxfp8_products() {
    on_each_device(|rig| {
        for [m, n, k] in [[19, 136, 288], [130, 8, 32], [2048, 8, 32]] {
            let [(a, a_scales, left), (b, b_scales, right)] = [m, n].map(|rows| {
                let (codes, (tiled, scales)) =
                    (rig.normal(E4m3, &[rows, k], 60.0), tiled_scales(rig, E8m0, rows, k / 32));
                let mut values = read(rig, &codes);
                (0..rows * k).for_each(|at| values[at / k][at % k] *= scales[at / k][at % k / 32]);
                (codes, tiled, values)
            });
            let want = product(&left, &right, |_, _, sum| sum);
            check(rig, &scaled_mm_mxfp8(a, b, a_scales, b_scales), Layout::Contiguous, &want, 2.0);
        }
    });
}

fn awq(rig: &Rig, x: View, n: usize, group_size: usize, element: Element) -> (GemvAwqW4a16<'static>, Matrix) {
    let k = x.shape()[x.shape().len() - 1];
    let (codes, bias) = (bytes(rig, &[n, k / 2]), rig.random(F32, &[n]));
    let [scales, zeros] = [(); 2].map(|()| rig.normal(element, &[k / group_size, n], 0.1));
    let (by_group, offsets) = (read(rig, &scales), read(rig, &zeros));
    let weight =
        |r: usize, c: usize, code| (code - 8) as f64 * by_group[c / group_size][r] + offsets[c / group_size][r];
    let want = product(&read(rig, &x), &nibbles(rig, &codes, weight), |_, n, sum| sum + rig.at(&bias, &[n]));
    (GemvAwqW4a16 { bias: Some(bias), group_size, ..gemv_awq_w4a16(x, codes, scales, zeros) }, want)
}

#[test]
fn awq_products() {
    on_each_device(|rig| {
        for ([m, n, k], group, element) in [
            ([70, 136, 192], 64, Bf16),
            ([360, 8, 64], 64, Bf16),
            ([3, 24, 288], 32, F16),
            ([1, 24, 2176], 128, Bf16),
            ([2, 9, 40], 40, F16),
        ] {
            let (call, want) = awq(rig, rig.random(element, &[m, k]), n, group, element);
            check(rig, &call, Layout::Padded, &want, 4.0);
        }
        let batches = rig.copy(rig.random(F32, &[2, 3, 64]), Layout::Padded);
        let (call, want) = awq(rig, batches, 17, 64, F16);
        check(rig, &call, Layout::OneElementOff, &want, 4.0);
    });
}

#[test]
fn offsets_pass_32_bits() {
    on_each_device(|rig| {
        let ([x], _) = rig.far_apart([rig.random(F16, &[130, 64])], 1 << 24);
        let (call, want) = awq(rig, x, 8, 64, F16);
        let y = rig.output(F16, &[130, 8], Layout::Contiguous);
        rig.operators.run(&call, &[y], Stream::DEFAULT).unwrap();
        rig.fetch(Stream::DEFAULT).unwrap();
        assert_close(&read(rig, &y), &want, 4.0 * rounding(F16).0, &rig.name);
    });
}

#[test]
fn integer_products_are_exact() {
    on_each_device(|rig| {
        for ([m, n, k], layout) in
            [([137, 24, 144], Layout::Transposed), ([3, 40, 2064], Layout::Contiguous), ([5, 17, 70], Layout::Spread)]
        {
            let (a, b) = (bytes(rig, &[m, k]), rig.copy(bytes(rig, &[k, n]), layout));
            let want = product(&read(rig, &a), &read(rig, &b.transpose(0, 1).unwrap()), |_, _, sum| sum);
            check(rig, &mm_int8(a, b), Layout::Contiguous, &want, 0.0);
        }
    });
}

#[test]
fn int8_layers() {
    on_each_device(|rig| {
        for (leading, [n, k], out) in [(&[130][..], [136, 48], Bf16), (&[2, 3], [24, 2064], F32), (&[3], [9, 70], F16)]
        {
            // A row of small integers with 127 among them is its own codes.
            let value = |at: usize| if at.is_multiple_of(k) { 127.0 } else { (at * 37 % 201) as f64 - 100.0 };
            let (x, weight) = (rig.tensor(F16, &[leading, &[k]].concat(), value), bytes(rig, &[n, k]));
            let (scale, bias, gate) = (rig.normal(F32, &[n, 1], 1e-4), rig.random(F32, &[n]), rig.random(out, &[n]));
            let residual = rig.copy(rig.random(out, &[leading, &[n]].concat()), Layout::Padded);
            let added = read(rig, &residual);
            let want = product(&read(rig, &x), &read(rig, &weight), |m, n, sum| {
                added[m][n] + rig.at(&gate, &[n]) * (sum * rig.at(&scale, &[n, 0]) + rig.at(&bias, &[n]))
            });
            let [bias, residual, residual_scale] = [bias, residual, gate].map(Some);
            let call =
                Int8Linear { bias, residual, residual_scale, out_dtype: Some(out), ..int8_linear(x, weight, scale) };
            check(rig, &call, Layout::Contiguous, &want, 4.0);
        }
    });
}

#[test]
fn scratch_can_be_measured_at_any_addresses() {
    let call = int8_linear(unbacked(F16, &[32, 64]), unbacked(I8, &[8, 64]), unbacked(F32, &[]));
    assert_eq!(call.scratch_bytes().unwrap(), 32 * 64 + 32 * 4);
}

#[test]
fn a_format_runs_as_it_is_where_the_target_takes_it() {
    on_each_device(|rig| {
        let launches = |call: &dyn Operator, wanted: StockKernel| {
            let allocate = |one: &Output| rig.output(one.element, &one.shape, Layout::Contiguous);
            let (outputs, mut found) = (Vec::from_iter(call.outputs().unwrap().iter().map(allocate)), false);
            let mut note = |kernel, _: &[runtime::Value]| {
                found |= kernel == wanted;
                Ok(())
            };
            call.launches_on(&rig.operators, &outputs, &mut note).unwrap();
            found
        };
        let Some(target) = rig.target else { return };
        let scaled = launches(&nvfp4(rig, [8, 8, 64], F16).0, StockKernel::NativeScaledProduct);
        let integer = launches(&svdquant(rig, [8, 8, 64, 8], F16, false).0, StockKernel::NativeSvdquantProduct);
        assert_eq!(scaled, ["sm100", "sm103", "sm120", "sm121"].contains(&target));
        assert_eq!(integer, !["sm90", "sm100", "sm103"].contains(&target));
    });
}
