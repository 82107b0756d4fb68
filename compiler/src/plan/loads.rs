//! The loads that are worth streaming, and what it takes to stream each.

use super::{COPY_BYTES, Channel, Share, Source, stored_bytes};
use crate::layout::SharedLayout;
use crate::schedule::Cluster;
use crate::tile::{TileIr, Tiles, behind_dots, is_input};
use std::collections::BTreeSet;
use warploom_dsl::ir::{Index, Op, Window};
use warploom_dsl::ssa::{Kind, Span, Value};
use warploom_targets::CopyEngine;

pub const MOST_MAP_AXES: usize = 5;
const MOST_BOX_EXTENT: u32 = 256;
/// A tile with fewer rows is thin: it is not swizzled, and holds such things as the scales of a step.
const SWIZZLED_ROWS: u32 = 8;
/// The copy engine is given up once the loads that it cannot make are one part in this many of a loop's bytes.
const PARTS_TO_GIVE_UP_THE_ENGINE: u32 = 4;

/// A tile that comes straight from memory.
#[derive(Clone, Debug)]
pub struct Load {
    /// For a gather, a point for each tile of row indices, and a span for the columns.
    pub window: Window,
    /// What is read in place of `window` where a condition fails.
    pub otherwise: Option<Window>,
    /// In Tile IR: the coordinates of `window`, then any of `otherwise` and the condition.
    pub operands: Vec<Value>,
    /// Before its leading axes are merged into rows.
    pub shape: Vec<u32>,
    /// Scalars whose alignment is that of the rows.
    starts: Vec<Value>,
    pub gathers: bool,
}

pub struct Verdict {
    pub tile: Value,
    pub span: Span,
    pub load: Load,
    /// Its channel, or why it has none.
    pub channel: Result<Channel, &'static str>,
}

fn spans(window: &Window) -> impl DoubleEndedIterator<Item = (u32, u32)> {
    window.axes.iter().filter_map(|index| match *index {
        Index::Span { length, pieces } => Some((length, pieces)),
        Index::Point => None,
    })
}

/// The rows that lie together in each piece of a window.
pub fn piece_rows(window: &Window) -> u32 {
    spans(window).rev().skip(1).map(|(length, _)| length).product()
}

impl Load {
    /// A window, perhaps merged into rows or picked from two, or gathered rows.
    pub fn giving(tiles: &TileIr, tile: Value) -> Option<Self> {
        let shape = tiles.shape(tile).to_vec();
        match tiles.definition(tile)? {
            (Op::Load(window), args) => {
                let starts = window.split(args).last()?.1.to_vec();
                Some(Self {
                    window: window.clone(),
                    otherwise: None,
                    operands: args.into(),
                    shape,
                    starts,
                    gathers: false,
                })
            }
            (&Op::Gather(tensor), indices) if shape.len() == 2 => {
                let mut axes = vec![Index::Point; indices.len() - 1];
                axes.push(Index::Span { length: shape[1], pieces: 1 });
                let (window, starts) = (Window { tensor, axes }, tiles.row_start(indices, None)?);
                Some(Self { window, otherwise: None, operands: indices.into(), shape, starts, gathers: true })
            }
            (Op::Reshape, &[source]) if shape.len() == 2 && tiles.width(source) == shape[1] => {
                let is_box = |load: &Self| load.shape.len() > 2 && spans(&load.window).all(|(_, pieces)| pieces == 1);
                Self::giving(tiles, source).filter(is_box)
            }
            (Op::Select, &[mask, then, otherwise]) => {
                let condition = Some(tiles.unbroadcast(mask)).filter(|&scalar| tiles.shape(scalar).is_empty())?;
                let is_window = |load: &Self| !load.gathers && load.otherwise.is_none();
                let [first, second] = [then, otherwise].map(|side| Self::giving(tiles, side).filter(is_window));
                let (first, second) = first.zip(second).filter(|(a, b)| spans(&a.window).eq(spans(&b.window)))?;
                let operands = [first.operands, second.operands, vec![condition]].concat();
                let starts = [first.starts, second.starts].concat();
                Some(Self { otherwise: Some(second.window), operands, starts, ..first })
            }
            _ => None,
        }
    }

    pub fn windows(&self) -> impl Iterator<Item = &Window> {
        std::iter::once(&self.window).chain(&self.otherwise)
    }

    /// The rows of one copy by the engine. A tall window goes in halves, each of which a cluster can share.
    pub fn box_rows(&self) -> u32 {
        let rows = piece_rows(&self.window);
        let halves = rows > MOST_BOX_EXTENT
            && spans(&self.window).count() == 2
            && rows.is_multiple_of(2 * Cluster::BLOCKS * SWIZZLED_ROWS);
        if halves { rows / 2 } else { rows }
    }

    fn channel(&self, source: &Source, tile: Value) -> Result<Channel, &'static str> {
        let (ty, facts) = (source.kernel.program.type_of(tile), &source.facts);
        let (bytes, width) = (stored_bytes(ty.element), spans(&self.window).last().map_or(1, |(length, _)| length));
        let layout = SharedLayout::swizzled(&ty.shape, bytes, width);
        let rows = if self.gathers { layout.rows() } else { piece_rows(&self.window) };
        let is_thin = layout.rows() < SWIZZLED_ROWS
            && !self.gathers
            && spans(&self.window).all(|(_, pieces)| pieces == 1)
            && layout.panel_bytes.is_multiple_of(COPY_BYTES);
        let conditions = [
            (self.windows().all(|window| is_input(&source.kernel.signature, window.tensor)), "its tensor is written"),
            (ty.shape.len() == 2, "it is not a tile of two axes, nor reshaped to one"),
            (self.windows().all(|own| own.axes.last() != Some(&Index::Point)), "its last index is not a span"),
            (
                is_thin || layout.swizzled && rows.is_multiple_of(SWIZZLED_ROWS),
                "it does not come in multiples of 8 rows and 32 bytes",
            ),
            (
                self.starts.iter().all(|&start| facts.divides(COPY_BYTES / bytes, start)),
                "its rows are not known to start on a multiple of 16 bytes",
            ),
        ];
        if let Some((_, reason)) = conditions.into_iter().find(|(holds, _)| !holds) {
            return Err(reason);
        }
        let needs_threads = self.gathers
            || (facts.data(&self.operands) | facts.control(tile)).on_tiles
            || self.windows().any(|window| window.axes.len() > MOST_MAP_AXES)
            || self.box_rows().max(layout.panel_elements()) > MOST_BOX_EXTENT;
        Ok(Channel { load: self.clone(), layout, needs_threads, multicast: false, ring: 0, share: Share::default() })
    }
}

/// Judges the loads that feed dots, and the thin loads in the steps of a loop that has a dot, each of which would stall its
/// step.
pub fn judge(source: &Source) -> Vec<Verdict> {
    let tiles = TileIr::new(&source.kernel.program);
    let mut wanted = behind_dots(&tiles, &source.facts, |tile| Load::giving(&tiles, tile).is_some());
    let mut in_loops = BTreeSet::new();
    tiles.program.body.walk(&mut |inst| {
        let Kind::For(body) = &inst.kind else { return };
        body.walk(&mut |inner| in_loops.extend(inner.results.iter().copied()));
        if body.insts.iter().any(|inner| inner.op() == Some(&Op::Dot)) {
            let loaded = body.insts.iter().filter(|inner| matches!(inner.op(), Some(Op::Load(_))));
            let is_thin = |tile: &Value| matches!(tiles.shape(*tile), [..SWIZZLED_ROWS, _]);
            wanted.extend(loaded.map(|inner| inner.results[0]).filter(is_thin));
        }
    });
    let verdict = |tile: Value| {
        let (load, span) = (Load::giving(&tiles, tile)?, tiles.definitions[tile.index()]?.span);
        let channel = match load.gathers && !in_loops.contains(&tile) {
            true => Err("it is gathered only once, so there is nothing to run ahead of"),
            false => load.channel(source, tile),
        };
        Some(Verdict { tile, span, channel, load })
    };
    let mut verdicts: Vec<Verdict> = wanted.into_iter().filter_map(verdict).collect();
    if source.target.copy_engine == CopyEngine::Tensor {
        keep_engine_if_better(&mut verdicts, &in_loops);
    }
    verdicts
}

/// The threads copy all tiles or none, and are slower at it than the engine.
fn keep_engine_if_better(verdicts: &mut [Verdict], in_loops: &BTreeSet<Value>) {
    let repeated = verdicts.iter().filter(|own| in_loops.contains(&own.tile)).flat_map(|own| &own.channel);
    let all: u32 = repeated.clone().map(|channel| channel.layout.bytes()).sum();
    let beyond: u32 = repeated.filter(|channel| channel.needs_threads).map(|channel| channel.layout.bytes()).sum();
    if beyond > 0 && beyond >= all / PARTS_TO_GIVE_UP_THE_ENGINE {
        return;
    }
    for verdict in verdicts.iter_mut().filter(|own| own.channel.as_ref().is_ok_and(|channel| channel.needs_threads)) {
        verdict.channel = Err("the copy engine cannot fetch it, and it is too small a share to give that up for");
    }
}
