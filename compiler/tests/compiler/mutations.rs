//! Takes each wait, barrier and fence out of generated PTX in turn. The simulator must notice, by a fault or a changed
//! result, unless [`why_redundant`] has a reason. Each block runs enough instances to go round every ring.

use crate::harness::{Case, ptx};
use std::collections::BTreeMap;
use std::sync::Arc;
use warploom_compiler::{Options, compile};
use warploom_runtime::{Bundle, Device};
use warploom_simulator::Simulator;

const SYNCHRONISATION: &str = "bar. barrier. fence. griddepcontrol.wait mbarrier.arrive mbarrier.try_wait \
    cp.async.commit cp.async.wait cp.async.bulk.commit cp.async.bulk.wait wgmma.fence wgmma.commit wgmma.wait \
    tcgen05.fence tcgen05.commit tcgen05.wait";

/// The PTX, cut round one instruction. That leaves its guard before, and its semicolon after.
#[derive(Clone, Copy)]
struct Site<'a> {
    before: &'a str,
    instruction: &'a str,
    after: &'a str,
}

fn sites(ptx: &str) -> Vec<Site<'_>> {
    let words = ptx.match_indices([' ', '\t']).map(|(blank, _)| blank + 1);
    let starts = words.filter(|&start| SYNCHRONISATION.split(' ').any(|name| ptx[start..].starts_with(name)));
    let site = |start| {
        let (before, rest) = ptx.split_at(start);
        let (instruction, after) = rest.split_at(rest.find(';').unwrap());
        Site { before, instruction, after }
    };
    starts.map(site).collect()
}

impl Site<'_> {
    fn is(&self, name: &str) -> bool {
        self.instruction.starts_with(name)
    }

    /// A wait passes at once, and anything else becomes an instruction with no effect.
    fn removed(&self) -> String {
        let stand_in = match self.instruction.split([' ', ',']).nth(1) {
            Some(done) if self.is("mbarrier.try_wait") => format!("mov.pred {done}, 1"),
            _ => "prefetch.global.L2 [0]".to_owned(),
        };
        [self.before, &stand_in, self.after].concat()
    }

    /// Whether the text since the last `start` has none of `names`.
    fn none_since(&self, start: &str, names: &str) -> bool {
        has_none(self.before.rsplit(start).next().unwrap(), names)
    }

    fn none_until(&self, end: &str, names: &str) -> bool {
        has_none(self.after.split(end).next().unwrap(), names)
    }
}

fn has_none(text: &str, names: &str) -> bool {
    !names.split(' ').any(|name| text.contains(name))
}

/// Why the compiler's output is right without the instruction at this site, if it is in a place where that can be.
fn why_redundant(sites: &[Site], at: usize) -> Option<&'static str> {
    let site = sites[at];
    let neighbour = |step: isize, name| sites.get(at.wrapping_add_signed(step)).is_some_and(|other| other.is(name));
    // With tensor memory, most `ld.shared` fetch only its address.
    let reads = if site.before.contains("tcgen05.alloc") { "ldmatrix" } else { "ldmatrix ld.shared" };
    let (transfers, tensor_uses) = ("tcgen05.ld tcgen05.st", "tcgen05.ld tcgen05.st tcgen05.mma tcgen05.cp");
    let (is_barrier, is_warp_barrier) = (site.is("bar.sync"), site.is("bar.warp"));
    let is_release = neighbour(1, "mbarrier.arrive") || neighbour(1, "bar.warp") && neighbour(2, "mbarrier.arrive");
    let reasons = [
        (
            is_barrier && site.none_until("bar.sync", &format!("{reads} mma_async tcgen05.mma")),
            "nothing is read before the next barrier, and what is written was last read before an earlier one",
        ),
        (
            is_barrier && !site.none_until("bar.sync", "bar.arrive"),
            "a turn at the matrix unit is taken for speed alone",
        ),
        (
            is_barrier
                && neighbour(1, "tcgen05.fence")
                && neighbour(2, "tcgen05.commit")
                && site.none_since("bar.sync", transfers),
            "the product takes nothing from other warps, and a barrier has followed their last use of its columns",
        ),
        (
            site.is("tcgen05.fence::before")
                && (site.none_since("fence::before", transfers) || neighbour(1, "mbarrier.try_wait")),
            "no load or store of tensor memory is handed over here",
        ),
        (
            site.is("tcgen05.fence::after")
                && (has_none(site.before, tensor_uses)
                    || site.none_until("fence::after", "tcgen05.ld tcgen05.mma tcgen05.cp")),
            "tensor memory is unused so far, or until the next such fence only columns that were free at the last are written",
        ),
        (
            is_warp_barrier && !site.none_until("bar.", "tcgen05.alloc"),
            "it only reunites the warp for tcgen05.alloc, which the simulator does unasked",
        ),
        (
            is_release
                && site.none_since(if is_warp_barrier { "bar." } else { "fence.proxy" }, reads)
                && (is_warp_barrier || site.is("fence.proxy")),
            "no thread has read the slot that is released, or not since an earlier fence and barrier",
        ),
        (
            site.is("mbarrier.try_wait") && [-1, 1].iter().all(|&step| neighbour(step, "mbarrier.arrive.expect_tx")),
            "the readers were done with this slot when they released one that the producer has already waited for",
        ),
        (
            site.is("wgmma.fence")
                && site.before.contains("wgmma.fence")
                && site.none_since("wgmma.fence", "wgmma.wait"),
            "the fence of the product before has covered these registers too",
        ),
    ];
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

fn check(kernel: &str, sizes: &str, target: &str, schedule: &str) {
    let variants = format!("(schedule: (persistent: true, blocks_per_sm: 1, {schedule}))");
    let source = include_str!("kernels/synchronised.tile");
    let case = Case { source, kernel, targets: target, variants: Some(&variants), ..Case::default() };
    // A launch would run only one of a short kernel's two bodies.
    let options = Options { all_aligned: true, ..case.options() };
    let bundle = compile(&case.module(), &options).unwrap_or_else(|error| panic!("{error}"));
    let (original, manifest) = (ptx(&bundle, target), bundle.manifest());
    let variant = &manifest.kernels[0].specializations[0].variants[0];
    let run = |text: &str, end: u32| {
        let device: Arc<dyn Device> = Arc::new(Simulator::new(options.targets[0]).with_sm_count(variant.grid.cluster));
        let changed = Bundle::new(manifest.clone(), [(variant.module.clone(), text.to_owned())].into());
        Case { settings: &format!("{sizes} end={end}"), ..case }.launch(&changed, &device)
    };
    let expected = [96, 0].map(|end| (end, run(&original, end).unwrap()));
    let is_noticed = |text: &str| {
        expected.iter().any(|(end, expected)| match run(text, *end) {
            Ok(outputs) => outputs != *expected,
            Err(error) => error.to_string().contains("launch failed") || panic!("{error}"),
        })
    };
    let (sites, mut verdicts) = (sites(&original), BTreeMap::<_, u32>::new());
    for (at, site) in sites.iter().enumerate() {
        let verdict = if is_noticed(&site.removed()) { Some("caught") } else { why_redundant(&sites, at) };
        let (instruction, line) = (site.instruction, site.before.lines().count());
        let missed = || panic!("`{kernel}` on {target} passes without `{instruction}` at line {line} of\n{original}");
        *verdicts.entry(verdict.unwrap_or_else(missed)).or_default() += 1;
    }
    println!("{kernel} on {target}: {verdicts:#?}");
    assert!(verdicts.contains_key("caught"));
}

fn check_dots(target: &str, schedule: &str) {
    let schedule = format!("depth: 2, outer_depth: 1, {schedule}");
    check("product", "M=640 N=64 K=96", target, &schedule);
    check("chained", "M=640 N=96", target, &schedule);
    check("decoded", "M=640 N=32 K=96", target, &schedule.replace("overlap: true", "overlap: false"));
}

#[test]
fn loads_through_registers() {
    check_dots("sm75", "warps: 4");
}

#[test]
fn asynchronous_copies() {
    check_dots("sm80", "warps: 4");
}

#[test]
fn warpgroups_that_take_turns() {
    check_dots("sm90", "warps: 8, overlap: true, turns: true, cluster: Off");
}

#[test]
fn clusters() {
    check("product", "M=768 N=64 K=96", "sm90", "warps: 4, depth: 2, overlap: false, cluster: Along(0)");
}

#[test]
fn tensor_memory() {
    check_dots("sm100", "warps: 4, overlap: true");
    check("scaled", "M=256 Bytes=96", "sm100", "warps: 4, depth: 2");
}

#[test]
fn block_scales_in_registers() {
    check("scaled", "M=256 Bytes=96", "sm120", "warps: 4, depth: 2");
}

#[test]
fn warps_that_read_what_tma_loads() {
    check_dots("sm120", "warps: 4");
}

#[test]
fn exchanges_between_threads() {
    check("exchanged", "M=128", "sm80", "warps: 4");
}
