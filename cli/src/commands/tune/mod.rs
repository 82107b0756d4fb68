mod kernels;

use crate::{call::CallOptions, device::DeviceName, stock};
use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use kernels::Kernels;
use serde_json::json;
use std::{num::ParseIntError, ops::ControlFlow, path::PathBuf};
use warploom_compiler::{DEFAULT_BREADTH, Options, Schedules};
use warploom_dsl::Module;
use warploom_runtime::{
    Bundle, Stream,
    tuning::{self, Call, Progress, Report, Tuner},
};

#[derive(clap::Args)]
pub struct Tune {
    /// A .tile file, or a folder that `build` wrote
    #[arg(required_unless_present = "stock")]
    path: Option<PathBuf>,
    /// Tune the stock operators; on typical shapes, unless a call is described or --calls is given
    #[arg(long, conflicts_with = "path")]
    stock: bool,
    /// The GPU
    #[arg(long, default_value = "cuda:0")]
    device: DeviceName,
    #[command(flatten)]
    call: CallOptions,
    /// Tune the calls in this log, which a run under WARPLOOM_RECORD=FILE writes
    #[arg(long, value_name = "FILE", conflicts_with_all = ["size", "set", "with", "input", "layout", "seed"])]
    calls: Option<PathBuf>,
    #[command(flatten)]
    search: SearchOptions,
    /// Keep the results in this file [default: the one for this GPU in the cache folder, or WARPLOOM_TUNING]
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    /// Measure calls that have a result already
    #[arg(long)]
    again: bool,
    /// Only compare the untuned choice with the best: neither read nor store results
    #[arg(long, conflicts_with_all = ["results", "pin"])]
    report: bool,
    /// The relative error that a candidate may have [default: by the element types]
    #[arg(long)]
    tolerance: Option<f64>,
    /// Print a line of JSON for each call
    #[arg(long)]
    json: bool,
}

/// The options that need source.
#[derive(clap::Args, Default, PartialEq)]
struct SearchOptions {
    /// How many of the most promising schedules to start from, or `all`; 0 tries only what a build embeds [default: 32]
    #[arg(long, value_name = "N", value_parser = parse_breadth)]
    search: Option<usize>,
    /// Add the winners to FILE.schedules.ron, so that the next build embeds them
    #[arg(long)]
    pin: bool,
    /// Tune this target's code, such as sm80 on a newer GPU [default: the newest that the device runs]
    #[arg(long)]
    target: Option<String>,
}

fn parse_breadth(text: &str) -> Result<usize, ParseIntError> {
    if text == "all" { Ok(usize::MAX) } else { text.parse() }
}

impl Tune {
    pub fn execute(self) -> Result<()> {
        let kernels = self.kernels()?;

        let bar =
            ProgressBar::no_length().with_style(ProgressStyle::with_template("{prefix} {msg} {wide_bar} {pos}/{len}")?);
        let tuner = self.tuner(bar.clone())?;
        let calls = self.calls(&kernels, &tuner)?;
        let mut reports = Vec::new();
        for (number, call) in (1..).zip(&calls) {
            let title = format!("call {number} of {}", calls.len());
            bar.reset();
            bar.set_prefix(title.clone());
            let outcome = kernels.tune(&tuner, call, self.search.search.unwrap_or(DEFAULT_BREADTH));
            bar.finish_and_clear();
            match outcome {
                Ok(report) => reports.push(self.print(&tuner, report)?),
                Err(error) if calls.len() == 1 => return Err(error),
                Err(error) => eprintln!("error: {title}: {error:#}"),
            }
        }
        self.conclude(&kernels, &tuner, &reports)?;
        ensure!(
            reports.len() == calls.len(),
            "{} of {} calls were not tuned",
            calls.len() - reports.len(),
            calls.len()
        );
        Ok(())
    }

    fn kernels(&self) -> Result<Kernels> {
        let bundle = match &self.path {
            Some(file) if !file.is_dir() => {
                let targets =
                    self.search.target.as_deref().map_or_else(|| Ok(Options::default()), Options::for_targets)?;
                let (module, schedules) = (Module::load(file)?.into(), Schedules::beside(file)?);
                return Ok(Kernels::Source { file: file.clone(), module, options: Options { schedules, ..targets } });
            }
            Some(folder) => Bundle::read_dir(folder)?,
            None => stock::load()?.bundle,
        };
        ensure!(self.search == SearchOptions::default(), "--search, --pin and --target need a .tile file");
        Ok(Kernels::Built(bundle))
    }

    fn calls(&self, kernels: &Kernels, tuner: &Tuner) -> Result<Vec<Call>> {
        let mut names = kernels.names();
        let mut calls = match &self.calls {
            Some(log) => tuning::read_calls(log)?,
            None if self.stock && !self.call.describes_arguments() => stock::load()?.typical_calls,
            None => return Ok(vec![kernels.call(&self.call, tuner.device())?]),
        };
        if self.call.kernel.is_some() {
            names = vec![names[self.call.pick_kernel(names.iter().copied())?]];
        }
        let listed = calls.len();
        calls.retain(|call| names.contains(&&call.kernel));
        if calls.is_empty() {
            bail!("none of the {listed} calls is of {}", names.into_iter().cloned().collect::<Vec<_>>().join(" or "));
        } else if calls.len() < listed {
            eprintln!("passing over {} calls of other kernels", listed - calls.len());
        }
        Ok(calls)
    }

    fn tuner(&self, bar: ProgressBar) -> Result<Tuner> {
        ensure!(self.tolerance.is_none_or(|tolerance| tolerance >= 0.0), "--tolerance must be 0 or more");
        let mut tuner = Tuner::new(&self.device.open()?, Stream::DEFAULT)?;
        tuner.file = self.results.clone().or(tuner.file).filter(|_| !self.report);
        (tuner.again, tuner.tolerance) = (self.again, self.tolerance);
        tuner.on_progress = Box::new(move |Progress { stage, done, total }| {
            bar.set_length(total as u64);
            bar.set_position(done as u64);
            bar.set_message(stage);
            ControlFlow::Continue(())
        });
        // A file that cannot be used is reported once, and before any work.
        tuner.stored()?;
        Ok(tuner)
    }

    fn print(&self, tuner: &Tuner, report: Report) -> Result<Report> {
        if !self.json {
            say!("{report}")?;
            return Ok(report);
        }
        let mut line = serde_json::to_value(&report)?;
        line["device"] = json!(tuner.device().description().name);
        say!("{line}")?;
        Ok(report)
    }

    fn conclude(&self, kernels: &Kernels, tuner: &Tuner, reports: &[Report]) -> Result<()> {
        let Some(worst) = reports.iter().map(Report::speedup).reduce(f64::max) else { return Ok(()) };
        let mean = (reports.iter().map(|report| report.speedup().ln()).sum::<f64>() / reports.len() as f64).exp();
        let mut lines = vec![format!("untuned over best: {mean:.3}× in the geometric mean, {worst:.3}× at most")];
        lines.push(
            tuner
                .file
                .as_ref()
                .map_or("nothing was stored".into(), |file| format!("results are in {}", file.display())),
        );
        if let (true, Kernels::Source { file, module, .. }) = (self.search.pin, kernels) {
            let added = warploom_compiler::pin(file, module, reports)?;
            lines.push(format!("pinned {added} new variants in {}", Schedules::path_for(file).display()));
        }
        if self.json { Ok(()) } else { Ok(say!("{}", lines.join("\n"))?) }
    }
}
