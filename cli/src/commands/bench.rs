use crate::{
    call::{Call, CallOptions},
    device::DeviceName,
    pairs,
    resident::{self, Resident},
    source::VariantOptions,
};
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::{path::PathBuf, sync::Arc, time::Duration};
use warploom_dsl::Module;
use warploom_runtime::{Bundle, Candidate, Device, Kernel, Stream, Timer, Timing, manifest::Variant};

#[derive(clap::Args)]
pub struct Bench {
    /// A .tile file, or a folder that `build` wrote
    path: PathBuf,
    /// The GPU
    #[arg(long, default_value = "cuda:0")]
    device: DeviceName,
    #[command(flatten)]
    call: CallOptions,
    #[command(flatten)]
    variants: VariantOptions,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let device = self.device.open()?;
        ensure!(device.has_clock(), "bench needs a GPU: the simulator does not model time");
        let (call, kernel) = self.load(&device)?;
        let (name, device_name) = (&kernel.manifest().name, &device.description().name);
        let resident = Resident::upload(&call, &device)?;
        let values = resident.values()?;
        let candidates = kernel.candidates(&values)?;
        let timer = Timer::new(&device, Stream::DEFAULT)?;
        if !self.json {
            say!("{name} {} on {device_name}", pairs::show(&call.settings))?;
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
            let variant = resident::variant(&kernel, candidate.id);
            let timing = (kernel.prepare_variant(&values, candidate.id))
                .and_then(|prepared| timer.time(|stream| prepared.launch(stream)))
                .with_context(|| resident::describe(variant))?;
            results.push(Row { candidate, variant, timing, is_selected: rank == 0 });
            if !self.json {
                results[rank].print()?;
            }
        }
        if self.json {
            let variants: Vec<_> = results.iter().map(Row::to_json).collect();
            say!(
                "{}",
                json!({ "kernel": name, "device": device_name, "settings": call.settings, "variants": variants })
            )?;
        }
        Ok(())
    }

    fn load(&self, device: &Arc<dyn Device>) -> Result<(Call, Kernel)> {
        if !self.path.is_dir() {
            let module = Module::load(&self.path)?;
            let compiled = self.variants.compile(&module, &self.path, &self.call, device)?;
            return Ok((compiled.call, compiled.kernel));
        }
        ensure!(!self.variants.exhaustive, "--exhaustive needs a .tile file; give it to `build` instead");
        let bundle = Bundle::read_dir(&self.path)?;
        let kernels = &bundle.manifest().kernels;
        let name = &kernels[self.call.pick_kernel(kernels.iter().map(|kernel| &kernel.name))?].name;
        let mut kernel = bundle.kernel(name, device)?;
        if let Some(target) = self.variants.target {
            kernel = kernel.restrict_to(&target.name);
        }
        Ok((self.call.resolve_built(&kernel)?, kernel))
    }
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
