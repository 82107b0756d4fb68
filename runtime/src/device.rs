//! What the runtime needs from a GPU, or from something that stands in for one.

use crate::manifest::Architecture;
use std::{ffi::c_void, fmt, ptr, time::Duration};

/// The first compute capability whose matrix instructions the compiler can use.
const OLDEST_CAPABILITY: u32 = 75;

/// A place to run PTX. The methods mirror the CUDA driver's, and work on a stream runs in the order it was queued.
///
/// Addresses are plain numbers: the caller keeps memory alive until the work that uses it has finished.
pub trait Device: Send + Sync {
    fn description(&self) -> &Description;

    /// The `CUcontext` that it works in, if it is a GPU.
    fn cuda_context(&self) -> Option<usize> {
        None
    }

    /// Gives the address of uninitialised memory, aligned to 256. `bytes` is not 0.
    fn allocate(&self, bytes: usize) -> Result<u64, DeviceError>;

    /// Releases what [`Device::allocate`] gave, once queued work has finished.
    fn free(&self, address: u64) -> Result<(), DeviceError>;

    /// Copies from the host. `bytes` has been read when this returns.
    fn upload(&self, to: u64, bytes: &[u8], stream: Stream) -> Result<(), DeviceError>;

    /// Copies to the host, and waits for the copy.
    fn download(&self, from: u64, bytes: &mut [u8], stream: Stream) -> Result<(), DeviceError>;

    /// Sets `bytes` bytes to `value`.
    fn fill(&self, to: u64, value: u8, bytes: usize, stream: Stream) -> Result<(), DeviceError>;

    /// Loads a module and finds an entry in it. The function lasts as long as the device, and may be launched with any
    /// amount of dynamic shared memory that a block can have.
    fn load(&self, ptx: &str, entry: &str) -> Result<Function, DeviceError>;

    /// As [`Device::load`], from what ptxas made of the module. `None` if the device cannot take it, as when the driver
    /// is older than that ptxas.
    fn load_cubin(&self, _cubin: &[u8], _entry: &str) -> Option<Function> {
        None
    }

    fn encode_tensor_map(&self, request: &TensorMapRequest) -> Result<TensorMap, DeviceError>;

    /// How many blocks the whole device holds at once: a multiple of the cluster, and 0 if none fits.
    fn resident_blocks(&self, function: Function, block: BlockShape) -> Result<u32, DeviceError>;

    /// Queues a kernel, and does not wait for it.
    fn launch(&self, launch: &Launch, stream: Stream) -> Result<(), DeviceError>;

    /// Waits for the stream, and reports a fault in any of its kernels.
    fn synchronize(&self, stream: Stream) -> Result<(), DeviceError>;

    /// Whether it has events.
    fn has_clock(&self) -> bool {
        true
    }

    /// Queues a new event, which notes the time at which the stream reaches it.
    fn record_event(&self, stream: Stream) -> Result<Event, DeviceError>;

    /// Waits for `end`, gives the time between the two events, and releases both.
    fn elapsed(&self, start: Event, end: Event) -> Result<Duration, DeviceError>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub name: String,
    /// The compute capability, times ten.
    pub capability: u32,
    pub sm_count: u32,
    pub shared_bytes_per_block: u32,
    pub shared_bytes_per_sm: u32,
    /// The newest PTX ISA version that the driver takes, times ten.
    pub ptx_version: u32,
}

impl Description {
    /// Whether the GPU runs code for this capability. `exclusive` code runs on no later one.
    pub fn runs(&self, capability: u32, exclusive: bool) -> bool {
        if exclusive { self.capability == capability } else { self.capability >= capability }
    }

    /// The error says why the GPU or its driver cannot load code for `architecture`.
    pub fn check_loads(&self, architecture: &Architecture) -> Result<(), String> {
        let Architecture { ref name, capability, exclusive, ptx_version } = *architecture;
        if self.capability < OLDEST_CAPABILITY {
            let (own, oldest) = (Tenths(self.capability), Tenths(OLDEST_CAPABILITY));
            Err(format!("its compute capability is {own}, and Warploom needs {oldest} (T4, RTX 20, GTX 16) or later"))
        } else if !self.runs(capability, exclusive) {
            Err(format!("{name} code needs sm{capability}{}", if exclusive { "" } else { " or later" }))
        } else if self.ptx_version < ptx_version {
            let (needed, taken) = (Tenths(ptx_version), Tenths(self.ptx_version));
            Err(format!("{name} code needs a driver that takes PTX {needed}, and this one stops at {taken}; update it"))
        } else {
            Ok(())
        }
    }

    /// Of the capabilities whose code it loads, the one with the highest of these suits it best.
    pub fn preference(&self, capability: u32) -> u32 {
        // Jetson Orin is numbered after sm86, but has the shared memory and the matrix units of sm80.
        if (self.capability, capability) == (87, 80) { self.capability } else { capability }
    }
}

/// Shows a version or a capability that is kept times ten.
pub struct Tenths(pub u32);

impl fmt::Display for Tenths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0 / 10, self.0 % 10)
    }
}

/// A `CUstream` of the device's context, as an integer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stream(pub usize);

impl Stream {
    /// The legacy default stream.
    pub const DEFAULT: Self = Self(0);
}

/// A loaded entry. The number means something to the device that gave it alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function(pub usize);

/// A point in a stream. The number means something to the device that gave it alone.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Event(pub usize);

/// What each block of a launch takes up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockShape {
    /// Along x.
    pub threads: u32,
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    /// Blocks per cluster, as the PTX declares it; 1 if it declares none.
    pub cluster: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub function: Function,
    /// Along x. At least 1, and a multiple of the cluster.
    pub blocks: u32,
    pub block: BlockShape,
    pub parameters: Vec<Parameter>,
    /// As [`Grid::starts_early`](crate::manifest::Grid::starts_early).
    pub starts_early: bool,
}

/// The value of one `.param` of an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parameter {
    Bits32(u32),
    Bits64(u64),
    TensorMap(TensorMap),
}

impl Parameter {
    /// Where its value is, as `cuLaunchKernel` takes it.
    pub fn as_ptr(&self) -> *const c_void {
        match self {
            Self::Bits32(bits) => ptr::from_ref(bits).cast(),
            Self::Bits64(bits) => ptr::from_ref(bits).cast(),
            Self::TensorMap(map) => ptr::from_ref::<TensorMap>(map).cast(),
        }
    }
}

/// An encoded tensor map. Only the device that made it knows its layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(128))]
pub struct TensorMap(pub [u8; 128]);

/// The arguments of `cuTensorMapEncodeTiled`, with no interleave, element strides of 1 and zero fill.
/// Axes are listed innermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMapRequest<'a> {
    /// 1, 2, 4 or 8: the data type is the unsigned integer of this width.
    pub element_bytes: u32,
    pub address: u64,
    /// In elements, for 1 to 5 axes.
    pub sizes: &'a [u64],
    /// For every axis but the innermost.
    pub byte_strides: &'a [u64],
    /// The box, in elements.
    pub tile: &'a [u32],
    /// 0, 32, 64 or 128.
    pub swizzle_bytes: u32,
    /// 0, 64, 128 or 256.
    pub l2_promotion_bytes: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeviceError {
    /// There is no driver, it is too old, or there is no such GPU.
    #[error("{0}")]
    Unavailable(String),
    /// The message has the assembler's log.
    #[error("cannot load `{entry}`: {message}")]
    Load { entry: String, message: String },
    /// A call was refused, or a kernel faulted.
    #[error("{operation} failed: {message}")]
    Failed { operation: &'static str, message: String },
}

impl DeviceError {
    pub fn failed(operation: &'static str, message: impl fmt::Display) -> Self {
        Self::Failed { operation, message: message.to_string() }
    }
}
