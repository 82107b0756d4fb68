use crate::device::DeviceName;
use anyhow::Result;
use warploom_compiler::Options;
use warploom_runtime::{Cuda, device::Description};

pub fn execute() -> Result<()> {
    match Cuda::count() {
        Ok(count) => (0..count).try_for_each(|ordinal| show(&format!("cuda:{ordinal}"), DeviceName::Cuda(ordinal)))?,
        Err(cause) => say!("{cause}")?,
    }
    warploom_targets::all()
        .iter()
        .try_for_each(|target| show(&format!("sim:{}", target.name), DeviceName::Simulator(target)))
}

fn show(label: &str, name: DeviceName) -> Result<()> {
    let device = match name.open() {
        Ok(device) => device,
        Err(cause) => return Ok(say!("{label:<10} {cause}")?),
    };
    let Description { name, capability, sm_count, shared_bytes_per_block, ptx_version, .. } = device.description();
    let code = Options::default().newest_target(device.description()).map_or("no", |target| &target.name);
    Ok(say!(
        "{label:<10} {name}: sm{capability}, {sm_count} SMs, {} KiB shared per block, PTX up to {}.{}; runs {code} code",
        shared_bytes_per_block >> 10,
        ptx_version / 10,
        ptx_version % 10
    )?)
}
