//! Tunes a call over the whole space of schedules, and not just the variants that a build would embed.
//!
//! The space is too large to assemble, so the search goes in stages: the variants of a build, then a varied choice of
//! those that the estimate ranks best, then the leader with one setting changed.

mod pin;

pub use pin::pin;

use crate::schedule::{Candidates, Cluster, Schedule};
use crate::variants::{Choice, Job};
use crate::{Error, Options, compile, package};
use itertools::Itertools;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::sync::Arc;
use warploom_dsl::{KernelInfo, Module};
use warploom_runtime::Bundle;
use warploom_runtime::manifest::{FORMAT_VERSION, Kernel, Manifest, Specialization, start_cycles};
use warploom_runtime::tuning::{Call, Race, Report, Tuner};

/// How many schedules [`search`] usually takes from the estimate's ranking.
pub const DEFAULT_BREADTH: usize = 32;
const MOST_REFINEMENTS: usize = 3;
const GROUPS: [u32; 6] = [1, 2, 4, 8, 16, 32];
/// A schedule's estimate is raised by these factors for each one taken before it with the same tiles, and again for each
/// with the same plan too.
const SAME_TILES_HANDICAP: f64 = 1.03;
const SAME_PLAN_HANDICAP: f64 = 1.1;

/// Tunes `call` for the newest of the targets in `options` that the tuner's device runs, and stores the result.
///
/// It starts from the `breadth` most promising schedules. With 0, it races only what a build would embed.
pub fn search(tuner: &Tuner, module: &Module, options: &Options, call: &Call, breadth: usize) -> Result<Report, Error> {
    let options = narrowed(tuner, module, options, call)?;
    tuner.announce("compiling", 0, 1)?;
    let built = compile(module, &options)?;
    if breadth == 0 {
        return Ok(tuner.tune(&built, call)?);
    }
    let options = Options { exhaustive: true, ..options };
    let job = Job::all(module, &options)?.swap_remove(0);
    // A tiling that is added to the source changes no built variant, but calls for a new search.
    let effort = format!("{breadth} of {:?}", job.specialization.tilings);
    tuner.tune_with(&built, call, &effort, |race| {
        let sources = job.sources()?;
        let space = job.search(&sources)?.chosen;
        let mut heats = Heats { tuner, job: &job, race, entered: Vec::new() };
        heats.enter(heats.most_promising(&space, breadth))?;
        for _ in 0..MOST_REFINEMENTS {
            let leader = heats.race.leader()?;
            let schedule = ron::from_str(&leader.schedule).expect("this compiler wrote the schedule");
            let alike = space.iter().find(|choice| *choice.tiling == leader.tiles).expect("the leader is legal");
            if !heats.enter(neighbours(alike, schedule))? {
                break;
            }
        }
        Ok(())
    })
}

/// The options for the one kernel, specialisation and target that the call needs.
fn narrowed(tuner: &Tuner, module: &Module, options: &Options, call: &Call) -> Result<Options, Error> {
    let mut options = Options { kernel: Some(call.kernel.clone()), choices: BTreeMap::new(), ..options.clone() };
    // The variant for unaligned views is the baseline.
    (options.aligned_only, options.all_aligned) = (false, false);
    options.targets = vec![warploom_targets::best_for(tuner.device().description(), options.targets)?];
    let kernel = Job::all(module, &options)?[0].kernel;
    let unbuilt = |own: &warploom_dsl::Specialization| {
        let signature = module.instantiate(kernel, own, &own.tilings[0])?.signature;
        Ok(Specialization { choices: own.choices.clone(), signature, variants: Vec::new() })
    };
    let specializations = kernel.specializations.iter().map(unbuilt).collect::<Result<_, Error>>()?;
    let signatures = bundle_of(kernel, specializations, BTreeMap::new()).kernel(&kernel.name, tuner.device())?;
    let accepting = signatures.specialization(&call.placeholders(&signatures)?)?;
    Ok(Options { choices: accepting.choices.clone(), ..options })
}

fn bundle_of(kernel: &KernelInfo, specializations: Vec<Specialization>, modules: BTreeMap<String, String>) -> Bundle {
    let kernels = vec![Kernel { name: kernel.name.clone(), doc: kernel.doc.clone(), specializations }];
    Bundle::new(Manifest { format_version: FORMAT_VERSION, kernels }, modules)
}

/// Compiles schedules and enters them in a race.
struct Heats<'a, 'r> {
    tuner: &'a Tuner,
    job: &'a Job<'a>,
    race: &'a mut Race<'r>,
    entered: Vec<Choice<'a>>,
}

impl<'a> Heats<'a, '_> {
    /// The estimate cannot tell the best apart, and errs alike on schedules that are alike, so this spreads its bets.
    fn most_promising(&self, space: &[Choice<'a>], count: usize) -> Vec<Choice<'a>> {
        let (sizes, scalars) = self.race.key().values(&space[0].source.kernel.signature);
        let sm_count = self.tuner.device().description().sm_count.into();
        let serving = space.iter().filter(|choice| self.can_serve(choice));
        let time = |choice: &Choice| {
            let schedule = &choice.candidate.schedule;
            let start = start_cycles(schedule.cluster != Cluster::Off, schedule.persistent);
            choice.time_at(&sizes, &scalars, sm_count) + start as f64
        };
        let mut left = serving.map(|choice| (time(choice), choice)).collect_vec();
        let take = || {
            let (_, taken) = left.remove(left.iter().position_min_by(|left, right| left.0.total_cmp(&right.0))?);
            for (time, other) in left.iter_mut().filter(|(_, other)| other.tiling == taken.tiling) {
                let has_same_plan = Arc::ptr_eq(&other.candidate.draft, &taken.candidate.draft);
                *time *= SAME_TILES_HANDICAP * if has_same_plan { SAME_PLAN_HANDICAP } else { 1.0 };
            }
            Some(taken.clone())
        };
        std::iter::from_fn(take).take(count).collect()
    }

    fn can_serve(&self, choice: &Choice) -> bool {
        let (signature, unaligned) = (&choice.source.kernel.signature, &self.race.key().unaligned);
        choice.aligned().iter().all(|&tensor| !unaligned.contains(&signature.param(tensor).name))
    }

    /// Whether any of them was new.
    fn enter(&mut self, mut choices: Vec<Choice<'a>>) -> Result<bool, Error> {
        let are_same = |a: &Choice, b: &Choice| a.tiling == b.tiling && a.candidate.schedule == b.candidate.schedule;
        choices.retain(|choice| self.can_serve(choice) && !self.entered.iter().any(|old| are_same(old, choice)));
        let Some(first) = choices.first() else { return Ok(false) };
        let (job, mut variants, mut modules) = (self.job, Vec::new(), BTreeMap::new());
        for batch in choices.chunks(4 * rayon::current_num_threads()) {
            self.tuner.announce("compiling", variants.len(), choices.len())?;
            for built in
                batch.par_iter().map(|choice| package::variant(job, choice, &Default::default())).collect::<Vec<_>>()
            {
                let (variant, ptx) = built?;
                modules.insert(variant.module.clone(), ptx);
                variants.push(variant);
            }
        }
        let signature = first.source.kernel.signature.clone();
        let specialization = Specialization { choices: job.specialization.choices.clone(), signature, variants };
        self.race.enter(&bundle_of(job.kernel, vec![specialization], modules))?;
        self.entered.extend(choices);
        Ok(true)
    }
}

/// The legal schedules that differ from `schedule` in one setting, at the tiling of `alike`.
fn neighbours<'a>(alike: &Choice<'a>, schedule: Schedule) -> Vec<Choice<'a>> {
    let Choice { tiling, source, .. } = *alike;
    let around = |count: u32| [count - 1, count + 1];
    let axes = source.kernel.grid.len() as u32;
    let mut changed = vec![
        Schedule { overlap: !schedule.overlap, ..schedule },
        Schedule { turns: !schedule.turns, ..schedule },
        Schedule { lazy_rescale: !schedule.lazy_rescale, ..schedule },
        Schedule { persistent: !schedule.persistent, ..schedule },
        Schedule { longest_first: !schedule.longest_first, ..schedule },
        Schedule { cluster: Cluster::Off, ..schedule },
    ];
    changed.extend((0..axes).map(|axis| Schedule { cluster: Cluster::Along(axis), ..schedule }));
    changed.extend(around(schedule.depth).map(|depth| Schedule { depth, ..schedule }));
    changed.extend(around(schedule.outer_depth).map(|outer_depth| Schedule { outer_depth, ..schedule }));
    changed.extend(around(schedule.blocks_per_sm).map(|blocks_per_sm| Schedule { blocks_per_sm, ..schedule }));
    changed.extend(GROUPS.map(|group| Schedule { group, ..schedule }));
    let others = changed.into_iter().filter(|&other| other != schedule);
    let legal = others.flat_map(|other| Candidates::list(source, &other.into()).legal);
    legal.map(|candidate| Choice { tiling, source, candidate }).collect()
}
