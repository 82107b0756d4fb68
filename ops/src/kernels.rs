//! The kernels that the build script compiled.

use std::sync::LazyLock;
use warploom_runtime::Bundle;

macro_rules! embedded {
    ($name:literal) => {
        LazyLock::new(|| {
            let bytes = include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".bundle"));
            Bundle::from_bytes(bytes.as_slice()).expect("the build script wrote a sound bundle")
        })
    };
}

static LINEAR: LazyLock<Bundle> = embedded!("linear");
static ATTENTION: LazyLock<Bundle> = embedded!("attention");

/// Every embedded bundle, with the name of its source file less `.tile`.
pub fn bundles() -> [(&'static str, &'static Bundle); 2] {
    [("linear", &LINEAR), ("attention", &ATTENTION)]
}

/// A kernel that an operator launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StockKernel {
    Linear,
    LinearSwiglu,
    Attention,
    BlockSparseAttention,
}

impl StockKernel {
    pub const ALL: [Self; 4] = [Self::Linear, Self::LinearSwiglu, Self::Attention, Self::BlockSparseAttention];

    /// Its name in its bundle.
    pub fn name(self) -> &'static str {
        match self {
            Self::Linear => "linear",
            Self::LinearSwiglu => "linear_swiglu",
            Self::Attention => "attention",
            Self::BlockSparseAttention => "block_sparse_attention",
        }
    }

    pub fn bundle(self) -> &'static Bundle {
        match self {
            Self::Linear | Self::LinearSwiglu => &LINEAR,
            Self::Attention | Self::BlockSparseAttention => &ATTENTION,
        }
    }
}
