use super::{Expected, F32_STEP, Reference, rounding};
use crate::memory::Memory;
use warploom_ops::runtime::Element;
use warploom_ops::{Attention, BlockSparseAttention, attention};

/// The keys that a query sees, each with what is added to its score.
type Visible = Vec<(usize, f64)>;

impl Reference for Attention<'_> {
    fn expect(&self, memory: &Memory, rows: &[Vec<usize>]) -> Vec<Vec<Expected>> {
        let keys = self.k.shape()[2];
        attend(self, memory, rows, |row| {
            let mask = self.attn_mask.map(|mask| (mask.element(), memory.line(&mask, row, keys)));
            let bias = |key: usize| match &mask {
                None => (!self.is_causal || key <= row[2]).then_some(0.0),
                Some((Element::Bool, mask)) => (mask[key] != 0.0).then_some(0.0),
                Some((_, mask)) => Some(mask[key]).filter(|&bias| bias != f64::NEG_INFINITY),
            };
            (0..keys).filter_map(|key| Some((key, bias(key)?))).collect()
        })
    }
}

impl Reference for BlockSparseAttention<'_> {
    fn expect(&self, memory: &Memory, rows: &[Vec<usize>]) -> Vec<Vec<Expected>> {
        let (keys, (height, width)) = (self.k.shape()[2], self.block_size);
        let most = *self.block_indices.shape().last().unwrap();
        attend(&Attention { scale: self.scale, ..attention(self.q, self.k, self.v) }, memory, rows, |row| {
            let list = [row[0], row[1], row[2] / height];
            let count = memory.at(&self.block_counts, &list).clamp(0.0, most as f64) as usize;
            let blocks = memory.line(&self.block_indices, &list, count).into_iter().filter(|&block| block >= 0.0);
            let starts = blocks.map(|block| block as usize * width);
            starts.flat_map(|start| start..keys.min(start + width)).map(|key| (key, 0.0)).collect()
        })
    }
}

fn attend(
    call: &Attention,
    memory: &Memory,
    rows: &[Vec<usize>],
    visible: impl Fn(&[usize]) -> Visible,
) -> Vec<Vec<Expected>> {
    let (&[_, heads, _, size], &[_, key_heads, keys, value_size]) = (call.q.shape(), call.v.shape()) else {
        panic!("queries and values have four axes")
    };
    let scale = call.scale.map_or(1.0 / (size.max(1) as f64).sqrt(), f64::from);
    let mut expected = Vec::new();
    for rows in rows.chunk_by(|a, b| a[..2] == b[..2]) {
        let (batch, head) = (rows[0][0], rows[0][1] * key_heads / heads);
        let matrix = |view, size| (0..keys).map(|key| memory.line(view, &[batch, head, key], size)).collect::<Vec<_>>();
        let (k, v) = (matrix(&call.k, size), matrix(&call.v, value_size));
        for row in rows {
            let q = memory.line(&call.q, row, size);
            let scored = visible(row).into_iter().map(|(key, bias)| (score(&q, &k[key], scale, bias), &v[key][..]));
            let (o, lse) = average(&scored.collect::<Vec<_>>(), value_size, call.q.element());
            expected.push(o.into_iter().chain(call.return_lse.then_some(lse)).collect());
        }
    }
    expected
}

fn score(query: &[f64], key: &[f64], scale: f64, bias: f64) -> Expected {
    let products = || query.iter().zip(key).map(|(q, k)| q * k * scale);
    let (value, magnitude) = (products().sum::<f64>() + bias, products().map(f64::abs).sum::<f64>());
    // Scaling, changing base and taking off the maximum round once each, and the exponential errs by 2 last places.
    Expected { value, slack: F32_STEP * (query.len() as f64 * magnitude + 3.0 * value.abs() + 2.0) }
}

/// The values, weighted by the softmax of their scores, and the log-sum-exp. Weights are rounded to `element`.
fn average(scored: &[(Expected, &[f64])], size: usize, element: Element) -> (Vec<Expected>, Expected) {
    let top = scored.iter().map(|(score, _)| score.value).fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = scored.iter().map(|(score, _)| (score.value - top).exp()).sum();
    let (relative, absolute) = rounding(element);
    let summing = (scored.len() + 4) as f64 * F32_STEP;
    let (mut o, mut total_slack) = (vec![Expected { value: 0.0, slack: 0.0 }; size], summing);
    for (score, values) in scored {
        let weight = (score.value - top).exp() / total;
        let weight_slack = weight * (score.slack + relative + summing) + absolute / total;
        total_slack += weight * score.slack;
        for (sum, value) in o.iter_mut().zip(*values) {
            sum.value += weight * value;
            sum.slack += weight_slack * value.abs();
        }
    }
    o.iter_mut().for_each(|sum| sum.slack += total_slack * sum.value.abs());
    let lse = top + total.ln();
    (o, Expected { value: lse, slack: total_slack + 2.0 * F32_STEP * lse.abs() })
}
