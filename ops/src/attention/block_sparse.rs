//! Attention over lists of key blocks.

use super::heads::Heads;
use super::precision::Values;
use super::quantized::{Quantized, Sizes};
use crate::check::{self, ensure, inputs};
use crate::operator::check_outputs;
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, Outputs, Precision, StockKernel};
use warploom_runtime::{Element, TensorView};

const BLOCK_SIZES: [usize; 2] = [64, 128];

/// As [`Attention`](crate::Attention), where each block of queries sees only the blocks of keys on its list.
///
/// The outputs are `o`, `[B, H, Sq, Dv]` of the type of `q`, and scratch if it quantizes.
#[derive(Clone, Copy, Debug)]
pub struct BlockSparseAttention<'a> {
    pub q: TensorView<'a>,
    pub k: TensorView<'a>,
    pub v: TensorView<'a>,
    /// i32 `[B, H, query blocks, most]`, in any order; `B` and `H` broadcast. An entry that names no block of the keys
    /// is passed over, and a block that is named twice counts twice.
    pub block_indices: TensorView<'a>,
    /// i32 `[B, H, query blocks]`; `B` and `H` broadcast. The length of each list, clamped to `0..=most`.
    pub block_counts: TensorView<'a>,
    /// The queries and the keys in a block: 64 or 128 each.
    pub block_size: (usize, usize),
    /// `1 / √D` by default.
    pub scale: Option<f32>,
    pub precision: Precision,
}

/// Attention over blocks of 64 queries and 64 keys.
pub fn block_sparse_attention<'a>(
    q: TensorView<'a>,
    k: TensorView<'a>,
    v: TensorView<'a>,
    block_indices: TensorView<'a>,
    block_counts: TensorView<'a>,
) -> BlockSparseAttention<'a> {
    BlockSparseAttention {
        q,
        k,
        v,
        block_indices,
        block_counts,
        block_size: (64, 64),
        scale: None,
        precision: Precision::Exact,
    }
}

impl<'a> BlockSparseAttention<'a> {
    /// Also gives the indices and the counts for every batch and head.
    fn check(&self) -> Result<(Heads, TensorView<'a>, TensorView<'a>), Error> {
        let checked = Heads::check(&self.q, &self.k, &self.v, self.scale)?;
        let size @ (rows, columns) = self.block_size;
        let is_supported = BLOCK_SIZES.contains(&rows) && BLOCK_SIZES.contains(&columns);
        ensure!(is_supported, "block_size", "is {size:?}, but each side must be {}", check::either(&BLOCK_SIZES));
        let [batch, heads, queries, _] = checked.sizes.scores();
        let lists = queries.div_ceil(rows);
        // Broadcasting along the query blocks would hide lists that were made for another block size.
        let for_all_heads = |name, view: TensorView<'a>, shape: &[usize], axes| {
            check::element(name, &view, &[Element::I32], "")?;
            ensure!(
                view.shape().ends_with(&shape[2..]),
                name,
                "has shape {:?}, but {queries} queries in blocks of {rows} need {shape:?}, {axes}",
                view.shape()
            );
            check::broadcast(name, view, shape, axes)
        };
        let most = self.block_indices.shape().last().copied().unwrap_or(1);
        let shape = [batch, heads, lists, most];
        let indices =
            for_all_heads("block_indices", self.block_indices, &shape, "which is [batch, heads, query blocks, most]")?;
        let counts =
            for_all_heads("block_counts", self.block_counts, &shape[..3], "which is [batch, heads, query blocks]")?;
        Ok((checked, indices, counts))
    }

    fn values(&self, sizes: Sizes) -> Option<Values> {
        self.precision.values(sizes.padded_size() == 128).filter(|_| !sizes.any_is_zero())
    }

    fn outputs_for(&self, Heads { sizes, o, .. }: &Heads) -> Result<Outputs, Error> {
        let measure = |values| Scratch::measure(|scratch| Quantized::take(scratch, *sizes, values, false));
        Ok([o.clone()].into_iter().chain(self.values(*sizes).map(measure).transpose()?).collect())
    }
}

impl Operator for BlockSparseAttention<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        self.outputs_for(&self.check()?.0)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let (heads @ Heads { sizes, scale, .. }, indices, counts) = &self.check()?;
        let wanted = self.outputs_for(heads)?;
        check_outputs(&wanted, outputs)?;
        let (inputs, o) = ([self.q, self.k, self.v], outputs[0]);
        if o.is_empty() {
            return Ok(());
        }
        let (rows, columns) = ((self.block_size.0 as u32).into(), (self.block_size.1 as u32).into());
        let [indices, counts] = [*indices, *counts].map(Into::into);
        if let Some(values) = self.values(*sizes).filter(|values| values.can_read(&self.v)) {
            let mut scratch = Scratch::checked(&wanted, outputs, &inputs!(self; q, k, v, block_indices, block_counts))?;
            let operands = Quantized::take(&mut scratch, *sizes, values, false)?;
            operands.quantize(inputs, *scale, launch)?;
            let rest = [indices, counts, rows, columns];
            return operands.attend(StockKernel::Int8BlockSparseAttention, Some(self.v), (o, None), &rest, launch);
        }
        let [q, k, v] = inputs.map(Into::into);
        let arguments = [q, k, v, indices, counts, (*scale).into(), rows, columns, o.into()];
        Ok(launch(StockKernel::BlockSparseAttention, &arguments)?)
    }
}
