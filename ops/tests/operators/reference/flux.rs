//! The FLUX single-stream block in f64, a token at a time.

use crate::memory::View;
use crate::rig::Rig;
use warploom_ops::{FluxSingleBlock, Layer, ModulationRange};

const HEAD: usize = 128;

type Rows = Vec<Vec<f64>>;

/// Row by row: each token's queries, keys and values side by side, its GELUs, and what the block adds to it.
#[derive(Default)]
pub struct Block {
    pub qkv: Rows,
    pub mlp: Rows,
    pub update: Rows,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn linear(rig: &Rig, layer: Layer<'static>) -> impl Fn(&[f64]) -> Vec<f64> {
    let (weight, bias) = (rig.values(&layer.weight), rig.values(&layer.bias));
    let scale = layer.scale.map_or(1.0, |scale| rig.at(&scale, &[]));
    move |x| weight.chunks(x.len()).zip(&bias).map(|(row, bias)| scale * dot(row, x) + bias).collect()
}

fn normalized(x: &[f64], eps: f64) -> Vec<f64> {
    let root = (dot(x, x) / x.len() as f64 + eps).sqrt();
    x.iter().map(|value| value / root).collect()
}

fn gelu(z: f64) -> f64 {
    0.5 * z * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (z + 0.044715 * z.powi(3))).tanh())
}

/// The cosine and the sine of a pair.
fn turn(rig: &Rig, pe: Option<View>, [batch, token, pair]: [usize; 3]) -> [f64; 2] {
    let Some(pe) = pe else { return [1.0, 0.0] };
    [0, 1].map(|at| {
        if pe.shape().len() == 3 {
            rig.at(&pe, &[token, pair, at])
        } else {
            rig.at(&pe, &[batch, 0, token, pair, at, 0])
        }
    })
}

fn attend(qkv: &[Vec<f64>], token: usize) -> Vec<f64> {
    let channels = qkv[0].len() / 3;
    let head = |start: usize| {
        let score = |key: &Vec<f64>| dot(&qkv[token][start..][..HEAD], &key[channels + start..][..HEAD]);
        let weights: Vec<_> = qkv.iter().map(|key| (score(key) / (HEAD as f64).sqrt()).exp()).collect();
        let total: f64 = weights.iter().sum();
        (2 * channels + start..)
            .take(HEAD)
            .map(move |at| qkv.iter().zip(&weights).map(|(v, p)| v[at] * p / total).sum())
    };
    (0..channels).step_by(HEAD).flat_map(head).collect()
}

pub fn block(rig: &Rig, call: &FluxSingleBlock<'static>) -> Block {
    let prepare = call.prepare;
    let &[batches, tokens, channels] = prepare.x.shape() else { panic!("`x` has three axes") };
    let [modulation, linear1, linear2] =
        [prepare.modulation, prepare.linear1, call.linear2].map(|own| linear(rig, own));
    let norms = [prepare.q_norm_w, prepare.k_norm_w].map(|weight| rig.values(&weight));
    let whole = [ModulationRange { start: 0, end: tokens, row: 0 }];
    let mut block = Block::default();
    for batch in 0..batches {
        let thirds = |token: usize| {
            let ranges = prepare.modulation_dims.unwrap_or(&whole).iter();
            let rows = ranges.filter(move |range| (range.start..range.end).contains(&token)).map(|range| range.row);
            rows.map(|row| {
                let vec = rig.line(&prepare.vec, &[batch, row][..prepare.vec.shape().len() - 1], channels);
                modulation(&vec.iter().map(|v| v / (1.0 + (-v).exp())).collect::<Vec<_>>())
            })
        };
        for token in 0..tokens {
            let x = rig.line(&prepare.x, &[batch, token], channels);
            let mean = x.iter().sum::<f64>() / channels as f64;
            let plain = normalized(&x.iter().map(|value| value - mean).collect::<Vec<_>>(), 1e-6);
            let u = thirds(token)
                .fold(plain, |u, m| (0..channels).map(|c| u[c] * (1.0 + m[channels + c]) + m[c]).collect());
            let mut y = linear1(&u);
            block.mlp.push(y.split_off(3 * channels).into_iter().map(gelu).collect());
            for (index, head) in y[..2 * channels].chunks_mut(HEAD).enumerate() {
                let (t, weight) = (normalized(head, prepare.eps.into()), &norms[index * HEAD / channels]);
                for pair in 0..HEAD / 2 {
                    let [a, b] = [2 * pair, 2 * pair + 1].map(|at| t[at] * weight[at]);
                    let [cosine, sine] = turn(rig, prepare.pe, [batch, token, pair]);
                    head[2 * pair..][..2].copy_from_slice(&[a * cosine - b * sine, a * sine + b * cosine]);
                }
            }
            block.qkv.push(y);
        }
        for token in 0..tokens {
            let o = linear2(
                &[attend(&block.qkv[batch * tokens..], token), block.mlp[batch * tokens + token].clone()].concat(),
            );
            block
                .update
                .push(thirds(token).fold(o, |o, m| (0..channels).map(|c| o[c] * m[2 * channels + c]).collect()));
        }
    }
    block
}
