//! Sol and spike attention in f64, from their definitions.

use crate::memory::{Memory, View};
use std::f64::consts::LOG2_E;
use std::fmt::Debug;
use warploom_ops::runtime::Element;
use warploom_ops::{Operator, Precision, SolAttention, SolAttentionRows, SpikeAttention, ThresholdType};

pub const BLOCK: usize = 64;
/// Limits on the relative L2 error.
pub const EXACT_LIMIT: f64 = 0.004;
pub const INT8_LIMIT: f64 = 0.010;

type Rows = Vec<Vec<f64>>;

/// An operator that chooses its own blocks.
pub trait Routed: Operator + Debug + Copy {
    /// Whether its tensors are `[B, T, H, D]`.
    const TOKENS_FIRST: bool;

    fn with_route(self) -> Self;

    fn limit(&self) -> f64;

    fn head(&self, memory: &Memory, batch: usize, head: usize) -> Head;

    /// Whether a block of queries sees each block of keys.
    fn route(&self, head: &Head, block: usize) -> Vec<bool>;

    fn row(&self, memory: &Memory, head: &Head, query: usize, route: &[bool]) -> Vec<f64>;
}

pub struct Head {
    place: [usize; 2],
    q: Rows,
    k: Rows,
    v: Rows,
    /// The scale, in base 2.
    factor: f64,
    pub live_queries: Vec<usize>,
    live_keys: Vec<usize>,
    q_means: Rows,
    centre: Vec<f64>,
    centred_means: Rows,
    v_means: Rows,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn mean(rows: &[Vec<f64>]) -> Vec<f64> {
    (0..rows[0].len()).map(|channel| rows.iter().map(|row| row[channel]).sum::<f64>() / rows.len() as f64).collect()
}

fn softmax_average(terms: &[(f64, &Vec<f64>)], size: usize) -> Vec<f64> {
    let top = terms.iter().map(|term| term.0).fold(f64::MIN, f64::max);
    let (mut sums, mut total) = (vec![0.0; size], 0.0);
    for (logit, value) in terms {
        let weight = (logit - top).exp2();
        total += weight;
        sums.iter_mut().zip(*value).for_each(|(sum, value)| *sum += weight * value);
    }
    sums.into_iter().map(|sum| if total == 0.0 { 0.0 } else { sum / total }).collect()
}

impl Head {
    /// Views are `[B, H, T, D]`.
    fn new(memory: &Memory, views: [View; 3], place: [usize; 2], scale: Option<f32>, lengths: Option<View>) -> Self {
        let size = views[0].shape()[3];
        let [q, k, v]: [Rows; 3] = views.map(|view| {
            (0..view.shape()[2]).map(|token| memory.line(&view, &[place[0], place[1], token], size)).collect()
        });
        let live = |rows: &Rows| -> Vec<usize> {
            let given = |block| lengths.map_or(BLOCK as f64, |lengths| memory.at(&lengths, &[block]));
            rows.chunks(BLOCK)
                .enumerate()
                .map(|(block, rows)| given(block).clamp(1.0, rows.len() as f64) as usize)
                .collect()
        };
        let pool = |rows: &Rows| -> Rows {
            rows.chunks(BLOCK).zip(live(rows)).map(|(rows, live)| mean(&rows[..live])).collect()
        };
        let (q_means, k_means, v_means) = (pool(&q), pool(&k), pool(&v));
        let centre = mean(&k_means);
        let centred_means = k_means.iter().map(|row| row.iter().zip(&centre).map(|(k, c)| k - c).collect()).collect();
        let factor = scale.map_or(1.0 / (size as f64).sqrt(), f64::from) * LOG2_E;
        Self {
            place,
            live_queries: live(&q),
            live_keys: live(&k),
            q,
            k,
            v,
            factor,
            q_means,
            centre,
            centred_means,
            v_means,
        }
    }

    fn pooled_scores(&self, query: &[f64]) -> Vec<f64> {
        self.centred_means.iter().map(|key| self.factor * dot(query, key)).collect()
    }

    fn over_threshold(&self, block: usize, tau: f32, kind: ThresholdType) -> Vec<bool> {
        let (query, scores) = (&self.q_means[block], self.pooled_scores(&self.q_means[block]));
        let squares = match kind {
            ThresholdType::Exact => dot(&scores, &scores),
            ThresholdType::Diag => (self.centred_means.iter())
                .flat_map(|key| key.iter().zip(query).map(|(k, q)| (self.factor * q * k).powi(2)))
                .sum(),
        };
        let threshold = f64::from(tau) * (squares / scores.len() as f64 + 1e-6).sqrt();
        scores.iter().map(|&score| score > threshold).collect()
    }

    /// `tail` is the row that scores the blocks left out, and `bias` gives natural units for a key.
    fn attend(&self, query: usize, route: &[bool], tail: Option<&[f64]>, bias: impl Fn(usize) -> f64) -> Vec<f64> {
        let (q, tail) = (&self.q[query], tail.map(|row| self.pooled_scores(row)));
        let (mut terms, raised) = (Vec::new(), dot(q, &self.centre));
        for (block, &live) in self.live_keys.iter().enumerate() {
            if route[block] {
                let term =
                    |key: usize| (self.factor * (dot(q, &self.k[key]) - raised) + LOG2_E * bias(key), &self.v[key]);
                terms.extend((block * BLOCK..block * BLOCK + live).map(term));
            } else if let Some(scores) = &tail {
                terms.push((scores[block] + (live as f64).log2(), &self.v_means[block]));
            }
        }
        softmax_average(&terms, q.len())
    }
}

fn heads_first(views: [View; 3]) -> [View; 3] {
    views.map(|view| view.transpose(1, 2).unwrap())
}

fn holds((start, end): (usize, usize), block: usize) -> bool {
    start <= block && block < end
}

impl Routed for SolAttention<'static> {
    const TOKENS_FIRST: bool = true;

    fn with_route(self) -> Self {
        Self { return_route: true, ..self }
    }

    fn limit(&self) -> f64 {
        INT8_LIMIT
    }

    fn head(&self, memory: &Memory, batch: usize, head: usize) -> Head {
        Head::new(memory, heads_first([self.q, self.k, self.v]), [batch, head], self.scale, self.block_len)
    }

    fn route(&self, head: &Head, block: usize) -> Vec<bool> {
        let mut route = head.over_threshold(block, self.tau, ThresholdType::Diag);
        if self.topk_ratio > 0.0 {
            let scores = head.pooled_scores(&head.q_means[block]);
            let mut ranked: Vec<_> =
                (0..scores.len()).filter(|&key| !holds(self.sink_blocks, key)).map(|key| scores[key]).collect();
            ranked.sort_by(|a, b| b.total_cmp(a));
            let count = ranked.len() as f64;
            let rank =
                (count > 1.0).then(|| (self.topk_ratio * count).round_ties_even().clamp(1.0, count - 1.0) as usize);
            route = scores.iter().map(|&score| rank.is_some_and(|rank| score >= ranked[rank - 1])).collect();
        }
        let (own, straddles) = (block + self.q_offset / BLOCK, usize::from(!self.q_offset.is_multiple_of(BLOCK)));
        let is_near = |key| key + 1 >= own && key <= own + 1 + straddles;
        let is_forced = |key| is_near(key) || holds(self.sink_blocks, key) || holds(self.sink_q, block);
        route.into_iter().enumerate().map(|(key, passes)| passes || is_forced(key)).collect()
    }

    fn row(&self, memory: &Memory, head: &Head, query: usize, route: &[bool]) -> Vec<f64> {
        let ([batch, number], pooled) = (head.place, &head.q_means[query / BLOCK]);
        let biases = self.key_bias.map(|bias| {
            let outer = [if bias.shape().len() > 1 { batch % bias.shape()[0] } else { 0 }, 0, 0];
            let line = memory.line(&bias, &outer[..bias.shape().len() - 1], head.k.len()).into_iter();
            line.map(|value| if bias.element() == Element::Bool { value.ln() } else { value }).collect::<Vec<_>>()
        });
        let bias = |key: usize| biases.as_ref().map_or(0.0, |biases| biases[key]);
        let mut row = head.attend(query, route, self.tail.then_some(pooled), bias);
        if let Some(gate) = self.coarse_gate {
            let terms: Vec<_> = head.pooled_scores(pooled).into_iter().zip(&head.v_means).collect();
            let (coarse, gate) =
                (softmax_average(&terms, row.len()), memory.line(&gate, &[batch, query, number], row.len()));
            row.iter_mut().zip(coarse.iter().zip(gate)).for_each(|(value, (coarse, gate))| *value += gate * coarse);
        }
        row
    }
}

impl Routed for SolAttentionRows<'static> {
    const TOKENS_FIRST: bool = true;

    fn with_route(self) -> Self {
        Self { return_route: true, ..self }
    }

    fn limit(&self) -> f64 {
        if self.int8_qk { INT8_LIMIT } else { EXACT_LIMIT }
    }

    fn head(&self, memory: &Memory, batch: usize, head: usize) -> Head {
        Head::new(memory, heads_first([self.q, self.k, self.v]), [batch, head], self.scale, None)
    }

    fn route(&self, head: &Head, block: usize) -> Vec<bool> {
        let mut route = head.over_threshold(block, self.tau, self.thresh_type);
        let start = self.sink_start.unwrap_or_else(|| head.k.len() - self.sink_tokens);
        (start..start + self.sink_tokens).for_each(|key| route[key / BLOCK] = true);
        let is_forced =
            |key: usize| key.abs_diff(block) <= 1 || holds(self.sink_blocks, key) || holds(self.sink_q, block);
        route.into_iter().enumerate().map(|(key, passes)| passes || is_forced(key)).collect()
    }

    fn row(&self, _: &Memory, head: &Head, query: usize, route: &[bool]) -> Vec<f64> {
        head.attend(query, route, Some(&head.q[query]), |_| 0.0)
    }
}

impl Routed for SpikeAttention<'static> {
    const TOKENS_FIRST: bool = false;

    fn with_route(self) -> Self {
        Self { return_route: true, ..self }
    }

    fn limit(&self) -> f64 {
        if self.precision == Precision::Exact { EXACT_LIMIT } else { INT8_LIMIT }
    }

    fn head(&self, memory: &Memory, batch: usize, head: usize) -> Head {
        Head::new(memory, [self.q, self.k, self.v], [batch, head], self.scale, None)
    }

    fn route(&self, head: &Head, block: usize) -> Vec<bool> {
        let scores = head.pooled_scores(&head.q_means[block]);
        let (least, most) = scores.iter().fold((f64::MAX, f64::MIN), |(least, most), &z| (least.min(z), most.max(z)));
        let share = |key: usize| if most == least { 1.0 } else { (scores[key] - least) / (most - least) };
        let mut others: Vec<_> =
            (0..scores.len()).filter(|&key| key != block && share(key) >= f64::from(self.tau)).collect();
        others.sort_by(|&a, &b| scores[b].partial_cmp(&scores[a]).unwrap());
        others.truncate((self.event_cap_pct * scores.len() as f64 + 0.5).floor().max(1.0) as usize - 1);
        (0..scores.len()).map(|key| key == block || others.contains(&key) || key * BLOCK < self.sink_tokens).collect()
    }

    fn row(&self, _: &Memory, head: &Head, query: usize, route: &[bool]) -> Vec<f64> {
        head.attend(query, route, None, |_| 0.0)
    }
}
