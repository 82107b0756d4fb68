//! The kernels that the build script compiled.

use warploom_runtime::Bundle;

mod generated {
    warploom_runtime::include_kernels!();
}

/// Every stock kernel.
pub fn bundle() -> &'static Bundle {
    generated::bundle().expect("the build script wrote a sound bundle")
}

macro_rules! stock_kernels {
    ($($kernel:ident = $name:literal,)+) => {
        /// A kernel that an operator launches.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum StockKernel {
            $($kernel,)+
        }

        impl StockKernel {
            pub const ALL: [Self; [$($name),+].len()] = [$(Self::$kernel),+];

            /// Its name in the [`bundle`].
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kernel => $name,)+
                }
            }
        }
    };
}

stock_kernels! {
    Linear = "linear",
    LinearSwiglu = "linear_swiglu",
    SumParts = "sum_parts",
    CopyBytes = "copy_bytes",
    WidenScaled = "widen_scaled",
    ScaledProduct = "scaled_product",
    NativeScaledProduct = "native_scaled_product",
    WidenAwq = "widen_awq",
    AwqProduct = "awq_product",
    Int8Product = "int8_product",
    QuantizeSvdquant = "quantize_svdquant",
    PrepareSvdquant = "prepare_svdquant",
    SvdquantProduct = "svdquant_product",
    NativeSvdquantProduct = "native_svdquant_product",
    SsbModulation = "ssb_modulation",
    SsbLongestRow = "ssb_longest_row",
    SsbNormalize = "ssb_normalize",
    SsbQuantize = "ssb_quantize",
    SsbExpand = "ssb_expand",
    SsbContract = "ssb_contract",
    ModulateRows = "modulate_rows",
    Attention = "attention",
    BlockSparseAttention = "block_sparse_attention",
    Survey = "survey",
    Quantize = "quantize",
    Int8Attention = "int8_attention",
    Int8BlockSparseAttention = "int8_block_sparse_attention",
    Int8MaskedAttention = "int8_masked_attention",
    Int8KeyMaskedAttention = "int8_key_masked_attention",
    Int8TemporalAttention = "int8_temporal_attention",
    ReadKeyMask = "read_key_mask",
    SurveyPieces = "survey_pieces",
    BlockScaleRows = "block_scale_rows",
    BlockScaleColumns = "block_scale_columns",
    MeanScores = "mean_scores",
    Nvfp4Attention = "nvfp4_attention",
    DraftScaledAttention = "draft_scaled_attention",
    DraftCentre = "draft_centre",
    DraftPrepare = "draft_prepare",
    DraftValues = "draft_values",
    DraftPool = "draft_pool",
    DraftAttention = "draft_attention",
    WriteRuns = "write_runs",
    DraftLogits = "draft_logits",
    DraftMap = "draft_map",
    DraftAnchors = "draft_anchors",
    DraftCount = "draft_count",
    DraftCut = "draft_cut",
    DraftLists = "draft_lists",
    DraftOrder = "draft_order",
    PoolBlocks = "pool_blocks",
    CentreKeys = "centre_keys",
    QuantizeBlocks = "quantize_blocks",
    ScoreBlocks = "score_blocks",
    RankBlocks = "rank_blocks",
    ListBlocks = "list_blocks",
    RouteShortRows = "route_short_rows",
    KeyLogits = "key_logits",
    SolBlockTail = "sol_block_tail",
    AddCoarse = "add_coarse",
    SolRowTail = "sol_row_tail",
    KeptShare = "kept_share",
    EncodeFp8 = "encode_fp8",
    DitherFp8 = "dither_fp8",
    DecodeBytes = "decode_bytes",
    CopyToF32 = "copy_to_f32",
    SwapHalvesOfBytes = "swap_halves_of_bytes",
    EncodeNvfp4 = "encode_nvfp4",
    DecodeNvfp4 = "decode_nvfp4",
    EncodeMxfp8 = "encode_mxfp8",
    DecodeMxfp8 = "decode_mxfp8",
    TileBytes = "tile_bytes",
    UntileBytes = "untile_bytes",
    EncodeInt8Rows = "encode_int8_rows",
    EncodeShortInt8Rows = "encode_short_int8_rows",
    SetScale = "set_scale",
    RaiseInt8Scale = "raise_int8_scale",
    EncodeInt8 = "encode_int8",
    TransformInt8Rows = "transform_int8_rows",
    ModulateShort = "modulate_short",
    Modulate = "modulate",
    Rope = "rope",
}
