//! Checks a launch as the driver does, and runs its clusters.

use super::scheduler::run_cluster;
use super::shared::SHARED_START;
use crate::error::{Error, Fault, ensure};
use crate::kernel::{Kernel, volume};
use crate::memory::GlobalMemory;
use rayon::prelude::*;

/// What a launch needs to know of the simulated GPU.
#[derive(Clone, Copy)]
pub struct Gpu {
    pub capability: u32,
    pub shared_bytes_per_block: u32,
    pub seed: u64,
    /// Whether to demand the fences that the ISA asks for, but that working code of other compilers leaves out.
    pub strict: bool,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// What the caller expects, if anything. The kernel's directives decide.
    pub cluster: Option<[u32; 3]>,
    pub dynamic_shared_bytes: u32,
    /// Whether it may start before the launch before it has ended.
    pub starts_early: bool,
}

pub struct Launch<'a> {
    pub kernel: &'a Kernel,
    pub memory: &'a GlobalMemory,
    pub gpu: Gpu,
    pub shape: Shape,
    pub params: Vec<u8>,
}

impl<'a> Launch<'a> {
    /// Takes the bytes of each parameter.
    pub fn new(
        kernel: &'a Kernel,
        memory: &'a GlobalMemory,
        gpu: Gpu,
        shape: Shape,
        arguments: &[impl AsRef<[u8]>],
    ) -> Result<Launch<'a>, Error> {
        let refuse = |reason| Error::Refused(format!("cannot launch `{}`: {reason}", kernel.name));
        let launch = Launch { kernel, memory, gpu, shape, params: pack(kernel, arguments).map_err(refuse)? };
        launch.check_shape().and_then(|()| launch.check_resources()).map_err(refuse)?;
        Ok(launch)
    }

    /// Returns how many instructions its warps ran. Of several faults, that of the first cluster is reported.
    pub fn run(&self) -> Result<u64, Error> {
        let clusters = 0..volume(self.clusters());
        if self.kernel.instructions.iter().any(|instruction| instruction.traits.atomic) {
            return clusters.map(|cluster| run_cluster(self, cluster)).sum();
        }
        let executed = std::sync::atomic::AtomicU64::new(0);
        let count = |instructions| executed.fetch_add(instructions, std::sync::atomic::Ordering::Relaxed);
        let fault = clusters.into_par_iter().find_map_first(|cluster| run_cluster(self, cluster).map(count).err());
        fault.map_or(Ok(executed.into_inner()), Err)
    }

    /// The blocks of a cluster, along each axis.
    pub fn cluster(&self) -> [u32; 3] {
        self.kernel.bounds.required_cluster.unwrap_or([1; 3])
    }

    /// The clusters of the grid, along each axis.
    pub fn clusters(&self) -> [u32; 3] {
        std::array::from_fn(|axis| self.shape.grid[axis] / self.cluster()[axis])
    }

    fn check_shape(&self) -> Result<(), Fault> {
        let (Shape { grid, block, .. }, cluster, bounds) = (self.shape, self.cluster(), &self.kernel.bounds);
        let within = |extents: [u32; 3], most: [u32; 3]| (0..3).all(|axis| (1..=most[axis]).contains(&extents[axis]));
        ensure!(within(grid, [i32::MAX as u32, 65535, 65535]), "the grid {grid:?} is empty or too large");
        ensure!(within(block, [1024, 1024, 64]) && volume(block) <= 1024, "a block cannot have {block:?} threads");
        if let Some(most) = bounds.most_threads {
            ensure!(volume(block) <= volume(most), "a block of {block:?} threads exceeds .maxntid {most:?}");
        }
        if let Some(required) = bounds.required_threads {
            ensure!(block == required, "a block of {block:?} threads differs from .reqntid {required:?}");
        }
        if let Some(expected) = self.shape.cluster {
            ensure!(expected == cluster, "a cluster of {expected:?} needs a .reqnctapercluster of that size");
        }
        ensure!(bounds.required_cluster.is_some() || !bounds.explicit_cluster, ".explicitcluster needs a cluster size");
        let most = if self.gpu.capability >= 90 { 8 } else { 1 };
        ensure!((1..=most).contains(&volume(cluster)), "a cluster of {cluster:?} is not of 1 to {most} blocks");
        ensure!(
            (0..3).all(|axis| grid[axis] % cluster[axis] == 0),
            "clusters of {cluster:?} do not divide the grid {grid:?}"
        );
        Ok(())
    }

    fn check_resources(&self) -> Result<(), Fault> {
        let (architecture, Gpu { capability, shared_bytes_per_block, .. }) = (self.kernel.architecture, self.gpu);
        ensure!(architecture.loads_on(capability), "PTX for {architecture} does not load on sm{capability}");
        let shared =
            u64::from(self.kernel.dynamic_shared_start - SHARED_START) + u64::from(self.shape.dynamic_shared_bytes);
        ensure!(
            shared <= shared_bytes_per_block.into(),
            "it needs {shared} bytes of shared memory, and a block has {shared_bytes_per_block}"
        );
        // An entry that does not trade registers may use fewer than it allows itself.
        let trades = self.kernel.instructions.iter().any(|instruction| instruction.traits.trades_registers);
        let registers = volume(self.shape.block) * u64::from(self.kernel.entry_registers().unwrap_or(0));
        ensure!(!trades || registers <= 65536, "it needs {registers} registers, and a block has 65536");
        Ok(())
    }
}

fn pack(kernel: &Kernel, arguments: &[impl AsRef<[u8]>]) -> Result<Vec<u8>, Fault> {
    let expected = kernel.params.len();
    ensure!(arguments.len() == expected, "it takes {expected} parameters, not {}", arguments.len());
    let bytes = kernel.params.last().map_or(0, |last| last.end);
    ensure!(bytes <= 32764, "its parameters take {bytes} bytes, and a kernel may have 32764");
    let mut params = vec![0; bytes];
    for (index, (range, argument)) in kernel.params.iter().zip(arguments).enumerate() {
        let argument = argument.as_ref();
        ensure!(argument.len() == range.len(), "parameter {index} has {} bytes, not {}", range.len(), argument.len());
        params[range.clone()].copy_from_slice(argument);
    }
    Ok(params)
}
