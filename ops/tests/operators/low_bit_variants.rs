//! Every shipped variant of the kernels of 8-bit, Sol and spike attention, whose calls are several launches each.

use crate::approximate::assert_near;
use crate::attention::{one_head, random_mask};
use crate::block_sparse::sparse;
use crate::memory::Layout;
use crate::rig::{Rig, on_each_device};
use crate::routed::{check, smooth, spike_of};
use crate::temporal::policy;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use warploom_ops::Precision::{Int8, Int8Fp8, Int8Fp16};
use warploom_ops::runtime::Element::{Bf16, Bool, F16, F32};
use warploom_ops::runtime::{Stream, VariantId};
use warploom_ops::*;

/// Notes, for each kernel, which variants of the device's own target have not run yet.
struct Coverage<'a> {
    rig: &'a Rig,
    missing: RefCell<BTreeMap<&'static str, BTreeSet<VariantId>>>,
}

impl Coverage<'_> {
    fn of(test: impl Fn(&Coverage)) {
        on_each_device(|rig| {
            let coverage = Coverage { rig, missing: RefCell::default() };
            test(&coverage);
            let mut missing = coverage.missing.take();
            missing.retain(|_, variants| !variants.is_empty());
            assert!(missing.is_empty(), "on {}, no call reached {missing:?}", rig.name);
        });
    }

    /// Repeats the call until each launch has had all its candidates, and holds every result to `expected`.
    fn force(&self, call: &(impl Operator + Debug), expected: &[f64], limit: f64) {
        let (rig, mut has_more) = (self.rig, true);
        while std::mem::take(&mut has_more) {
            let outputs = rig.outputs(call, Layout::Contiguous);
            let mut forced = Vec::new();
            call.launches(&outputs, &mut |stock, arguments| {
                let kernel = rig.operators.kernel(stock)?;
                let candidates = kernel.candidates(arguments)?;
                let mut missing = self.missing.borrow_mut();
                let missing = missing.entry(stock.name()).or_insert_with(|| peers_of(kernel, candidates[0].id));
                let mut fresh = candidates.iter().map(|own| own.id).filter(|id| missing.contains(id));
                let chosen = fresh.next().unwrap_or(candidates[0].id);
                has_more |= fresh.next().is_some();
                missing.remove(&chosen);
                forced.push(&kernel.variant(chosen).unwrap().1.module);
                kernel.prepare_variant(arguments, chosen)?.launch(Stream::DEFAULT)
            })
            .unwrap();
            rig.fetch(Stream::DEFAULT).unwrap();
            assert_near(&rig.values(&outputs[0]), expected, limit, (forced, call));
            outputs[1..].iter().for_each(|output| rig.forget(output));
            rig.retire(&outputs[..1]).unwrap();
        }
    }

    /// For a call that other tests hold to a reference with the variants that selection takes.
    fn force_alike(&self, call: &(impl Operator + Debug)) {
        self.force(call, &self.rig.compute(call)[0], 0.01);
    }
}

/// All variants of the kernel for the target of this one.
fn peers_of(kernel: &runtime::Kernel, one: VariantId) -> BTreeSet<VariantId> {
    let target = &kernel.variant(one).unwrap().1.target.name;
    let specializations = kernel.manifest().specializations.iter().enumerate();
    let ids = specializations.flat_map(|(specialization, own)| {
        (0..own.variants.len()).map(move |variant| VariantId { specialization, variant })
    });
    ids.filter(|&id| kernel.variant(id).unwrap().1.target.name == *target).collect()
}

#[test]
fn every_variant_of_dense_and_listed_attention() {
    Coverage::of(|coverage| {
        let rig = coverage.rig;
        for size in [64, 128, 256] {
            let kinds = [(Int8, F16, 0.03), (Int8Fp8, Bf16, 0.05), (Int8Fp16, F16, 0.02), (Int8Fp16, Bf16, 0.02)];
            // Heads of 256, and of 64 with lists, have only the first arithmetic.
            for (precision, element, limit) in kinds.into_iter().take(if size == 256 { 1 } else { 4 }) {
                let dense = Attention { return_lse: false, ..one_head(rig, element, 9, 141, size) };
                let expected = rig.expected(&dense, dense.q.shape()).remove(0);
                coverage.force(&Attention { precision, ..dense }, &expected, limit);
                for columns in [64, 128].into_iter().filter(|_| size == 128 || precision == Int8) {
                    let listed = sparse(rig, dense, (64, columns), &[2]);
                    let expected = rig.expected(&listed, dense.q.shape()).remove(0);
                    coverage.force(&BlockSparseAttention { precision, ..listed }, &expected, limit);
                }
            }
            for (element, shape) in [(F32, &[9, 141][..]), (Bf16, &[141])] {
                let Attention { q, k, v, .. } = one_head(rig, element, 9, 141, size);
                let attn_mask = Some(random_mask(rig, Bool, shape));
                let expected = rig.expected(&Attention { attn_mask, ..attention(q, k, v) }, q.shape()).remove(0);
                coverage.force(&Int8Attention { attn_mask, ..int8_attention(q, k, v) }, &expected, 0.03);
            }
        }
    });
}

#[test]
fn every_variant_of_sol_attention() {
    Coverage::of(|coverage| {
        let rig = coverage.rig;
        for element in [F16, Bf16] {
            let [q, k, v] = smooth(rig, element, [1, 200, 1, 128]);
            let call = SolAttention { topk_ratio: 0.3, coarse_gate: Some(q), ..sol_attn(q, k, v) };
            check(rig, call);
            coverage.force_alike(&call);
            for bias in [element, F32, Bool] {
                coverage.force_alike(&SolAttention { key_bias: Some(rig.tensor(bias, &[200], |_| 1.0)), ..call });
            }
            let lengths = rig.tensor(runtime::Element::I32, &[4], |_| 64.0);
            coverage.force_alike(&SolAttention { block_len: Some(lengths), ..call });
            for (int8_qk, int8_pv) in [(false, false), (true, false), (true, true)] {
                coverage.force_alike(&SolAttentionRows { int8_qk, int8_pv, ..sol_attn_rows(q, k, v) });
            }
            let [q, k, v] = [q, k, v].map(|view| view.transpose(1, 2).unwrap());
            coverage.force_alike(&temporal_sol_attn(q, k, v, policy(rig, [3, 30], [100, 40], &[0.0, 0.5])));
        }
        // Only the narrower head size and the longer rows of scores are left, and attention over lists is tested above.
        for element in [F16, Bf16] {
            coverage.force_alike(&SpikeAttention { precision: Int8, ..spike_of(smooth(rig, element, [1, 70, 1, 64])) });
        }
        coverage.missing.borrow_mut().remove(StockKernel::Int8BlockSparseAttention.name());
        let [q, k, v] = smooth(rig, Bf16, [1, 97 * 64, 1, 128]);
        coverage.force_alike(&SolAttention { topk_ratio: 0.03, ..sol_attn(q.slice(1, 0..9).unwrap(), k, v) });
    });
}
