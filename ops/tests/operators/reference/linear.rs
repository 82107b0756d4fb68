use super::{Expected, F32_STEP, Reference};
use crate::memory::Memory;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use warploom_ops::runtime::TensorView;
use warploom_ops::{Activation, Linear};

/// An fp8 instruction adds 32 products, cut to 13 bits below the largest addend, and a sum goes to f32 after 128.
const FP8_PRODUCTS: f64 = 32.0;
const FP8_STEP: f64 = 1.0 / 8192.0;
const FP8_RUN: usize = 128;
/// No activation is steeper.
const STEEPEST: f64 = 1.13;
/// The error of an activation, relative to its argument or to 1: a few instructions, each good to 2 last places.
const ACTIVATION_ERROR: f64 = 8.0 * F32_STEP;

impl Reference for Linear<'_> {
    fn expect(&self, memory: &Memory, rows: &[Vec<usize>]) -> Vec<Vec<Expected>> {
        let &[outputs, inputs] = self.weight.shape() else { panic!("the weight is a matrix") };
        let weights: Vec<_> = (0..outputs).map(|row| memory.line(&self.weight, &[row], inputs)).collect();
        let line = |view: Option<TensorView>, row: &[usize], length, neutral| {
            view.map_or_else(|| vec![neutral; length], |view| memory.line(&view, row, length))
        };
        let bias = line(self.bias, &[], outputs, 0.0);
        let expect_row = |row: &Vec<usize>| {
            let x = memory.line(&self.x, row, inputs);
            let x_scale = scale(
                memory,
                self.x_scale,
                row.iter().zip(self.x.shape()).fold(0, |flat, (at, size)| flat * size + at),
            );
            let sums = (0..outputs).map(|n| {
                let scale = x_scale * scale(memory, self.weight_scale, n);
                dot(&x, &weights[n], self.x.element().bits() == 8).affine(scale, bias[n])
            });
            let active = activate(self.activation, sums.collect());
            let (gate, residual) =
                (line(self.gate, row, active.len(), 1.0), line(self.residual, row, active.len(), 0.0));
            active.iter().enumerate().map(|(n, value)| value.affine(gate[n], residual[n])).collect()
        };
        rows.iter().map(expect_row).collect()
    }
}

impl Expected {
    fn affine(self, factor: f64, addend: f64) -> Self {
        let product = self.value * factor;
        Self {
            value: product + addend,
            slack: self.slack * factor.abs() + 2.0 * F32_STEP * (product.abs() + addend.abs()),
        }
    }
}

/// The only element of a scale, or else the one for this row.
fn scale(memory: &Memory, view: Option<TensorView>, row: usize) -> f64 {
    view.map_or(1.0, |view| memory.at(&view, &crate::memory::unflatten(row, view.shape())))
}

/// Each addition errs by a last place of the running sum. The fp8 cuts go either way, so they add as squares.
fn dot(x: &[f64], weight: &[f64], is_fp8: bool) -> Expected {
    // `f64::max` would take most of the time of the tests at real sizes.
    let larger = |left: f64, right: f64| if right > left { right } else { left };
    let (mut value, mut slack, mut fp8_squares) = (0.0f64, 0.0, 0.0);
    for (x, weight) in x.chunks(FP8_RUN).zip(weight.chunks(FP8_RUN)) {
        let (mut sum, mut largest) = (0.0f64, 0.0f64);
        for product in x.iter().zip(weight).map(|(x, weight)| x * weight) {
            sum += product;
            largest = larger(largest, larger(sum.abs(), product.abs()));
        }
        slack += (x.len() + 1) as f64 * F32_STEP * (value.abs() + largest);
        fp8_squares += FP8_PRODUCTS * x.len() as f64 * (FP8_STEP * largest).powi(2);
        value += sum;
    }
    Expected { value, slack: slack + if is_fp8 { fp8_squares.sqrt() } else { 0.0 } }
}

fn activate(activation: Option<Activation>, sums: Vec<Expected>) -> Vec<Expected> {
    let function: fn(f64) -> f64 = match activation {
        None => return sums,
        Some(Activation::GeluTanh) => |x| 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
        Some(Activation::Gelu) => |x| 0.5 * x * (1.0 + libm::erf(x * FRAC_1_SQRT_2)),
        Some(Activation::Silu | Activation::Swiglu) => |x| x / (1.0 + (-x).exp()),
        Some(Activation::Relu) => |x| x.max(0.0),
    };
    let active = sums.iter().map(|&Expected { value, slack }| Expected {
        value: function(value),
        slack: STEEPEST * slack + ACTIVATION_ERROR * value.abs().max(1.0),
    });
    if activation != Some(Activation::Swiglu) {
        return active.collect();
    }
    let times = |(first, second): (Expected, &Expected)| {
        let Expected { value, slack } = first.affine(second.value, 0.0);
        Expected { value, slack: slack + (first.value.abs() + first.slack) * second.slack }
    };
    active.zip(&sums[sums.len() / 2..]).map(times).collect()
}
