//! Chooses the variants to build of one specialisation on one target.

use crate::plan::Source;
use crate::schedule::{Candidate, Candidates, Pins, Refusal, Request};
use crate::{Error, Options, limits};
use itertools::{Itertools, iproduct};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use warploom_dsl::{KernelInfo, Module, Specialization, ir};
use warploom_targets::Target;
use warploom_types::{ParamId, Signature, SizeExpr};

/// With no schedule file, the best variant at each of these sizes is built, if it gains enough on those before.
const TYPICAL_SIZES: [i64; 3] = [8192, 1536, 384];
const WORTHWHILE_GAIN: f64 = 1.1;
/// The count of registers is an estimate, so a variant with fewer to spare has to be this much faster.
const SAFE_SPARE_REGISTERS: i32 = 32;
const SPILL_RISK: f64 = 1.4;
const TYPICAL_SM_COUNT: f64 = 128.0;

pub type Tiling = BTreeMap<String, i64>;

pub struct Job<'a> {
    pub module: &'a Module,
    pub options: &'a Options,
    pub kernel: &'a KernelInfo,
    pub specialization: &'a Specialization,
    pub target: &'static Target,
}

/// The kernel at each of its tilings, for one target. A schedule file asks for few of them, so each is prepared on demand.
pub struct Sources {
    kernels: Arc<[ir::Kernel]>,
    target: &'static Target,
    prepared: Vec<OnceLock<Source<'static>>>,
}

impl Sources {
    fn new(kernels: Arc<[ir::Kernel]>, target: &'static Target) -> Self {
        Self { prepared: kernels.iter().map(|_| OnceLock::new()).collect(), kernels, target }
    }

    pub fn for_target(&self, target: &'static Target) -> Self {
        Self::new(self.kernels.clone(), target)
    }

    pub fn signature(&self) -> &Signature {
        &self.kernels[0].signature
    }

    /// Tilings are counted as their specialisation lists them.
    fn get(&self, tiling: usize) -> &Source<'static> {
        self.prepared[tiling].get_or_init(|| Source::new(self.kernels[tiling].clone(), self.target))
    }
}

#[derive(Clone)]
pub struct Choice<'a> {
    pub tiling: &'a Tiling,
    pub source: &'a Source<'a>,
    pub candidate: Candidate,
}

pub struct Refused<'a> {
    pub tiling: &'a Tiling,
    pub settings: String,
    pub reason: Refusal,
}

#[derive(Default)]
pub struct Search<'a> {
    pub chosen: Vec<Choice<'a>>,
    pub refused: Vec<Refused<'a>>,
    pub legal: usize,
}

/// Such as `BM=128 BN=64`.
pub fn describe<V: std::fmt::Display>(settings: &BTreeMap<String, V>) -> String {
    settings.iter().map(|(name, value)| format!("{name}={value}")).join(" ")
}

impl<'a> Job<'a> {
    pub fn all(module: &'a Module, options: &'a Options) -> Result<Vec<Self>, Error> {
        options.schedules.check(module)?;
        let mut jobs = Vec::new();
        for kernel in
            module.kernels().iter().filter(|kernel| options.kernel.as_ref().is_none_or(|name| *name == kernel.name))
        {
            let agrees = |specialization: &&Specialization| {
                options
                    .choices
                    .iter()
                    .all(|(name, wanted)| specialization.choices.get(name).is_none_or(|choice| choice == wanted))
            };
            let targets = options.targets.iter().sorted_by_key(|target| target.capability);
            let pairs = iproduct!(kernel.specializations.iter().filter(agrees), targets);
            jobs.extend(pairs.map(|(specialization, target)| Self { module, options, kernel, specialization, target }));
        }
        if jobs.is_empty() && (options.kernel.is_some() || !options.choices.is_empty()) {
            let wanted =
                options.kernel.iter().map(|name| format!("`{name}`")).chain([describe(&options.choices)]).join(" ");
            let kernels = module.kernels().iter().map(|kernel| &kernel.name).join(", ");
            return Err(Error::Selection(format!("nothing matches {}; the kernels are {kernels}", wanted.trim())));
        }
        Ok(jobs)
    }

    /// Refuses jobs that ask for too many variants, before any is built.
    pub fn check_count(jobs: &[Self]) -> Result<(), Error> {
        let mut count = 0;
        for job in jobs {
            count += match job.options.exhaustive {
                true => job.search(&job.sources()?)?.chosen.len(),
                false => job.rule().map_or(1, |(requests, _)| requests.len()),
            };
            if count > limits::VARIANTS {
                let advice =
                    "build fewer targets or specialisations at a time, or make a `static` parameter a plain one";
                return Err(job.error(format!("this build asks for more than {} variants; {advice}", limits::VARIANTS)));
            }
        }
        Ok(())
    }

    fn rule(&self) -> Option<(&'a [Request], bool)> {
        self.options.schedules.requests(&self.kernel.name, &self.target.name, self.specialization)
    }

    pub fn sources(&self) -> Result<Sources, Error> {
        let mut operations = 0;
        let instantiate = |tiling| {
            let kernel = self.module.instantiate(self.kernel, self.specialization, tiling)?;
            kernel.program.body.walk(&mut |_| operations += 1);
            if operations > limits::OPERATIONS {
                let (name, most) = (&self.kernel.name, limits::OPERATIONS);
                return Err(self.error(format!(
                    "the tilings of `{name}` have more than {most} operations together; offer fewer with `tune`"
                )));
            }
            Ok(kernel)
        };
        let kernels = self.specialization.tilings.iter().map(instantiate).collect::<Result<_, _>>()?;
        Ok(Sources::new(kernels, self.target))
    }

    /// Whether the same rule shares out the same resources for both.
    pub fn is_like(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|job| {
            let Target { ref name, shared_bytes_per_block, threads_per_sm, copy_engine, matrix_unit, .. } = *job.target;
            let rule = job.options.schedules.rule_for(&job.kernel.name, name, job.specialization);
            (rule, shared_bytes_per_block, threads_per_sm, copy_engine, matrix_unit)
        });
        own == others
    }

    pub fn search(&self, sources: &'a Sources) -> Result<Search<'a>, Error> {
        let (mut search, rule) = (Search::default(), self.rule());
        match rule {
            _ if self.options.exhaustive => search.chosen = self.legal(sources, &Request::default(), &mut search)?,
            Some((requests, _)) => {
                for request in requests {
                    let legal = self.legal(sources, request, &mut search)?;
                    search.chosen.push(self.fastest(&legal, TYPICAL_SIZES[0]).clone());
                }
            }
            None => {
                let legal = self.legal(sources, &Request::default(), &mut search)?;
                for size in TYPICAL_SIZES {
                    let best = self.fastest(&legal, size);
                    if search.chosen.iter().all(|chosen| chosen.time(size) > WORTHWHILE_GAIN * best.time(size)) {
                        search.chosen.push(best.clone());
                    }
                }
            }
        }
        let takes_any = !self.options.aligned_only && !self.options.all_aligned;
        let wants_fallback = takes_any && rule.is_none_or(|(_, fallback)| fallback);
        if wants_fallback && !search.chosen.iter().any(|choice| self.runs_anywhere(choice)) {
            let unstreamed =
                Request { schedule: Pins { streaming: Some(false), ..Pins::default() }, ..Request::default() };
            let legal = self.legal(sources, &unstreamed, &mut Search::default())?;
            search.chosen.push(self.fastest(&legal, TYPICAL_SIZES[1]).clone());
        }
        Ok(search)
    }

    /// What was chosen for another target, if this one has the same program and runs its dots alike.
    pub fn repeat(&self, choice: &Choice<'a>, sources: &'a Sources) -> Option<Choice<'a>> {
        let source = sources.get(self.specialization.tilings.element_offset(choice.tiling)?);
        let [own, others] = [choice.source, source].map(|source| {
            let atoms = choice.candidate.draft.products.iter().map(|product| product.atom(source.target));
            (source.kernel.program.to_string(), atoms.map(|atom| Some(atom?.products_per_cycle)).collect_vec())
        });
        let candidate =
            (own == others).then(|| Candidates::list(source, &choice.candidate.schedule.into()))?.legal.pop()?;
        Some(Choice { tiling: choice.tiling, source, candidate })
    }

    /// The legal candidates that meet `request`; at least one.
    fn legal(
        &self,
        sources: &'a Sources,
        request: &Request,
        search: &mut Search<'a>,
    ) -> Result<Vec<Choice<'a>>, Error> {
        let (mut legal, earlier) = (Vec::new(), search.refused.len());
        let wanted = |tiling: &Tiling| request.tiles.iter().all(|(name, value)| tiling.get(name) == Some(value));
        for (at, tiling) in self.specialization.tilings.iter().enumerate().filter(|(_, tiling)| wanted(tiling)) {
            let source = sources.get(at);
            let candidates = Candidates::list(source, &request.schedule);
            legal.extend(candidates.legal.into_iter().map(|candidate| Choice { tiling, source, candidate }));
            search.refused.extend(candidates.refused.into_iter().map(|(settings, reason)| Refused {
                tiling,
                settings,
                reason,
            }));
        }
        search.legal += legal.len();
        if legal.is_empty() { Err(self.nothing_fits(request, &search.refused[earlier..])) } else { Ok(legal) }
    }

    /// Of those that fit every GPU that would load them, if any do.
    fn fastest<'l>(&self, choices: &'l [Choice<'a>], size: i64) -> &'l Choice<'a> {
        let timed = choices.iter().map(|choice| {
            let risk = if choice.candidate.spare_registers < SAFE_SPARE_REGISTERS { SPILL_RISK } else { 1.0 };
            (!self.fits_every_loader(choice), choice.time(size) * risk, choice)
        });
        timed
            .min_by(|left, right| left.0.cmp(&right.0).then(left.1.total_cmp(&right.1)))
            .expect("there is a legal candidate")
            .2
    }

    /// Whether it takes any view, on every GPU that would load it.
    fn runs_anywhere(&self, choice: &Choice) -> bool {
        !choice.candidate.schedule.streaming && self.fits_every_loader(choice)
    }

    /// Later GPUs load a target's PTX unless the build has a later one for them, and some have less shared memory.
    fn fits_every_loader(&self, choice: &Choice) -> bool {
        let built = || self.options.targets.iter().filter(|built| built.capability > self.target.capability);
        let takes_over = built().filter(|built| !built.exclusive).map(|built| built.capability).min();
        let loads = self.target.capability..if self.target.exclusive { 0 } else { takes_over.unwrap_or(u32::MAX) };
        let mut loaders = warploom_targets::all().iter().filter(|other| loads.contains(&other.capability));
        loaders.all(|loader| choice.candidate.shared_bytes <= loader.shared_bytes_per_block)
    }

    fn nothing_fits(&self, request: &Request, refused: &[Refused]) -> Error {
        let subject = [describe(&self.specialization.choices), describe(&request.tiles)].join(" ");
        let reasons = refused
            .iter()
            .rev()
            .take(6)
            .rev()
            .map(|r| format!("\n  {} {}: {}", describe(r.tiling), r.settings, r.reason))
            .join("");
        let advice = match refused {
            [] => ": the schedule file asks for tile sizes that `tune` does not offer",
            _ => "; offer smaller tiles with `tune`, or pin less in the schedule file",
        };
        let subject = format!("`{}` {}", self.kernel.name, subject.trim());
        self.error(format!("no schedule fits {} on {}{advice}{reasons}", subject.trim(), self.target.name))
    }

    pub fn error(&self, message: String) -> Error {
        self.module.error(self.kernel.span, message).into()
    }
}

impl<'a> Choice<'a> {
    /// Estimated cycles of a launch in which every size is `size`.
    fn time(&self, size: i64) -> f64 {
        let signature = &self.source.kernel.signature;
        let (sizes, scalars) = (vec![size; signature.sizes.len()], vec![size; signature.params.len()]);
        self.time_at(&sizes, &scalars, TYPICAL_SM_COUNT)
    }

    /// Estimated cycles of a launch with these sizes and scalars.
    pub fn time_at(&self, sizes: &[i64], scalars: &[i64], sm_count: f64) -> f64 {
        let value = |expression: &SizeExpr| expression.evaluate(sizes, scalars).unwrap_or(i64::MAX).max(1) as f64;
        let together = if self.candidate.schedule.pairs_instances() { 2.0 } else { 1.0 };
        let per_sm = (self.source.kernel.grid.iter().map(value).product::<f64>() / together / sm_count).ceil();
        per_sm.max(self.candidate.schedule.blocks_per_sm.into()) * value(&self.candidate.cost.0)
    }

    /// The tensors that it needs aligned.
    pub fn aligned(&self) -> Vec<ParamId> {
        let windows = self.candidate.draft.channels.iter().flat_map(|channel| channel.load.windows());
        windows.map(|window| window.tensor).sorted().dedup().collect()
    }
}
