use crate::{
    call::{Call, CallOptions},
    device::DeviceName,
    pairs,
    resident::{self, Resident},
    source::VariantOptions,
    stock,
};
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};
use warploom_dsl::Module;
use warploom_runtime::{
    Bundle, Candidate, Device, Kernel, Stream, Timer, Timing, Value,
    manifest::Variant,
    tuning::{self, Workload},
};

#[derive(clap::Args)]
pub struct Bench {
    /// A .tile file, or a folder that `build` wrote
    #[arg(required_unless_present = "stock")]
    path: Option<PathBuf>,
    /// Time kernels of the stock operators
    #[arg(long, conflicts_with = "path")]
    stock: bool,
    /// The GPU
    #[arg(long, default_value = "cuda:0")]
    device: DeviceName,
    #[command(flatten)]
    call: CallOptions,
    /// Time the calls in this log, which a run under WARPLOOM_RECORD=FILE writes; may be given several times
    #[arg(long, value_name = "FILE", conflicts_with_all = ["size", "set", "with", "input", "layout", "seed"])]
    calls: Vec<PathBuf>,
    #[command(flatten)]
    variants: VariantOptions,
    /// About how long to time each variant. A GPU slows down once it reaches its power limit [default: 300]
    #[arg(long, value_name = "MILLISECONDS")]
    time: Option<u32>,
    /// Print a line of JSON for each call
    #[arg(long)]
    json: bool,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let device = self.device.open()?;
        ensure!(device.has_clock(), "bench needs a GPU: the simulator does not model time");
        let mut timer = Timer::new(&device, Stream::DEFAULT)?;
        if let Some(time) = self.time {
            timer.measure = Duration::from_millis(time.into());
            timer.warm_up = timer.measure / 4;
        }
        if !self.calls.is_empty() {
            return self.replay(&device, &timer);
        }
        let (call, kernel) = self.described(&device)?;
        self.measure(&timer, &device, &kernel, &Resident::upload(&call, &device)?.values()?, &call.settings)
    }

    /// The call that the options describe.
    fn described(&self, device: &Arc<dyn Device>) -> Result<(Call, Kernel)> {
        if let Some(file) = self.source() {
            let module = Module::load(file)?;
            let compiled = self.variants.compile(&module, file, &self.call, device)?;
            return Ok((compiled.call, compiled.kernel));
        }
        let mut kernels = self.built(device)?;
        let kernel = kernels.swap_remove(self.call.pick_kernel(kernels.iter().map(name))?);
        Ok((self.call.resolve_built(&kernel)?, kernel))
    }

    fn replay(&self, device: &Arc<dyn Device>, timer: &Timer) -> Result<()> {
        ensure!(self.source().is_none(), "--calls needs --stock, or a folder that `build` wrote");
        let mut kernels = self.built(device)?;
        if self.call.kernel.is_some() {
            kernels = vec![kernels.swap_remove(self.call.pick_kernel(kernels.iter().map(name))?)];
        }
        for log in &self.calls {
            let calls = tuning::read_calls(log)?;
            let with_kernel = |call: &tuning::Call| kernels.iter().find(|kernel| *name(kernel) == call.kernel);
            let known: Vec<_> =
                (1..).zip(&calls).filter_map(|(at, call)| Some((at, call, with_kernel(call)?))).collect();
            ensure!(!known.is_empty(), "none of the calls in {} is of these kernels", log.display());
            if known.len() < calls.len() {
                eprintln!("passing over {} calls of other kernels", calls.len() - known.len());
            }
            for (number, call, kernel) in known {
                let settings = [("log".into(), log.display().to_string()), ("call".into(), u32::to_string(&number))];
                let workload = Workload::new(device, kernel, call, Stream::DEFAULT)?;
                self.measure(timer, device, kernel, workload.values(), &settings.into())?;
            }
        }
        Ok(())
    }

    fn source(&self) -> Option<&PathBuf> {
        self.path.as_ref().filter(|path| !path.is_dir())
    }

    /// Each selects its variant as it would in a program.
    fn built(&self, device: &Arc<dyn Device>) -> Result<Vec<Kernel>> {
        ensure!(!self.variants.exhaustive, "--exhaustive needs a .tile file; give it to `build` instead");
        let (bundle, shipped) = match &self.path {
            Some(folder) => (Bundle::read_dir(folder)?, None),
            None => stock::load().map(|stock| (stock.bundle, Some(stock.shipped_results)))?,
        };
        let open = |name: &str| {
            let kernel = shipped.iter().cloned().fold(bundle.kernel(name, device)?, Kernel::with_shipped_results);
            Ok(self.variants.target.iter().fold(kernel, |kernel, target| kernel.restrict_to(&target.name)))
        };
        bundle.manifest().kernels.iter().map(|kernel| open(&kernel.name)).collect()
    }

    fn measure(
        &self,
        timer: &Timer,
        device: &Arc<dyn Device>,
        kernel: &Kernel,
        values: &[Value],
        settings: &BTreeMap<String, String>,
    ) -> Result<()> {
        let (name, device_name) = (name(kernel), &device.description().name);
        let candidates = kernel.candidates(values)?;
        if !self.json {
            say!("{name} {} on {device_name}", pairs::show(settings))?;
            say!(
                "{:>11} {:>11} {:>8} {:>12}   variant (* is selected)",
                "median ms",
                "fastest ms",
                "repeats",
                "est. cycles"
            )?;
        }
        let mut results = Vec::new();
        for (rank, candidate) in candidates.iter().enumerate().take(self.variants.limit()) {
            let variant = resident::variant(kernel, candidate.id);
            let timing = (kernel.prepare_variant(values, candidate.id))
                .and_then(|prepared| timer.time(|stream| prepared.launch(stream)))
                .with_context(|| resident::describe(variant))?;
            results.push(Row { candidate, variant, timing, is_selected: rank == 0 });
            if !self.json {
                results[rank].print()?;
            }
        }
        if self.json {
            let variants: Vec<_> = results.iter().map(Row::to_json).collect();
            say!("{}", json!({ "kernel": name, "device": device_name, "settings": settings, "variants": variants }))?;
        }
        Ok(())
    }
}

fn name(kernel: &Kernel) -> &String {
    &kernel.manifest().name
}

struct Row<'a> {
    candidate: &'a Candidate,
    variant: &'a Variant,
    timing: Timing,
    is_selected: bool,
}

impl Row<'_> {
    fn print(&self) -> std::io::Result<()> {
        say!(
            "{:>11.4} {:>11.4} {:>8} {:>12} {} {}",
            milliseconds(self.timing.median),
            milliseconds(self.timing.fastest),
            self.timing.repeats,
            self.candidate.estimated_cycles,
            if self.is_selected { '*' } else { ' ' },
            resident::describe(self.variant)
        )
    }

    fn to_json(&self) -> serde_json::Value {
        json!({
            "selected": self.is_selected,
            "target": self.variant.target.name,
            "tiles": self.variant.tiles,
            "schedule": self.variant.schedule,
            "module": self.variant.module,
            "estimated_cycles": self.candidate.estimated_cycles,
            "median_ms": milliseconds(self.timing.median),
            "fastest_ms": milliseconds(self.timing.fastest),
            "slowest_ms": milliseconds(self.timing.slowest),
            "repeats": self.timing.repeats,
        })
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
