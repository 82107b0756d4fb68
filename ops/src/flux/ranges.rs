//! Which rows of the modulation apply to which tokens.

use crate::Error;
use crate::check::ensure;
use std::ops::Range;
use warploom_runtime::{TensorView, Value};

const MOST_RANGES: usize = 1024;
/// The kernels take the rows of a token as the bytes of an i64.
const MOST_ROWS: usize = 256;
const MOST_OVERLAPS: usize = 8;

/// The tokens from `start` up to `end`, or to the last one, take this row of the modulation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModulationRange {
    pub start: usize,
    pub end: usize,
    pub row: usize,
}

/// Tokens to which the same rows apply, one after the other.
pub(super) struct Segment {
    tokens: Range<usize>,
    chain: i64,
    links: i32,
}

impl Segment {
    /// Its part of a tensor whose second axis is the tokens.
    pub fn of<'a>(&self, view: Option<TensorView<'a>>) -> Result<Value<'a>, Error> {
        Ok(view.map(|view| view.slice(1, self.tokens.clone())).transpose()?.into())
    }

    pub fn arguments(&self) -> [Value<'static>; 2] {
        [self.chain.into(), self.links.into()]
    }
}

/// Covers the tokens. The argument `source` has `rows` rows for each batch.
pub(super) fn segments(
    ranges: Option<&[ModulationRange]>,
    tokens: usize,
    (source, rows): (&'static str, usize),
) -> Result<Vec<Segment>, Error> {
    const NAME: &str = "modulation_dims";
    let whole = [ModulationRange { start: 0, end: tokens, row: 0 }];
    ensure!(
        ranges.is_some() || rows == 1,
        source,
        "has {rows} rows for each batch; say in `{NAME}` where each applies"
    );
    let ranges = ranges.unwrap_or(&whole);
    ensure!(ranges.len() <= MOST_RANGES, NAME, "has {} ranges, but at most {MOST_RANGES} are supported", ranges.len());
    for &ModulationRange { row, .. } in ranges {
        ensure!(row < rows, NAME, "names row {row}, but `{source}` has {rows}");
        ensure!(row < MOST_ROWS, NAME, "names row {row}, but at most {MOST_ROWS} rows are supported");
    }
    let ends = ranges.iter().flat_map(|range| [range.start, range.end]);
    let mut cuts: Vec<_> = ends.map(|cut| cut.min(tokens)).chain([0, tokens]).collect();
    cuts.sort_unstable();
    cuts.dedup();
    let segment = |pair: &[usize]| {
        let covering = ranges.iter().filter(|range| (range.start..range.end).contains(&pair[0]));
        let links = covering.clone().count();
        ensure!(
            links <= MOST_OVERLAPS,
            NAME,
            "has {links} ranges over one token, but at most {MOST_OVERLAPS} may overlap"
        );
        let chain = covering.rev().fold(0, |chain, range| chain << 8 | range.row as i64);
        Ok(Segment { tokens: pair[0]..pair[1], chain, links: links as i32 })
    };
    cuts.windows(2).map(segment).collect()
}
