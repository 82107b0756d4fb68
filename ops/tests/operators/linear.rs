use crate::memory::{Layout, View};
use crate::rig::{Rig, all_rows, on_each_device};
use warploom_ops::runtime::Element::{self, Bf16, E4m3, E5m2, F16, F32};
use warploom_ops::{Activation, Linear, Operator, linear};

/// The weights are scaled so that the sums lie where activations bend.
pub fn plain(rig: &Rig, [x, weight]: [Element; 2], x_shape: &[usize], outputs: usize) -> Linear<'static> {
    let inputs = *x_shape.last().unwrap();
    linear(rig.random(x, x_shape), rig.normal(weight, &[outputs, inputs], (inputs.max(1) as f64).powf(-0.5)))
}

/// Adds a bias, both scales by row, a gate and a residual.
pub fn with_epilogue(rig: &Rig, call: Linear<'static>) -> Linear<'static> {
    let y = call.outputs().unwrap().remove(0);
    let (outputs, rows) = (&call.weight.shape()[..1], &y.shape[..y.shape.len() - 1]);
    let bias_type = if call.x.element().bits() == 8 { y.element } else { call.x.element() };
    Linear {
        bias: Some(rig.random(bias_type, outputs)),
        gate: Some(rig.random(y.element, &y.shape)),
        residual: Some(rig.random(y.element, &y.shape)),
        x_scale: Some(rig.random(F32, rows)),
        weight_scale: Some(rig.random(F32, outputs)),
        ..call
    }
}

fn swiglu(call: Linear) -> Linear {
    Linear { activation: Some(Activation::Swiglu), ..call }
}

#[test]
fn every_combination_of_types() {
    let halves = [F16, Bf16].into_iter().flat_map(|x| [([x, x], x), ([x, x], F32)]);
    let fp8 =
        [[E4m3, E4m3], [E4m3, E5m2], [E5m2, E4m3]].into_iter().flat_map(|pair| [F16, Bf16, F32].map(|y| (pair, y)));
    let types: Vec<_> = halves.chain(fp8).collect();
    on_each_device(|rig| {
        for &(operands, result) in &types {
            let call = Linear { out_dtype: Some(result), ..plain(rig, operands, &[33, 144], 48) };
            rig.check(&call);
            rig.check(&with_epilogue(rig, swiglu(call)));
        }
    });
}

#[test]
fn every_activation() {
    on_each_device(|rig| {
        for activation in Activation::ALL.map(Some) {
            // Only an f32 result tells the two GELUs apart.
            rig.check(&Linear { activation, out_dtype: Some(F32), ..plain(rig, [F16; 2], &[40, 32], 48) });
            rig.check(&with_epilogue(rig, Linear { activation, ..plain(rig, [Bf16; 2], &[40, 32], 48) }));
        }
    });
}

#[test]
fn activations_stay_right_far_from_zero() {
    on_each_device(|rig| {
        let x = rig.tensor(Bf16, &[64, 1], |row| (-1.6f64).powi(row as i32) / 1024.0);
        let call = Linear { out_dtype: Some(F32), ..linear(x, rig.tensor(Bf16, &[2, 1], |_| 1.0)) };
        Activation::ALL.map(Some).into_iter().for_each(|activation| rig.check(&Linear { activation, ..call }));
    });
}

#[test]
fn each_part_of_the_epilogue_alone() {
    on_each_device(|rig| {
        for activation in [None, Some(Activation::Swiglu)] {
            let call = Linear { activation, ..plain(rig, [F16; 2], &[21, 32], 48) };
            let Linear { bias, gate, residual, x_scale, weight_scale, .. } = with_epilogue(rig, call);
            rig.check(&Linear { bias, ..call });
            rig.check(&Linear { gate, ..call });
            rig.check(&Linear { residual, ..call });
            rig.check(&Linear { x_scale, ..call });
            rig.check(&Linear { weight_scale, ..call });
        }
    });
}

#[test]
fn scales_are_one_number_or_one_for_each_row() {
    let shapes: [[&[usize]; 2]; 5] =
        [[&[], &[]], [&[1], &[1, 1]], [&[2, 9, 1], &[32, 1]], [&[18], &[1]], [&[18, 1], &[32]]];
    on_each_device(|rig| {
        let call = plain(rig, [E4m3; 2], &[2, 9, 32], 32);
        for (index, shapes) in shapes.iter().enumerate() {
            let [x_scale, weight_scale] = shapes.map(|shape| Some(rig.random(F32, shape)));
            let activation = (index % 2 == 0).then_some(Activation::Swiglu);
            rig.check(&Linear { x_scale, weight_scale, activation, ..call });
        }
    });
}

#[test]
fn gate_and_residual_broadcast() {
    let shapes: [&[usize]; 6] = [&[], &[24], &[2, 1, 24], &[9, 24], &[2, 9, 1], &[2, 1, 1]];
    on_each_device(|rig| {
        let call = plain(rig, [Bf16; 2], &[2, 9, 32], 24);
        for (gate, residual) in shapes.iter().zip(shapes.iter().rev()) {
            rig.check(&Linear {
                gate: Some(rig.random(Bf16, gate)),
                residual: Some(rig.random(Bf16, residual)),
                ..call
            });
        }
    });
}

#[test]
fn odd_sizes() {
    on_each_device(|rig| {
        for (operand, m, n, k) in [(F16, 1, 1, 1), (Bf16, 131, 67, 77), (F16, 65, 129, 72), (E4m3, 3, 69, 131)] {
            let call = with_epilogue(rig, plain(rig, [operand; 2], &[m, k], n));
            rig.check_into(&call, &rig.outputs(&call, Layout::Padded));
            rig.check(&with_epilogue(rig, swiglu(plain(rig, [operand; 2], &[m, k], 2 * n))));
        }
    });
}

#[test]
fn rows_that_cannot_stream_are_padded_if_there_is_scratch() {
    on_each_device(|rig| {
        for (operand, x_shape) in [(F16, &[33, 133][..]), (Bf16, &[3, 12, 130]), (E4m3, &[40, 136])] {
            let call = plain(rig, [operand; 2], x_shape, 34);
            // Its leading axes do not merge.
            let x = call.x.transpose(0, x_shape.len() - 2).unwrap();
            for call in [with_epilogue(rig, call), swiglu(Linear { x, ..call })] {
                rig.check_into(&call, &rig.results(&call, Layout::Contiguous));
                let y = rig.results(&call, Layout::Padded);
                let scratch = rig.tensor(Element::U8, &[call.scratch_bytes().unwrap()], |_| 0.0);
                assert!(rig.candidates(&call, &[y[0], scratch]).iter().any(|(_, own)| !own.aligned.is_empty()));
                rig.launch_into(&call, &y);
                rig.pass(&call, rig.judge(&call, &y, Ok(()), &all_rows(&y[0])));
            }
        }
    });
}

#[test]
fn sizes_of_zero() {
    on_each_device(|rig| {
        for (x_shape, n) in [(&[0, 16][..], 8), (&[2, 0, 16], 8), (&[5, 16], 0), (&[2, 5, 0], 8), (&[0], 8)] {
            let call = plain(rig, [F16; 2], x_shape, n);
            rig.check(&with_epilogue(rig, call));
            rig.check(&with_epilogue(rig, swiglu(call)));
        }
    });
}

#[test]
fn long_sums_go_round_the_ring() {
    on_each_device(|rig| {
        rig.check(&Linear { out_dtype: Some(F32), ..plain(rig, [Bf16; 2], &[16, 1224], 16) });
        rig.check(&swiglu(plain(rig, [F16; 2], &[16, 1224], 16)));
    });
}

#[test]
fn fp8_sums_keep_small_addends() {
    on_each_device(|rig| {
        // Summed in 13 bits throughout, the later products would each lose a fifth.
        let operand = rig.tensor(E4m3, &[8, 4096], |_| 1.125);
        rig.check(&Linear { out_dtype: Some(F32), ..linear(operand, operand) });
    });
}

#[test]
fn any_number_of_leading_axes() {
    on_each_device(|rig| {
        for x_shape in [&[24][..], &[1, 1, 24], &[2, 3, 5, 24], &[2, 1, 2, 1, 2, 1, 3, 24]] {
            rig.check(&with_epilogue(rig, plain(rig, [F16; 2], x_shape, 16)));
        }
    });
}

#[test]
fn leading_axes_that_do_not_merge() {
    on_each_device(|rig| {
        let call = with_epilogue(rig, plain(rig, [Bf16; 2], &[2, 5, 3, 4, 16], 8));
        rig.check(&Linear { gate: Some(rig.random(Bf16, &[2, 1, 3, 1, 8])), ..call });
        let reversed = |view: View| view.permute(&[3, 2, 1, 0, 4]).unwrap();
        let x = reversed(rig.random(Bf16, &[4, 3, 5, 2, 16]));
        rig.check(&Linear { x, ..call });
        rig.check_into(&linear(x, call.weight), &[reversed(rig.output(Bf16, &[4, 3, 5, 2, 8], Layout::Contiguous))]);
    });
}

#[test]
fn every_layout() {
    on_each_device(|rig| {
        let call = with_epilogue(rig, plain(rig, [F16; 2], &[2, 19, 40], 24));
        let halved = with_epilogue(rig, swiglu(plain(rig, [E4m3; 2], &[2, 19, 48], 48)));
        for layout in Layout::STRIDED {
            let moved = |call: Linear<'static>| {
                let [bias, gate, residual, x_scale, weight_scale] =
                    [call.bias, call.gate, call.residual, call.x_scale, call.weight_scale]
                        .map(|view| view.map(|view| rig.copy(view, layout)));
                Linear { bias, gate, residual, x_scale, weight_scale, ..call }
            };
            let operands = |call: Linear<'static>| Linear {
                x: rig.copy(call.x, layout),
                weight: rig.copy(call.weight, layout),
                ..call
            };
            rig.check(&operands(call));
            rig.check_into(&moved(call), &rig.outputs(&call, layout));
            rig.check_into(&operands(moved(halved)), &rig.outputs(&halved, layout));
        }
    });
}

#[test]
fn operands_with_a_stride_of_zero() {
    on_each_device(|rig| {
        let call = plain(rig, [F16; 2], &[3, 20, 32], 24);
        let repeated = |shape: &[usize], like: View| rig.random(F16, shape).broadcast(like.shape()).unwrap();
        rig.check(&Linear { x: repeated(&[20, 32], call.x), ..call });
        rig.check(&Linear { x: repeated(&[3, 1, 32], call.x), ..call });
        rig.check(&Linear { weight: repeated(&[24, 1], call.weight), ..call });
    });
}

#[test]
fn offsets_past_two_to_the_31() {
    on_each_device(|rig| {
        let ([x, weight, residual], y) = rig.far_apart([(); 3].map(|()| rig.random(F16, &[130, 130])), 1 << 24);
        for inputs in [128, 129] {
            let [x, weight] = [x, weight].map(|view| view.slice(1, 0..inputs).unwrap());
            let call = Linear { residual: Some(residual), ..linear(x, weight) };
            if inputs == 128 { rig.check_into(&call, &[y]) } else { rig.check(&call) }
        }
    });
}
