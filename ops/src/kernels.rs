//! The kernels that the build script compiled.

use std::sync::LazyLock;
use warploom_runtime::Bundle;

macro_rules! stock_kernels {
    ($($file:literal as $bundle:ident { $($kernel:ident = $name:literal),+ $(,)? })+) => {
        $(static $bundle: LazyLock<Bundle> = LazyLock::new(|| {
            let bytes = include_bytes!(concat!(env!("OUT_DIR"), "/", $file, ".bundle"));
            Bundle::from_bytes(bytes.as_slice()).expect("the build script wrote a sound bundle")
        });)+

        /// Every embedded bundle, with the name of its source file less `.tile`.
        pub fn bundles() -> [(&'static str, &'static Bundle); [$($file),+].len()] {
            [$(($file, &$bundle)),+]
        }

        /// A kernel that an operator launches.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum StockKernel {
            $($($kernel,)+)+
        }

        impl StockKernel {
            pub const ALL: [Self; [$($($name,)+)+].len()] = [$($(Self::$kernel,)+)+];

            /// Its name in its bundle.
            pub fn name(self) -> &'static str {
                match self {
                    $($(Self::$kernel => $name,)+)+
                }
            }

            pub fn bundle(self) -> &'static Bundle {
                match self {
                    $($(Self::$kernel)|+ => &$bundle,)+
                }
            }
        }
    };
}

stock_kernels! {
    "linear" as LINEAR { Linear = "linear", LinearSwiglu = "linear_swiglu" }
    "attention" as ATTENTION { Attention = "attention", BlockSparseAttention = "block_sparse_attention" }
    "quantize" as QUANTIZE { Survey = "survey", Quantize = "quantize" }
    "int8_attention" as INT8_ATTENTION {
        Int8Attention = "int8_attention",
        Int8BlockSparseAttention = "int8_block_sparse_attention",
        Int8MaskedAttention = "int8_masked_attention",
        Int8KeyMaskedAttention = "int8_key_masked_attention",
        Int8TemporalAttention = "int8_temporal_attention",
        ReadKeyMask = "read_key_mask",
    }
}
