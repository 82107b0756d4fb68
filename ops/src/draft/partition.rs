//! Cuts a frame into compact, connected patches whose sizes differ by at most one cell.

use num_bigint::BigUint;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap, btree_map::Entry};
use std::iter::repeat_n;

/// A row and a column.
type Cell = (usize, usize);

/// The cells of each patch, as ascending row-major numbers.
pub(super) fn partition(height: usize, width: usize, most_cells: usize) -> Vec<Vec<usize>> {
    let frame = Frame { height, width, patches: (height * width).div_ceil(most_cells) };
    let transposed = Frame { height: width, width: height, ..frame };
    let patches = if height == 1 || width == 1 {
        cut(&frame.rows(0..height), &longer_first(height * width, frame.patches))
    } else {
        let candidates = [
            frame.stripes(),
            transposed.stripes().map(Cut::transpose),
            frame.ragged(),
            transposed.ragged().map(Cut::transpose),
        ];
        cheapest(candidates.into_iter().flatten()).expect("one stripe can hold the whole frame").patches
    };
    let numbers = |mut cells: Vec<Cell>| {
        cells.sort_unstable();
        cells.into_iter().map(|(row, column)| row * width + column).collect()
    };
    patches.into_iter().map(numbers).collect()
}

#[derive(Clone, Copy)]
struct Frame {
    height: usize,
    width: usize,
    patches: usize,
}

/// Some patches, and what they cost together.
struct Cut {
    patches: Vec<Vec<Cell>>,
    cost: Cost,
}

/// Fields are compared in order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    perimeter: usize,
    /// Cells of the bounding boxes that the patches leave empty.
    gaps: usize,
    /// Squared distances to the centroids, times both patch sizes so that the sum is whole.
    spread: u64,
    /// The product of the bounding boxes' long sides over that of their short sides.
    stretch: Ratio,
}

#[derive(Clone, Eq)]
struct Ratio(BigUint, BigUint);

/// Bands of whole rows, from the top. Fields are compared in order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Stripes {
    cost: Cost,
    count: usize,
    /// Twice the distance of the borders between bands from the middle row.
    off_centre: usize,
    /// The rows and the patches of each.
    bands: Vec<(usize, usize)>,
}

impl Frame {
    /// The cells of the smaller patches.
    fn size(&self) -> usize {
        self.height * self.width / self.patches
    }

    fn holds(&self, rows: usize, patches: usize) -> bool {
        (patches * self.size()..=patches * (self.size() + 1)).contains(&(rows * self.width))
    }

    /// Even rows run left to right, and odd rows right to left. A frame of one row or column so keeps its order.
    fn rows(&self, rows: std::ops::Range<usize>) -> Vec<Cell> {
        let width = self.width;
        rows.flat_map(|row| (0..width).map(move |at| (row, if row % 2 == 0 { at } else { width - 1 - at }))).collect()
    }

    /// Cuts a path that visits `cells` column by column, down one and up the next.
    fn snake(&self, mut cells: Vec<Cell>, sizes: &[usize], from_right: bool, phase: usize) -> Cut {
        cells.sort_unstable_by_key(|&(row, column)| {
            let visit = if from_right { self.width - 1 - column } else { column };
            (visit, if (visit + phase).is_multiple_of(2) { row } else { self.height - row })
        });
        let patches = cut(&cells, sizes);
        Cut { cost: patches.iter().fold(Cost::zero(), |sum, patch| sum.plus(&self.cost(patch))), patches }
    }

    fn stripe(&self, top: usize, rows: usize, patches: usize) -> Cut {
        self.snake(self.rows(top..top + rows), &longer_first(rows * self.width, patches), false, 0)
    }

    /// The best cut into bands of whole rows, by dynamic programming over the rows and patches used.
    fn stripes(&self) -> Option<Cut> {
        let mut band_costs = HashMap::new();
        let mut open =
            BTreeMap::from([((0, 0), Stripes { cost: Cost::zero(), count: 0, off_centre: 0, bands: Vec::new() })]);
        let whole = loop {
            let (used @ (top, _), above) = open.pop_first()?;
            if top == self.height {
                break above;
            }
            for band @ (rows, patches) in self.next_bands(used) {
                let cost = band_costs.entry(band).or_insert_with(|| self.stripe(0, rows, patches).cost);
                let longer = Stripes {
                    cost: above.cost.plus(cost),
                    count: above.count + 1,
                    off_centre: above.off_centre + if top > 0 { self.height.abs_diff(2 * top) } else { 0 },
                    bands: [&above.bands[..], &[band]].concat(),
                };
                match open.entry((top + rows, used.1 + patches)) {
                    Entry::Vacant(free) => drop(free.insert(longer)),
                    Entry::Occupied(mut known) if longer < *known.get() => drop(known.insert(longer)),
                    Entry::Occupied(_) => {}
                }
            }
        };
        let tops = starts(whole.bands.iter().map(|&(rows, _)| rows));
        Some(Cut::join(tops.zip(&whole.bands).map(|(top, &(rows, patches))| self.stripe(top, rows, patches))))
    }

    /// The rows and patches of each band that can come next, and leaves a rest that can be cut too.
    fn next_bands(&self, (used_rows, used_patches): (usize, usize)) -> impl Iterator<Item = (usize, usize)> {
        let (rows_left, patches_left) = (self.height - used_rows, self.patches - used_patches);
        (1..=rows_left).flat_map(move |rows| {
            let cells = rows * self.width;
            (cells.div_ceil(self.size() + 1)..=patches_left.min(cells / self.size()))
                .filter(move |patches| self.holds(rows_left - rows, patches_left - patches))
                .map(move |patches| (rows, patches))
        })
    }

    /// The best cut into bands that may end inside a row.
    fn ragged(&self) -> Option<Cut> {
        let area = self.patches * self.height;
        let fewer = (area / self.width).isqrt();
        let more = fewer + usize::from(fewer * fewer * self.width < area);
        let band_counts = BTreeSet::from([fewer, more].map(|count| count.clamp(1, self.height.min(self.patches))));
        let (walk, sizes) = (self.rows(0..self.height), spreads(self.height * self.width, self.patches));
        let groupings = band_counts.into_iter().flat_map(|count| spreads(self.patches, count));
        cheapest(groupings.flat_map(|grouping| {
            sizes.iter().filter_map(|sizes| self.ragged_bands(&walk, &cut(sizes, &grouping))).collect::<Vec<_>>()
        }))
    }

    /// `sizes` has those of each band's patches.
    fn ragged_bands(&self, walk: &[Cell], sizes: &[Vec<usize>]) -> Option<Cut> {
        let bands = cut(walk, &sizes.iter().map(|band| band.iter().sum()).collect::<Vec<_>>());
        let best = bands.into_iter().zip(sizes).map(|(cells, sizes)| {
            let tries = [(false, 0), (false, 1), (true, 0), (true, 1)];
            let cuts = tries.into_iter().map(|(from_right, phase)| self.snake(cells.clone(), sizes, from_right, phase));
            cheapest(cuts.filter(|cut| cut.patches.iter().all(|patch| is_connected(patch))))
        });
        best.collect::<Option<Vec<_>>>().map(Cut::join)
    }

    fn cost(&self, patch: &[Cell]) -> Cost {
        let mut sorted = patch.to_vec();
        sorted.sort_unstable();
        let later = patch.iter().flat_map(|&(row, column)| [(row + 1, column), (row, column + 1)]);
        let inner_edges = later.filter(|cell| sorted.binary_search(cell).is_ok()).count();
        let (count, size) = (patch.len() as u64, self.size() as u64);
        let measure = |coordinate: fn(&Cell) -> usize| {
            let along = || patch.iter().map(|cell| coordinate(cell) as u64);
            let side = along().max().unwrap_or(0) - along().min().unwrap_or(0) + 1;
            (side, count * along().map(|at| at * at).sum::<u64>() - along().sum::<u64>().pow(2))
        };
        let ((high, down), (wide, across)) = (measure(|cell| cell.0), measure(|cell| cell.1));
        Cost {
            perimeter: 4 * patch.len() - 2 * inner_edges,
            gaps: (high * wide - count) as usize,
            spread: (down + across) * (size * (size + 1) / count),
            stretch: Ratio(high.max(wide).into(), high.min(wide).into()),
        }
    }
}

impl Cut {
    fn join(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self { patches: Vec::new(), cost: Cost::zero() }, |mut whole, part| {
            whole.patches.extend(part.patches);
            Self { cost: whole.cost.plus(&part.cost), ..whole }
        })
    }

    fn transpose(mut self) -> Self {
        self.patches.iter_mut().flatten().for_each(|cell| *cell = (cell.1, cell.0));
        self
    }
}

impl Cost {
    fn zero() -> Self {
        Self { perimeter: 0, gaps: 0, spread: 0, stretch: Ratio(1u8.into(), 1u8.into()) }
    }

    fn plus(&self, other: &Self) -> Self {
        Self {
            perimeter: self.perimeter + other.perimeter,
            gaps: self.gaps + other.gaps,
            spread: self.spread + other.spread,
            stretch: Ratio(&self.stretch.0 * &other.stretch.0, &self.stretch.1 * &other.stretch.1),
        }
    }
}

impl Ord for Ratio {
    fn cmp(&self, other: &Self) -> Ordering {
        (&self.0 * &other.1).cmp(&(&other.0 * &self.1))
    }
}

impl PartialOrd for Ratio {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ratio {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

/// The first of equals wins.
fn cheapest(cuts: impl Iterator<Item = Cut>) -> Option<Cut> {
    cuts.min_by(|one, other| one.cost.cmp(&other.cost))
}

fn is_connected(patch: &[Cell]) -> bool {
    let mut unseen: BTreeSet<Cell> = patch.iter().copied().collect();
    let mut pending = Vec::from_iter(unseen.pop_first());
    while let Some((row, column)) = pending.pop() {
        let around =
            [(row.wrapping_sub(1), column), (row + 1, column), (row, column.wrapping_sub(1)), (row, column + 1)];
        pending.extend(around.into_iter().filter(|cell| unseen.remove(cell)));
    }
    unseen.is_empty()
}

fn starts(sizes: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
    sizes.scan(0, |next, size| Some(std::mem::replace(next, *next + size)))
}

fn cut<T: Clone>(items: &[T], sizes: &[usize]) -> Vec<Vec<T>> {
    starts(sizes.iter().copied()).zip(sizes).map(|(start, size)| items[start..start + size].to_vec()).collect()
}

fn longer_first(total: usize, parts: usize) -> Vec<usize> {
    repeat_n(total / parts + 1, total % parts).chain(repeat_n(total / parts, parts - total % parts)).collect()
}

/// Ways to share `total` evenly: the larger shares first or scattered, and both reversed.
fn spreads(total: usize, parts: usize) -> BTreeSet<Vec<usize>> {
    let scattered = (0..parts).map(|part| (part + 1) * total / parts - part * total / parts).collect();
    let with_reverse = |shares: Vec<usize>| [shares.iter().rev().copied().collect(), shares];
    [longer_first(total, parts), scattered].into_iter().flat_map(with_reverse).collect()
}
