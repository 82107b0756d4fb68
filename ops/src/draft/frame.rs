//! The patches of a frame, and how they reach the device.
//!
//! They travel as kernel arguments. So even the first call on a grid copies nothing, and can be captured in a graph.

use super::partition::partition;
use crate::check::ensure;
use crate::{Error, Launcher, StockKernel};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};
use warploom_runtime::{TensorView, Value};

/// These keep the search for a cut to about a second. A 4K video has frames of 135 × 240 tokens.
const MOST_CELLS: usize = 1 << 15;
const MOST_SIDE: usize = 512;

/// What `write_runs` takes in one launch, and the longest run.
const RUNS_PER_LAUNCH: usize = 32;
const MOST_RUN_LENGTH: usize = 128;

/// A height, a width and a block size.
type Key = (usize, usize, usize);

static FRAMES: Mutex<BTreeMap<Key, Arc<Frame>>> = Mutex::new(BTreeMap::new());

pub(super) struct Frame {
    /// Each cell's patch.
    owners: Vec<usize>,
    pub patches: usize,
    /// The cells of each patch, and then negative numbers up to the block size.
    pub cells: Table,
    /// `a · patches + b` for each two patches that are the same or share an edge.
    pub anchors: Table,
}

/// Numbers for the device, as runs that count up.
pub(super) struct Table {
    pub length: usize,
    runs: Vec<i64>,
}

/// The patch that [`draft_attention`](crate::draft_attention) gives each cell of a frame, in row-major order.
pub fn draft_partition(height: usize, width: usize, query_block_size: usize) -> Result<Vec<usize>, Error> {
    Ok(Frame::cached(height, width, query_block_size)?.owners.clone())
}

impl Frame {
    pub fn cached(height: usize, width: usize, block_size: usize) -> Result<Arc<Self>, Error> {
        ensure!([64, 128].contains(&block_size), "query_block_size", "is {block_size}, but must be 64 or 128");
        let fits = (1..=MOST_CELLS).contains(&height.saturating_mul(width))
            && (height.max(width) <= MOST_SIDE || height.min(width) == 1);
        ensure!(
            fits,
            "video_shape",
            "has frames of {height} × {width} tokens, but they must have 1 to {MOST_CELLS}, and sides of at most \
             {MOST_SIDE} unless the other is 1"
        );
        let mut frames = FRAMES.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || Arc::new(Self::new(height, width, block_size));
        Ok(frames.entry((height, width, block_size)).or_insert_with(new).clone())
    }

    fn new(height: usize, width: usize, block_size: usize) -> Self {
        let patches = partition(height, width, block_size);
        let (mut owners, mut cells) = (vec![0; height * width], Vec::new());
        for (number, patch) in patches.iter().enumerate() {
            patch.iter().for_each(|&cell| owners[cell] = number);
            cells.extend(patch.iter().map(|&cell| cell as i32).chain(patch.len() as i32 - block_size as i32..0));
        }
        let mut anchors = BTreeSet::new();
        for (cell, &own) in owners.iter().enumerate() {
            let right = owners.get(cell + 1).filter(|_| (cell + 1) % width != 0);
            for &other in [Some(&own), right, owners.get(cell + width)].into_iter().flatten() {
                anchors.extend([own * patches.len() + other, other * patches.len() + own].map(|pair| pair as i32));
            }
        }
        let anchors = Table::new(&Vec::from_iter(anchors));
        Self { owners, patches: patches.len(), cells: Table::new(&cells), anchors }
    }
}

impl Table {
    fn new(numbers: &[i32]) -> Self {
        let (mut runs, mut place) = (Vec::new(), 0);
        for run in numbers.chunk_by(|one, next| one + 1 == *next).flat_map(|run| run.chunks(MOST_RUN_LENGTH)) {
            runs.push(i64::from(run[0]) << 32 | (place << 8 | run.len()) as i64);
            place += run.len();
        }
        runs.resize(runs.len().next_multiple_of(RUNS_PER_LAUNCH), 0);
        Self { length: numbers.len(), runs }
    }

    pub fn write(&self, to: TensorView, launch: Launcher) -> Result<(), Error> {
        for runs in self.runs.chunks(RUNS_PER_LAUNCH) {
            let arguments: Vec<Value> = runs.iter().map(|&run| run.into()).chain([to.into()]).collect();
            launch(StockKernel::WriteRuns, &arguments)?;
        }
        Ok(())
    }
}
