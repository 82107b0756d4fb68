//! Assembles a bundle's PTX ahead of time.

use super::{Error, at};
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use warploom_runtime::Bundle;

/// The same bundle, with what the `ptxas` on PATH makes of each module.
pub fn add_cubins(bundle: &Bundle) -> Result<Bundle, Error> {
    let specializations = bundle.manifest().kernels.iter().flat_map(|kernel| &kernel.specializations);
    let variants = specializations.flat_map(|specialization| &specialization.variants);
    let targets: BTreeMap<_, _> = variants.map(|variant| (&variant.module, &variant.target.name)).collect();
    let scratch = tempfile::tempdir().map_err(at("a temporary folder"))?;
    let assembled = targets.into_par_iter().map(|(module, target)| {
        let ptx = bundle.ptx(module)?.into_owned();
        let architecture = warploom_targets::by_name(target).map_err(crate::Error::from)?.ptx_name();
        let cubin = assemble(&ptx, &architecture, &scratch.path().join(module))?;
        Ok(((module.clone(), ptx), (module.clone(), cubin)))
    });
    let (modules, cubins) = assembled.collect::<Result<_, Error>>()?;
    Ok(Bundle::with_cubins(bundle.manifest().clone(), modules, cubins))
}

fn assemble(ptx: &str, architecture: &str, stem: &Path) -> Result<Vec<u8>, Error> {
    let (source, cubin) = (stem.with_added_extension("ptx"), stem.with_added_extension("cubin"));
    fs::write(&source, ptx).map_err(at(&source))?;
    let output = Command::new("ptxas").args(["-arch", architecture, "-o"]).args([&cubin, &source]).output();
    let output = output.map_err(|cause| {
        Error::Refused(format!(
            "cannot run ptxas: {cause}; put one on PATH, from the CUDA toolkit or the Python package nvidia-cuda-nvcc"
        ))
    })?;
    if !output.status.success() {
        let log = String::from_utf8_lossy(&output.stderr);
        return Err(Error::Refused(format!("ptxas cannot assemble for {architecture}:\n{}", log.trim_end())));
    }
    fs::read(&cubin).map_err(at(&cubin))
}
