//! What each architecture offers, read from one RON file apiece.
//!
//! ```
//! let hopper = warploom_targets::by_name("sm90")?;
//! assert_eq!(hopper.shared_bytes_per_block, 227 * 1024);
//! # Ok::<(), warploom_targets::UnknownTarget>(())
//! ```

use serde::Deserialize;
use std::sync::LazyLock;
use warploom_runtime::{device::Description, manifest::Architecture};
use warploom_types::Element;

/// One architecture. Passes ask it for capabilities and never compare SM numbers.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    pub name: String,
    /// The compute capability, times ten.
    pub capability: u32,
    /// Whether its PTX uses instructions that later GPUs lack, and so loads on this one alone.
    pub exclusive: bool,
    /// The lowest PTX ISA version that has all that the compiler emits for it, some atoms aside, times ten.
    pub ptx_version: u32,
    pub shared_bytes_per_block: u32,
    pub shared_bytes_per_sm: u32,
    pub threads_per_sm: u32,
    /// Columns of tensor memory.
    pub tensor_memory_columns: u32,
    pub copy_engine: CopyEngine,
    pub matrix_unit: MatrixUnit,
    /// Whether `mma.sync` takes 16 bytes of k where others take 32, and for integers 8 rows where others take 16.
    #[serde(default)]
    pub narrow_fragments: bool,
    pub atoms: Vec<Atom>,
    pub features: Vec<Feature>,
    /// What one SM can draw from L2 while all others do, for ranking schedules.
    pub l2_bytes_per_cycle: u32,
}

/// How tiles reach shared memory ahead of their use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum CopyEngine {
    /// Plain loads and stores, by the computing warps.
    Registers,
    /// `cp.async`, issued by the computing warps.
    PerThread,
    /// TMA and mbarriers, issued by a role of its own.
    Tensor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum MatrixUnit {
    /// `mma.sync`
    Warp,
    /// `wgmma`
    Warpgroup,
    /// `tcgen05`
    TensorMemory,
}

/// A product that the matrix unit runs natively, over 32 bytes of k at a time.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Atom {
    pub a: Element,
    pub b: Element,
    /// The block scales that it takes, if any.
    #[serde(default)]
    pub scales: Option<Scales>,
    /// Multiply-adds of one SM in a cycle.
    pub products_per_cycle: u32,
    /// The PTX version that it needs, if that is above the target's.
    #[serde(default)]
    pub ptx_version: u32,
}

/// One scale of this type for every `block` values along k.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scales {
    pub element: Element,
    pub block: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Feature {
    /// `cvt` of two floats at once to f16 or bf16.
    PairedConversion,
    /// ptxas makes one instruction of rounding two floats to integers and packing them as bytes.
    ByteConversion,
    /// `cvt` to and from e4m3 and e5m2.
    Fp8Conversion,
    /// `cvt` to and from e2m1, and to e8m0.
    Fp4Conversion,
    /// The matrix unit sums fp8 products as precisely as any others.
    WholeFp8Sums,
    /// TMA to `shared::cta`. Where there is no multicast, the form for clusters may call a routine of the driver.
    LocalTensorLoads,
    /// `stmatrix`
    StoreMatrix,
    /// Clusters with multicast copies.
    Multicast,
    /// `griddepcontrol`: a kernel can start while the one before it in the stream ends.
    EarlyStart,
}

impl Target {
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn atom(&self, a: Element, b: Element) -> Option<&Atom> {
        self.scaled_atom([a, b], None)
    }

    pub fn scaled_atom(&self, operands: [Element; 2], scales: Option<Scales>) -> Option<&Atom> {
        self.atoms.iter().find(|atom| ([atom.a, atom.b], atom.scales) == (operands, scales))
    }

    /// What its code asks of a GPU and its driver, atoms that need a later driver aside.
    pub fn architecture(&self) -> Architecture {
        let Self { capability, exclusive, ptx_version, .. } = *self;
        Architecture { name: self.name.clone(), capability, exclusive, ptx_version }
    }

    /// The name that LLVM and ptxas know, such as `sm_90a`.
    pub fn ptx_name(&self) -> String {
        format!("sm_{}{}", self.capability, if self.exclusive { "a" } else { "" })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("unknown target `{0}`; the targets are {known}", known = names().join(", "))]
pub struct UnknownTarget(String);

/// Every target, oldest first.
pub fn all() -> &'static [Target] {
    static TARGETS: LazyLock<Vec<Target>> = LazyLock::new(|| {
        [
            include_str!("../sm75.ron"),
            include_str!("../sm80.ron"),
            include_str!("../sm86.ron"),
            include_str!("../sm89.ron"),
            include_str!("../sm90.ron"),
            include_str!("../sm100.ron"),
            include_str!("../sm103.ron"),
            include_str!("../sm120.ron"),
            include_str!("../sm121.ron"),
        ]
        .map(|text| ron::from_str(text).expect("the target files are valid"))
        .into()
    });
    &TARGETS
}

pub fn by_name(name: &str) -> Result<&'static Target, UnknownTarget> {
    all().iter().find(|target| target.name == name).ok_or_else(|| UnknownTarget(name.to_owned()))
}

#[derive(Debug, thiserror::Error)]
#[error("no code runs on {device}: {}", reasons.join("; "))]
pub struct NoTarget {
    device: String,
    reasons: Vec<String>,
}

/// The target that suits the device best, of those whose code it and its driver can load: as a rule the newest.
pub fn best_for<'t>(device: &Description, among: impl IntoIterator<Item = &'t Target>) -> Result<&'t Target, NoTarget> {
    let (mut loaded, mut reasons) = (Vec::new(), Vec::new());
    for target in among {
        match device.check_loads(&target.architecture()) {
            Ok(()) => loaded.push(target),
            Err(reason) => reasons.push(reason),
        }
    }
    reasons.dedup();
    let best = loaded.into_iter().max_by_key(|target| device.preference(target.capability));
    best.ok_or_else(|| NoTarget { device: format!("{} (sm{})", device.name, device.capability), reasons })
}

fn names() -> Vec<&'static str> {
    all().iter().map(|target| target.name.as_str()).collect()
}
