//! Kernels from an independent compiler, with answers computed from their mathematical definition.

use std::path::PathBuf;
use warploom_simulator::run_case;

fn case(name: &str) -> PathBuf {
    let vectors = std::env::var_os("WARPLOOM_VECTORS").expect("WARPLOOM_VECTORS names the folder of test vectors");
    PathBuf::from(vectors).join("ptx").join(name).with_extension("json")
}

macro_rules! cases {
    ($($name:ident)*) => {$(
        #[test]
        #[ignore = "needs WARPLOOM_VECTORS"]
        fn $name() {
            for seed in 0..4 {
                run_case(&case(stringify!($name)), seed).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            }
        }
    )*};
}

cases! {
    sm80_f16_b_nk sm80_f16_b_kn sm80_s8 sm89_e4m3
    sm90_bf16_b_nk sm90_bf16_b_kn sm90_s8 sm90_attention
    sm100_bf16_b_nk sm100_bf16_b_kn sm100_bf16_m64_a_km sm100_bf16_specialized
    sm100_e4m3 sm100_s8 sm100_mxfp8 sm100_nvfp4 sm100_attention
    sm120_mxfp8 sm120_nvfp4
}
