//! Checks and times the candidates for one call: a short heat for each, then a final for the fastest.

use super::{
    Call, Key, Rejection, Report, Timed, Tuner, bad_call, check::Expected, map_in_parallel, threads, workload::Workload,
};
use crate::{Bundle, Candidate, Error, Kernel, Prepared, Value, manifest::Variant};
use std::{collections::BTreeSet, sync::Arc};

/// A variant of another specialisation than the key's runs only if its estimate is within so many times the best.
const OUTSIDER_CUTOFF: f64 = 1.5;
const HEAT_RUNS: usize = 3;
/// A finalist's heat took at most so many times the fastest.
const FINAL_CUTOFF: f64 = 1.15;
const MOST_CHALLENGERS: usize = 5;
/// About how long each finalist runs: long enough for the GPU to reach its power limit.
const FINAL_MICROSECONDS: f64 = 100_000.0;
const LEAST_ROUNDS: usize = 8;
const MOST_ROUNDS: usize = 200;
/// A clear winner takes at most this share of the untuned time in half of the rounds, and less in three quarters.
const CLEAR_RATIO: f64 = 0.98;
/// Events cannot tell shorter times apart.
const LEAST_MICROSECONDS: f64 = 1e-3;

pub struct Race<'a> {
    tuner: &'a Tuner,
    key: Key,
    workload: Workload,
    expected: Expected,
    /// Those that passed the check. The first is the untuned choice.
    runners: Vec<Runner>,
    /// How many of the runners are from the first bundle.
    built: usize,
    rejected: Vec<Rejection>,
    modules: BTreeSet<String>,
}

struct Runner {
    kernel: Arc<Kernel>,
    candidate: Candidate,
    /// With the fastest run of its heat.
    heat: Timed,
}

impl<'a> Race<'a> {
    /// Runs the baseline, and the heats of the kernel's own variants.
    pub(super) fn start(tuner: &'a Tuner, kernel: Kernel, call: &Call, key: Key) -> Result<Self, Error> {
        let placeholders = call.placeholders(&kernel)?;
        let runners = Runner::all(&key, kernel, &placeholders)?;
        let untuned = &runners[0];
        tuner.announce("preparing", 0, 1)?;
        let workload = Workload::new(&tuner.device, &untuned.kernel, call, tuner.stream)?;
        // The variant for unaligned views shares the least code with the fast ones.
        let baseline = runners.iter().rfind(|runner| runner.variant().aligned.is_empty()).unwrap_or(untuned);
        baseline.run_once(tuner, &workload)?;
        let expected = Expected::download(&workload, tuner.tolerance)?;
        if untuned.candidate.instances > 0 && !expected.has_a_number(&workload) {
            let cause = "it writes no finite number on these inputs, so no result can be checked; give their contents";
            return Err(bad_call(&key.kernel, cause));
        }
        let (baseline, untuned) = (baseline.name(), untuned.name());
        let (rejected, modules) = Default::default();
        let mut race = Self { tuner, key, workload, expected, runners: Vec::new(), built: 0, rejected, modules };
        race.run_heats(runners)?;
        // Either of the two could be the wrong one, so neither may be stored.
        if let Some(Rejection { reason, .. }) = race.rejected.iter().find(|rejection| rejection.variant == untuned) {
            let cause = format!("the untuned choice, {untuned}, fails against the baseline, {baseline}: {reason}");
            return Err(bad_call(&race.key.kernel, cause));
        }
        Ok(Self { built: race.runners.len(), ..race })
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Runs the heats of another bundle's variants of the same kernel. At least one must serve the call.
    pub fn enter(&mut self, bundle: &Bundle) -> Result<(), Error> {
        self.run_heats(Runner::all(
            &self.key,
            bundle.kernel(&self.key.kernel, &self.tuner.device)?,
            &self.workload.values,
        )?)
    }

    /// Holds a final among the candidates so far, and gives the fastest.
    pub fn leader(&self) -> Result<Timed, Error> {
        Ok(self.hold_final()?.best().clone())
    }

    pub(super) fn finish(self) -> Result<Report, Error> {
        let mut report = self.hold_final()?;
        (report.tried, report.rejected) = (self.modules.len(), self.rejected);
        Ok(report)
    }

    fn run_heats(&mut self, mut runners: Vec<Runner>) -> Result<(), Error> {
        runners.retain(|runner| self.modules.insert(runner.variant().module.clone()));
        // The driver takes about half a second to assemble a module.
        let mut faults = Vec::new();
        for batch in runners.chunks(2 * threads()) {
            self.tuner.announce("loading", faults.len(), runners.len())?;
            faults.extend(map_in_parallel(batch, |runner| runner.prepare(&self.workload).err()));
        }
        let total = runners.len();
        for (done, (runner, fault)) in runners.into_iter().zip(faults).enumerate() {
            self.tuner.announce("checking", done, total)?;
            let fault = match fault {
                Some(error) => Some(error.to_string()),
                None => {
                    runner.run_once(self.tuner, &self.workload).and_then(|()| self.expected.mismatch(&self.workload))?
                }
            };
            match fault {
                Some(reason) => self.rejected.push(Rejection { variant: runner.name(), reason }),
                None => {
                    let microseconds = quantile(&self.time(&[&runner], HEAT_RUNS)?[0], 0.0);
                    self.runners.push(Runner { heat: Timed { microseconds, ..runner.heat }, ..runner });
                }
            }
        }
        Ok(())
    }

    /// The untuned choice, and then those with the fastest heats.
    fn finalists(&self) -> Vec<&Runner> {
        let mut order: Vec<_> = (0..self.runners.len()).collect();
        let heat = |index: usize| self.runners[index].heat.microseconds;
        order.sort_by(|&left, &right| heat(left).total_cmp(&heat(right)));
        let close =
            order.iter().take_while(|&&index| heat(index) <= FINAL_CUTOFF * heat(order[0])).take(MOST_CHALLENGERS);
        // Launches use the first bundle's best until one is built that has the winner.
        let best_built = order.iter().find(|&&index| index < self.built);
        let finalists: BTreeSet<_> = close.chain(best_built).chain([&0]).collect();
        finalists.into_iter().map(|&index| &self.runners[index]).collect()
    }

    fn hold_final(&self) -> Result<Report, Error> {
        let finalists = self.finalists();
        self.tuner.announce("timing", 0, finalists.len())?;
        let rounds = ((FINAL_MICROSECONDS / finalists[0].heat.microseconds) as usize).clamp(LEAST_ROUNDS, MOST_ROUNDS);
        let warm_up = rounds / 4;
        let times = self.time(&finalists, warm_up + rounds)?;
        let mut field = finalists.iter().zip(&times).map(|(runner, own)| {
            let ratios: Vec<_> = own.iter().zip(&times[0]).skip(warm_up).map(|(own, untuned)| own / untuned).collect();
            let is_clear = quantile(&ratios, 0.5) <= CLEAR_RATIO && quantile(&ratios, 0.75) < 1.0;
            (Timed { microseconds: quantile(&own[warm_up..], 0.5), ..runner.heat.clone() }, is_clear)
        });
        let (untuned, _) = field.next().expect("the untuned choice is a finalist");
        let mut others: Vec<_> = field.collect();
        others.sort_by(|left, right| left.0.microseconds.total_cmp(&right.0.microseconds));
        let those =
            |wanted| others.iter().filter(move |(_, is_clear)| *is_clear == wanted).map(|(timed, _)| timed.clone());
        let ranking = those(true).chain([untuned]).collect();
        Ok(Report::new(self.key.clone(), ranking, those(false).collect(), self.tuner.timer.is_some()))
    }

    /// Each runner's microseconds in each round. They run in turn, so that a change of clock speed hits all alike, and
    /// every other round in reverse, so that none always follows the same one.
    fn time(&self, runners: &[&Runner], rounds: usize) -> Result<Vec<Vec<f64>>, Error> {
        let Some(timer) = &self.tuner.timer else {
            let estimate = |runner: &&Runner| (runner.candidate.estimated_cycles as f64 / 1e3).max(LEAST_MICROSECONDS);
            return Ok(runners.iter().map(|runner| vec![estimate(runner); rounds]).collect());
        };
        let launches = runners.iter().map(|runner| runner.prepare(&self.workload)).collect::<Result<Vec<_>, _>>()?;
        let count = runners.len();
        let whose = |run: usize| if (run / count).is_multiple_of(2) { run % count } else { count - 1 - run % count };
        let samples = timer.sample(rounds * count, |run, stream| launches[whose(run)].launch(stream))?;
        let mut times = vec![Vec::new(); count];
        for (run, time) in samples.into_iter().enumerate() {
            times[whose(run)].push((time.as_nanos() as f64 / 1e3).max(LEAST_MICROSECONDS));
        }
        Ok(times)
    }
}

impl Runner {
    fn all(key: &Key, kernel: Kernel, arguments: &[Value]) -> Result<Vec<Self>, Error> {
        let (candidates, kernel) = (kernel.estimate(arguments)?.0, Arc::new(kernel));
        let heat = |candidate: Candidate| Timed::new(key, &kernel, candidate.id, f64::INFINITY);
        let runner = |candidate| Self { kernel: kernel.clone(), candidate, heat: heat(candidate) };
        Ok(contenders(key, &kernel, &candidates).map(runner).collect())
    }

    fn variant(&self) -> &Variant {
        self.kernel.entries(self.candidate.id).1
    }

    fn name(&self) -> String {
        self.heat.name()
    }

    fn prepare(&self, workload: &Workload) -> Result<Prepared<'_>, Error> {
        self.kernel.prepare_variant(&workload.values, self.candidate.id)
    }

    /// A fault leaves a GPU's context unusable, so it ends the tuning, with the name of the culprit.
    fn run_once(&self, tuner: &Tuner, workload: &Workload) -> Result<(), Error> {
        let prepared = self.prepare(workload)?;
        workload.reset()?;
        let outcome = prepared.launch(tuner.stream).and_then(|()| Ok(tuner.device.synchronize(tuner.stream)?));
        outcome.map_err(|cause| bad_call(&self.kernel.manifest().name, format!("with {}, {cause}", self.name())))
    }
}

/// Those of the estimate's candidates that are worth loading. The first is the untuned choice.
pub(super) fn contenders(key: &Key, kernel: &Kernel, candidates: &[Candidate]) -> impl Iterator<Item = Candidate> {
    candidates.iter().copied().filter(|candidate| {
        let is_close =
            candidate.estimated_cycles as f64 <= OUTSIDER_CUTOFF * candidates[0].estimated_cycles.max(0) as f64;
        kernel.entries(candidate.id).1.target.name == key.target
            && (is_close || key.other_choices(kernel, candidate.id).is_empty())
    })
}

fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(share * sorted.len() as f64) as usize]
}
