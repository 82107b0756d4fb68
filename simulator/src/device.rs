//! The simulator as a device of the runtime.

use crate::kernel::Kernel;
use crate::machine::{self, Gpu, Shape};
use crate::memory::GlobalMemory;
use crate::tensor_map;
use std::sync::{Arc, LockResult, RwLock};
use std::time::Duration;
use warploom_runtime::device::{
    BlockShape, Description, Device, DeviceError, Event, Function, Launch, Parameter, Stream, TensorMap,
    TensorMapRequest,
};
use warploom_targets::Target;

/// Small, so that persistent kernels loop on small problems.
const DEFAULT_SM_COUNT: u32 = 4;

/// Runs each launch to its end before returning, so a fault is the launch's own error.
pub struct Simulator {
    description: Description,
    threads_per_sm: u32,
    seed: u64,
    memory: RwLock<GlobalMemory>,
    kernels: RwLock<Vec<Arc<Kernel>>>,
}

impl Simulator {
    pub fn new(target: &Target) -> Simulator {
        let description = Description {
            name: format!("sim:{}", target.name),
            capability: target.capability,
            sm_count: DEFAULT_SM_COUNT,
            shared_bytes_per_block: target.shared_bytes_per_block,
            shared_bytes_per_sm: target.shared_bytes_per_sm,
            ptx_version: 90,
        };
        let (memory, kernels) = Default::default();
        Simulator { description, threads_per_sm: target.threads_per_sm, seed: 0, memory, kernels }
    }

    pub fn with_sm_count(mut self, sm_count: u32) -> Simulator {
        self.description.sm_count = sm_count;
        self
    }

    /// Chooses the order in which warps and copies run. The same seed gives the same order.
    pub fn with_seed(self, seed: u64) -> Simulator {
        Simulator { seed, ..self }
    }

    fn memory(&self) -> GlobalMemory {
        // Buffers are shared, so a long launch on this copy holds up no other thread's allocation.
        unpoisoned(self.memory.read()).clone()
    }

    fn kernel(&self, function: Function) -> Result<Arc<Kernel>, DeviceError> {
        let kernel = unpoisoned(self.kernels.read()).get(function.0).cloned();
        kernel.ok_or_else(|| DeviceError::failed("finding a function", "this device did not load it"))
    }
}

fn unpoisoned<T>(lock: LockResult<T>) -> T {
    lock.expect("nothing panics while it holds a lock")
}

impl Device for Simulator {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, bytes: usize) -> Result<u64, DeviceError> {
        unpoisoned(self.memory.write()).allocate(bytes as u64).map_err(|fault| DeviceError::failed("allocation", fault))
    }

    fn free(&self, address: u64) -> Result<(), DeviceError> {
        unpoisoned(self.memory.write()).free(address).map_err(|fault| DeviceError::failed("freeing", fault))
    }

    fn upload(&self, to: u64, bytes: &[u8], _: Stream) -> Result<(), DeviceError> {
        unpoisoned(self.memory.read()).write(to, bytes).map_err(|fault| DeviceError::failed("upload", fault))
    }

    fn download(&self, from: u64, bytes: &mut [u8], _: Stream) -> Result<(), DeviceError> {
        unpoisoned(self.memory.read()).read(from, bytes).map_err(|fault| DeviceError::failed("download", fault))
    }

    fn fill(&self, to: u64, value: u8, bytes: usize, _: Stream) -> Result<(), DeviceError> {
        unpoisoned(self.memory.read()).fill(to, value, bytes).map_err(|fault| DeviceError::failed("fill", fault))
    }

    fn load(&self, ptx: &str, entry: &str) -> Result<Function, DeviceError> {
        let kernel = Kernel::load(ptx, entry);
        let kernel =
            kernel.map_err(|error| DeviceError::Load { entry: entry.to_owned(), message: error.to_string() })?;
        let mut kernels = unpoisoned(self.kernels.write());
        kernels.push(Arc::new(kernel));
        Ok(Function(kernels.len() - 1))
    }

    fn encode_tensor_map(&self, request: &TensorMapRequest) -> Result<TensorMap, DeviceError> {
        let map = tensor_map::TensorMap {
            address: request.address,
            element_bytes: request.element_bytes.into(),
            swizzle_bytes: request.swizzle_bytes.into(),
            sizes: request.sizes.to_vec(),
            byte_strides: request.byte_strides.to_vec(),
            tile: request.tile.iter().map(|&extent| extent.into()).collect(),
        };
        map.encode().map(TensorMap).map_err(|fault| DeviceError::failed("encoding a tensor map", fault))
    }

    fn resident_blocks(&self, function: Function, block: BlockShape) -> Result<u32, DeviceError> {
        let Description { sm_count, shared_bytes_per_block, shared_bytes_per_sm, .. } = self.description;
        let (threads, registers) = (block.threads.max(1), self.kernel(function)?.entry_registers().unwrap_or(1).max(1));
        let reserved = shared_bytes_per_sm - shared_bytes_per_block;
        let by_shared = shared_bytes_per_sm / block.shared_bytes.saturating_add(reserved).max(1);
        let per_sm = by_shared.min(self.threads_per_sm / threads).min((65536 / threads / registers).max(1));
        let blocks = per_sm.saturating_mul(sm_count);
        Ok(blocks - blocks % block.cluster.max(1))
    }

    fn launch(&self, launch: &Launch, _: Stream) -> Result<(), DeviceError> {
        let Description { capability, shared_bytes_per_block, .. } = self.description;
        let shape = Shape {
            grid: [launch.blocks, 1, 1],
            block: [launch.block.threads, 1, 1],
            cluster: Some([launch.block.cluster, 1, 1]),
            dynamic_shared_bytes: launch.block.shared_bytes,
            starts_early: launch.starts_early,
        };
        let bytes = |parameter: &Parameter| match parameter {
            Parameter::Bits32(value) => value.to_le_bytes().to_vec(),
            Parameter::Bits64(value) => value.to_le_bytes().to_vec(),
            Parameter::TensorMap(map) => map.0.to_vec(),
        };
        let arguments: Vec<_> = launch.parameters.iter().map(bytes).collect();
        let (kernel, memory) = (self.kernel(launch.function)?, self.memory());
        let gpu = Gpu { capability, shared_bytes_per_block, seed: self.seed, strict: true };
        let outcome = machine::Launch::new(&kernel, &memory, gpu, shape, &arguments).and_then(|launch| launch.run());
        outcome.map(drop).map_err(|error| DeviceError::failed("launch", error))
    }

    fn synchronize(&self, _: Stream) -> Result<(), DeviceError> {
        Ok(())
    }

    fn has_clock(&self) -> bool {
        false
    }

    fn record_event(&self, _: Stream) -> Result<Event, DeviceError> {
        Err(no_clock())
    }

    fn elapsed(&self, _: Event, _: Event) -> Result<Duration, DeviceError> {
        Err(no_clock())
    }
}

fn no_clock() -> DeviceError {
    DeviceError::failed("timing", "the simulator does not model time")
}
