//! The algebra against brute force: the table of what every thread holds.

use super::*;
use proptest::prelude::*;
use std::collections::BTreeSet;

type Table = Vec<Vec<Option<Vec<u32>>>>;

/// For each thread and register, the element there, or `None` past the tile's end.
fn table(layout: &Layout) -> Table {
    let element = |origin: &[u32], offsets: Vec<u32>| {
        let at: Vec<u32> = origin.iter().zip(offsets).map(|(origin, offset)| origin + offset).collect();
        at.iter().zip(&layout.shape).all(|(at, extent)| at < extent).then_some(at)
    };
    let registers = layout.registers();
    (0..layout.threads())
        .map(|thread| registers.iter().map(|at| element(&layout.origin(thread), at)).collect())
        .collect()
}

/// The set that each thread holds, with every element sent through `image`.
fn holdings<T: Ord, I: IntoIterator<Item = T>>(layout: &Layout, image: impl Fn(Vec<u32>) -> I) -> Vec<BTreeSet<T>> {
    table(layout).into_iter().map(|held| held.into_iter().flatten().flat_map(&image).collect()).collect()
}

fn flat(shape: &[u32], at: &[u32]) -> u32 {
    at.iter().zip(shape).fold(0, |index, (at, extent)| index * extent + at)
}

fn shapes() -> impl Strategy<Value = Vec<u32>> {
    let extent = prop::sample::select(vec![1, 2, 3, 4, 8, 11, 16, 24, 32, 64, 96, 176, 200]);
    prop::collection::vec(extent, 1..=3).prop_filter("small", |shape| shape.iter().product::<u32>() <= 4096)
}

/// Digits in any order along any axes, with registers between them.
fn layouts_of(shape: Vec<u32>, warps: u32) -> impl Strategy<Value = Layout> {
    let digits = radices(warps).count();
    let order = Just((0..digits).collect::<Vec<_>>()).prop_shuffle();
    (order, prop::collection::vec((0..=shape.len(), 0..2u32), digits)).prop_map(move |(order, choices)| {
        let (mut layout, mut spans) = (Layout::replicated(&shape, warps), vec![1; shape.len()]);
        for (digit, (axis, gap)) in order.into_iter().zip(choices) {
            if axis < shape.len() && spans[axis] << gap < shape[axis] {
                layout.digits[digit].step = Some(Step { axis, stride: spans[axis] << gap });
                spans[axis] = (spans[axis] << gap) * layout.digits[digit].radix;
            }
        }
        layout
    })
}

fn layouts() -> impl Strategy<Value = Layout> {
    (shapes(), prop::sample::select(vec![1, 4, 12]))
        .prop_flat_map(|(shape, warps)| prop_oneof![Just(Layout::coalesced(&shape, warps)), layouts_of(shape, warps)])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_element_has_one_owner(layout in layouts()) {
        let owns = |thread: u32| layout.places().all(|(place, d)| d.step.is_some() || (thread / place).is_multiple_of(d.radix));
        let table = table(&layout);
        prop_assert_eq!(table[0].len(), layout.count());
        let owned = (0..).zip(table).filter(|(thread, _)| owns(*thread)).flat_map(|(_, held)| held).flatten();
        let mut owned: Vec<u32> = owned.map(|at| flat(&layout.shape, &at)).collect();
        owned.sort_unstable();
        prop_assert_eq!(owned, (0..layout.shape.iter().product()).collect::<Vec<_>>());
    }

    #[test]
    fn a_run_is_contiguous_aligned_and_whole(layout in layouts()) {
        for run in table(&layout).iter().flat_map(|held| held.chunks(layout.run() as usize)) {
            let first = run[0].as_ref().map(|at| flat(&layout.shape, at));
            prop_assert!(first.is_none_or(|first| first.is_multiple_of(layout.run())));
            for (step, at) in (0..).zip(run) {
                prop_assert_eq!(at.as_ref().map(|at| flat(&layout.shape, at)), first.map(|first| first + step));
            }
        }
    }

    #[test]
    fn reshape_keeps_every_register(layout in layouts(), inner in 1..=32u32, middle in 1..=4u32) {
        let elements: u32 = layout.shape.iter().product();
        let inner = (1..=inner).rfind(|&inner| elements.is_multiple_of(inner)).unwrap();
        let middle = if (elements / inner).is_multiple_of(middle) { middle } else { 1 };
        let flattened = |layout: &Layout| -> Vec<_> {
            table(layout).into_iter().flatten().map(|at| at.map(|at| flat(&layout.shape, &at))).collect()
        };
        if let Some(reshaped) = layout.reshape(&[elements / inner / middle, middle, inner]) {
            prop_assert_eq!(flattened(&reshaped), flattened(&layout));
        }
        prop_assert!(layout.reshape(&[&layout.shape[..], &[1]].concat()).is_some());
    }

    #[test]
    fn permute_keeps_elements_in_their_threads(layout in layouts()) {
        let order: Vec<u32> = (1..layout.shape.len() as u32).chain([0]).collect();
        let moved = holdings(&layout, |at| [order.iter().map(|&axis| at[axis as usize]).collect::<Vec<_>>()]);
        prop_assert_eq!(holdings(&layout.permute(&order), |at| [at]), moved);
    }

    #[test]
    fn a_cut_between_repeats_keeps_elements_in_their_threads(layout in layouts(), parts in 2..=3u32) {
        let extent = layout.shape[0].div_ceil(parts);
        let start = layout.shape[0] - extent;
        if let Some(part) = layout.resize(0, extent, &[start]) {
            let shifted = holdings(&part, |at| [[&[at[0] + start], &at[1..]].concat()]);
            prop_assert_eq!(shifted, holdings(&layout, |at| (at[0] >= start).then_some(at)));
        }
    }

    #[test]
    fn bitcast_keeps_bits_in_their_threads(layout in layouts()) {
        let mut halves = layout.shape.clone();
        *halves.last_mut().unwrap() *= 2;
        let narrow = layout.bitcast(&halves).unwrap();
        let split = holdings(&layout, |at| [0, 1].map(|half| 2 * flat(&layout.shape, &at) + half));
        prop_assert_eq!(holdings(&narrow, |at| [flat(&halves, &at)]), split);
        prop_assert_eq!(narrow.bitcast(&layout.shape), Some(layout));
    }

    #[test]
    fn a_projection_serves_every_thread(layout in layouts()) {
        let projected = holdings(&layout.project(&[&[1], &layout.shape[1..]].concat()), |at| [at]);
        let needed = holdings(&layout, |at| [[&[0], &at[1..]].concat()]);
        prop_assert!(needed.iter().zip(&projected).all(|(needed, held)| needed.is_subset(held)));
    }

    #[test]
    fn a_shuffle_stays_in_its_warp(
        (from, mut to) in shapes().prop_flat_map(|shape| (layouts_of(shape.clone(), 4), layouts_of(shape, 4))),
        swap in (0..LANE_BITS, 0..LANE_BITS),
    ) {
        if swap.0 != swap.1 {
            to = from.clone();
            to.digits.swap(swap.0, swap.1);
        }
        let by_warp = |layout: &Layout| -> Vec<BTreeSet<_>> {
            holdings(layout, |at| [at]).chunks(32).map(|lanes| lanes.iter().flatten().cloned().collect()).collect()
        };
        match Conversion::between(&from, &to) {
            Conversion::Rename => prop_assert_eq!(table(&from), table(&to)),
            Conversion::Shuffle { .. } => prop_assert_eq!(by_warp(&from), by_warp(&to)),
            Conversion::Shared => prop_assert_ne!(from, to),
        }
    }

    #[test]
    fn shared_offsets_fill_the_tile(rows in 1..=24u32, columns in 1..=24u32, bytes in prop::sample::select(vec![1, 2, 4])) {
        let shared = SharedLayout::swizzled(&[rows, columns * 8], bytes, columns * 8);
        let elements = (0..rows).flat_map(|row| (0..columns * 8).map(move |column| (row, column * bytes)));
        let offsets: BTreeSet<u32> = elements.map(|(row, byte)| shared.offset(row, byte)).collect();
        prop_assert!(offsets.into_iter().eq((0..shared.bytes()).step_by(bytes as usize)));
    }
}

#[test]
fn a_width_of_200_is_spread_over_the_threads() {
    assert_eq!(Layout::coalesced(&[200], 4).count(), 2);
}
