use crate::device::DeviceName;
use anyhow::Result;
use warploom_runtime::{
    Cuda,
    device::{Description, Tenths},
};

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
    let (kib, ptx_version) = (shared_bytes_per_block >> 10, Tenths(*ptx_version));
    let choice = choice(device.description()).join(&format!("\n{:11}", ""));
    Ok(say!(
        "{label:<10} {name}: sm{capability}, {sm_count} SMs, {kib} KiB shared per block, PTX up to {ptx_version}; {choice}"
    )?)
}

/// Which code the device gets and why, and then a line for each thing that slows it.
fn choice(device: &Description) -> Vec<String> {
    let chosen = match warploom_targets::best_for(device, warploom_targets::all()) {
        Ok(chosen) => chosen,
        Err(cause) => return vec![cause.to_string()],
    };
    let own = warploom_targets::all().iter().find(|target| target.capability == device.capability);
    let why = match own.map(|own| device.check_loads(&own.architecture())) {
        Some(Ok(())) => "which is built for it".to_owned(),
        Some(Err(cause)) => format!("as {cause}"),
        None => format!("the best that it can load, as sm{} has none of its own", device.capability),
    };
    let mut lines = vec![format!("runs {} code, {why}", chosen.name)];
    if let Some(atom) = chosen.atoms.iter().find(|atom| atom.ptx_version > device.ptx_version) {
        let (a, b, needed) = (atom.a, atom.b, Tenths(atom.ptx_version));
        lines.push(format!(
            "dots such as {a} by {b} run slower code of an older target until the driver takes PTX {needed}"
        ));
    }
    if lacks_tensor_cores(device) {
        lines.push("it has no tensor cores, so dots are right but very slow".to_owned());
    }
    lines
}

/// The driver has no attribute that tells.
fn lacks_tensor_cores(device: &Description) -> bool {
    const MODELS: [&str; 11] =
        ["GTX", "MX450", "MX550", "T400", "T500", "T550", "T600", "T1000", "T1200", "T2000", "30HX"];
    device.capability == 75 && device.name.split_whitespace().any(|word| MODELS.contains(&word))
}
