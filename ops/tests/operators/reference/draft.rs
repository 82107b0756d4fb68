//! Draft attention in f64, from its definition.

use crate::memory::Memory;
use std::collections::BTreeSet;
use warploom_ops::runtime::Element::F16;
use warploom_ops::{DraftAttention, DraftProxy, draft_partition};

type Rows = Vec<Vec<f64>>;

pub struct Head {
    call: DraftAttention<'static>,
    q: Rows,
    k: Rows,
    v: Rows,
    /// The tokens of each video block.
    pub blocks: Vec<Vec<usize>>,
}

fn half(value: f64) -> f64 {
    F16.decode(F16.encode(value))
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn squared(row: &[f64]) -> Vec<f64> {
    row.iter().map(|x| x * x).collect()
}

fn softmax(logits: impl Iterator<Item = f64>) -> Vec<f64> {
    let logits: Vec<_> = logits.collect();
    let top = logits.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = logits.iter().map(|z| (z - top).exp()).sum();
    logits.iter().map(|z| (z - top).exp() / total).collect()
}

impl Head {
    pub fn new(memory: &Memory, call: &DraftAttention<'static>, head: usize) -> Self {
        let &[_, tokens, _, size] = call.q.shape() else { panic!("{call:?}") };
        let [q, k, v] =
            [call.q, call.k, call.v].map(|x| (0..tokens).map(|token| memory.line(&x, &[token, head], size)).collect());
        let [frames, height, width] = call.video_shape;
        let owners = draft_partition(height, width, call.query_block_size).unwrap();
        let patches = owners.iter().max().unwrap() + 1;
        let mut blocks = vec![Vec::new(); frames * patches];
        for at in 0..frames * owners.len() {
            blocks[at / owners.len() * patches + owners[at % owners.len()]].push(call.prefix_tokens + at);
        }
        Self { call: *call, q, k, v, blocks }
    }

    fn scale(&self) -> f64 {
        1.0 / (self.q[0].len() as f64).sqrt()
    }

    fn pools(&self, rows: &Rows, fold: fn(Vec<f64>) -> f64) -> Rows {
        let pool = |block: &Vec<usize>, channel: usize| half(fold(block.iter().map(|&t| rows[t][channel]).collect()));
        self.blocks.iter().map(|block| (0..rows[0].len()).map(|channel| pool(block, channel)).collect()).collect()
    }

    /// In row-major order.
    pub fn map(&self) -> Vec<f64> {
        let both = |fold| [&self.q, &self.k].map(|rows| self.pools(rows, fold));
        let [queries, keys] = both(|x| x.iter().sum::<f64>() / x.len() as f64);
        let [q_squares, k_squares] = both(|x| dot(&x, &x) / x.len() as f64);
        let [q_peaks, k_peaks] = both(|x| x.into_iter().fold(f64::MIN, f64::max));
        let (scale, weight, all) = (self.scale(), self.call.maxpool_weight, 0..self.blocks.len());
        let logit = |i: usize, j: usize| {
            let z = scale * dot(&queries[i], &keys[j]);
            match self.call.draftmap_proxy {
                DraftProxy::KTailR1 => self.with_tails(&queries[i], j, &keys[j], half(z), 1),
                DraftProxy::KTailR2 => self.with_tails(&queries[i], j, &keys[j], half(z), 2),
                _ if self.call.diag_jensen => {
                    let variance = dot(&q_squares[i], &k_squares[j]) - dot(&squared(&queries[i]), &squared(&keys[j]));
                    z + variance.max(0.0) / queries[i].len() as f64 / 2.0
                }
                _ if weight > 0.0 => half(z),
                _ => z,
            }
        };
        let row = |i: usize| {
            let from_peaks = softmax(k_peaks.iter().map(|peak| half(scale * dot(&q_peaks[i], peak))));
            let from_means = softmax(all.clone().map(|j| logit(i, j)));
            from_means.into_iter().zip(from_peaks).map(|(mean, peak)| half((1.0 - weight) * mean + weight * peak))
        };
        all.clone().flat_map(row).collect()
    }

    fn with_tails(&self, query: &[f64], block: usize, mean: &[f64], z: f64, tails: usize) -> f64 {
        let mut keys: Vec<_> = self.blocks[block].iter().map(|&token| &self.k[token]).collect();
        if keys.len() == 1 {
            return z;
        }
        let distance = |key: &[f64]| key.iter().zip(mean).map(|(k, m)| (k - m).powi(2)).sum::<f64>();
        keys.sort_by(|a, b| distance(b).total_cmp(&distance(a)));
        let logits: Vec<_> = keys[..tails].iter().map(|key| half(self.scale() * dot(query, key))).collect();
        let (count, others) = (keys.len() as f64, (keys.len() - tails) as f64);
        let rest = if others > 0.0 { others * ((count * z - logits.iter().sum::<f64>()) / others).exp() } else { 0.0 };
        (rest + logits.iter().map(|t| t.exp()).sum::<f64>()).ln()
    }

    /// The class of each pair of `map`: 0 dropped, 1 low, 2 middle, 3 high.
    pub fn route(&self, map: &[f64]) -> Vec<u8> {
        let call = &self.call;
        let kept = ((1.0 - call.sparsity_ratio) * map.len() as f64 + 0.5).floor().max(1.0);
        let shares = [call.fp16_ratio, call.int8_ratio + call.mxfp8_ratio, call.nvfp4_ratio].map(|ratio| ratio * kept);
        let mut counts = shares.map(f64::floor);
        while counts.iter().sum::<f64>() < kept {
            let owed = |class: usize| shares[class] - counts[class];
            counts[(0..3).reduce(|best, class| if owed(class) > owed(best) { class } else { best }).unwrap()] += 1.0;
        }
        let mut ranked: Vec<_> = (0..map.len()).collect();
        ranked.sort_by(|&a, &b| map[b].total_cmp(&map[a]));
        let by_rank = [3, 2, 1].into_iter().zip(counts).flat_map(|(class, count)| vec![class; count as usize]);
        let mut route = vec![0; map.len()];
        ranked.iter().zip(by_rank).for_each(|(&pair, class)| route[pair] = class);
        let (anchors, lowest) = (self.anchors(), route[ranked[kept as usize - 1]]);
        let mut worst = ranked[..kept as usize].iter().rev().filter(|pair| !anchors.contains(pair));
        for &anchor in anchors.iter().filter(|_| call.enable_anchors) {
            if route[anchor] == 0 {
                (route[anchor], route[*worst.next().unwrap()]) = (lowest, 0);
            }
        }
        route
    }

    fn anchors(&self) -> BTreeSet<usize> {
        let ([frames, height, width], count) = (self.call.video_shape, self.blocks.len());
        let place = |token: &usize| (token - self.call.prefix_tokens) % (height * width);
        let touch = |a: usize, b: usize| (a / width).abs_diff(b / width) + (a % width).abs_diff(b % width) <= 1;
        let is_anchor = |pair: &usize| {
            let (i, j) = (pair / count, pair % count);
            i * frames / count == j * frames / count
                && self.blocks[i].iter().any(|a| self.blocks[j].iter().any(|b| touch(place(a), place(b))))
        };
        (0..count * count).filter(is_anchor).collect()
    }

    pub fn row(&self, token: usize, route: &[u8]) -> Vec<f64> {
        let keys: Vec<usize> = match self.blocks.iter().position(|block| block.contains(&token)) {
            None => (0..self.k.len()).collect(),
            Some(own) => {
                let kept = self.blocks.iter().zip(&route[own * self.blocks.len()..]).filter(|(_, class)| **class > 0);
                (0..self.call.prefix_tokens).chain(kept.flat_map(|(block, _)| block.iter().copied())).collect()
            }
        };
        let weights = softmax(keys.iter().map(|&key| self.scale() * dot(&self.q[token], &self.k[key])));
        (0..self.q[0].len()).map(|c| keys.iter().zip(&weights).map(|(&key, p)| p * self.v[key][c]).sum()).collect()
    }
}
