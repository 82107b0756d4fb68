//! The description of a bundle: its kernels, what each variant needs, and how it is launched.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use warploom_types::{ParamId, Signature, SizeExpr};

pub const FORMAT_VERSION: u32 = 1;
/// What a launch in clusters takes beyond its variant's `cycles`: about 4 µs on an H100.
pub const CLUSTER_START_CYCLES: i64 = 7000;
/// The same for persistent blocks, whose `cycles` leave out the set-up that only their first instance waits for.
const PERSISTENT_START_CYCLES: i64 = 2000;

/// What a launch takes once, however many instances it has.
pub fn start_cycles(in_clusters: bool, persistent: bool) -> i64 {
    i64::from(in_clusters) * CLUSTER_START_CYCLES + i64::from(persistent) * PERSISTENT_START_CYCLES
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub kernels: Vec<Kernel>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub doc: String,
    /// Where several accept a call, their variants compete.
    pub specializations: Vec<Specialization>,
}

/// One choice of a kernel's generic types, static parameters and buckets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Specialization {
    /// The choices as the source spells them, such as `T` = `bf16`.
    pub choices: BTreeMap<String, String>,
    pub signature: Signature,
    pub variants: Vec<Variant>,
}

/// One compiled form of a specialisation: a target, tile sizes and a schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    pub target: Architecture,
    /// The values of the kernel's `tune` constants.
    pub tiles: BTreeMap<String, i64>,
    /// The schedule, in the compiler's RON. The runtime only shows and compares it.
    pub schedule: String,
    /// The name of the PTX module in the bundle.
    pub module: String,
    pub entry: String,
    /// Tensors that must be aligned, as [`Argument::Aligned`] defines it.
    pub aligned: Vec<ParamId>,
    pub threads: u32,
    pub shared_bytes: u32,
    /// Whether its tiles take more registers than a thread has, by the compiler's count.
    #[serde(default)]
    pub spills: bool,
    pub grid: Grid,
    /// The entry's parameters, in order.
    pub arguments: Vec<Argument>,
    /// The estimated cycles of one SM that an instance takes up. Selection multiplies it by the instances that the
    /// busiest SM runs, or by `grid.blocks_per_sm` if that is more, and adds a fixed cost for clusters.
    pub cycles: SizeExpr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Architecture {
    /// Such as `sm90`.
    pub name: String,
    /// The compute capability, times ten.
    pub capability: u32,
    /// Whether the PTX loads on this capability alone, and not on later ones.
    pub exclusive: bool,
    /// The PTX ISA version, times ten.
    pub ptx_version: u32,
}

/// Blocks are launched along x alone, and find their instances themselves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    /// The product is the number of instances, and a multiple of `cluster`. An extent under 1 means no launch.
    pub extents: Vec<SizeExpr>,
    /// Blocks per cluster. The PTX declares it too.
    pub cluster: u32,
    /// How many blocks an SM is meant to hold at once.
    pub blocks_per_sm: u32,
    /// Whether each block loops over instances, so that only as many are launched as are resident at once.
    /// Otherwise there is one for each instance.
    pub persistent: bool,
    /// Whether the PTX itself waits for the kernel before it in the stream, and so may start while that one ends.
    #[serde(default)]
    pub starts_early: bool,
}

/// A parameter of the PTX entry. All that concerns a tensor that was not given is zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Argument {
    /// 64 bits.
    Address(ParamId),
    /// In elements, 64 bits. It is 0 for an axis of size 1.
    Stride { tensor: ParamId, axis: u32 },
    /// 32 bits.
    Size(SizeExpr),
    /// 64 bits for an i64, else 32.
    Scalar(ParamId),
    /// 32 bits, 0 or 1.
    Present(ParamId),
    /// 32 bits, 0 or 1. A tensor is aligned when it is not empty, its last stride is 1, and its address, its last size in
    /// bytes and the byte strides of its other axes longer than 1 are multiples of 16, the strides in `0..2⁴⁰`.
    Aligned(ParamId),
    /// A 128-byte tensor map over the whole tensor, aligned to 64; zeros unless the tensor is aligned.
    /// `tile` is the box, one extent for each axis in the tensor's order. `swizzle_bytes` is 0, 32, 64 or 128.
    TensorMap { tensor: ParamId, tile: Vec<u32>, swizzle_bytes: u32 },
}
