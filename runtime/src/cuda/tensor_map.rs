//! Encodes tensor maps.

use super::driver::{Current, call};
use crate::{
    bundle::MAX_TENSOR_MAP_RANK,
    device::{Description, DeviceError, TensorMap, TensorMapRequest},
};
use cudarc::driver::sys::{
    CUtensorMapDataType::*, CUtensorMapFloatOOBfill::*, CUtensorMapInterleave::*, CUtensorMapL2promotion::*,
    CUtensorMapSwizzle::*,
};
use std::{ffi::c_void, ptr};

pub(super) fn encode(_: &Current, request: &TensorMapRequest) -> Result<TensorMap, DeviceError> {
    let invalid = || DeviceError::failed("encoding a tensor map", format_args!("invalid {request:?}"));
    let rank = request.sizes.len();
    if rank > MAX_TENSOR_MAP_RANK || request.tile.len() != rank || request.byte_strides.len() + 1 != rank {
        return Err(invalid());
    }
    let data_type = match request.element_bytes {
        1 => CU_TENSOR_MAP_DATA_TYPE_UINT8,
        2 => CU_TENSOR_MAP_DATA_TYPE_UINT16,
        4 => CU_TENSOR_MAP_DATA_TYPE_UINT32,
        8 => CU_TENSOR_MAP_DATA_TYPE_UINT64,
        _ => return Err(invalid()),
    };
    let swizzle = match request.swizzle_bytes {
        0 => CU_TENSOR_MAP_SWIZZLE_NONE,
        32 => CU_TENSOR_MAP_SWIZZLE_32B,
        64 => CU_TENSOR_MAP_SWIZZLE_64B,
        128 => CU_TENSOR_MAP_SWIZZLE_128B,
        _ => return Err(invalid()),
    };
    let promotion = match request.l2_promotion_bytes {
        0 => CU_TENSOR_MAP_L2_PROMOTION_NONE,
        64 => CU_TENSOR_MAP_L2_PROMOTION_L2_64B,
        128 => CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        256 => CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        _ => return Err(invalid()),
    };
    // The driver wants a real array of strides even for rank 1, which has none.
    let mut byte_strides = [0; MAX_TENSOR_MAP_RANK];
    byte_strides[..rank - 1].copy_from_slice(request.byte_strides);
    let mut map = TensorMap([0; 128]);
    // SAFETY: a context is current, `map` has the size and alignment of a `CUtensorMap`, and every array is long enough.
    let encoded = unsafe {
        call!(cuTensorMapEncodeTiled(
            ptr::from_mut(&mut map).cast(),
            data_type,
            rank as u32,
            request.address as *mut c_void,
            request.sizes.as_ptr(),
            byte_strides.as_ptr(),
            request.tile.as_ptr(),
            [1; MAX_TENSOR_MAP_RANK].as_ptr(),
            CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            promotion,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        ))
    };
    encoded.map_err(|error| DeviceError::failed("encoding a tensor map", format_args!("{error}, for {request:?}")))?;
    Ok(map)
}

/// Drivers up to CUDA 13.3 are reported to encode maps of small tensors that fault on Blackwell. NVIDIA's remedy is to
/// clear one bit.
pub(super) fn mend(mut map: TensorMap, request: &TensorMapRequest, device: &Description) -> TensorMap {
    const SMALL_BYTES: u64 = 128 << 10;
    const BIT: usize = 85;
    if device.capability >= 100 && device.ptx_version <= 93 {
        let row_bytes = request.sizes[0] * u64::from(request.element_bytes);
        let reaches = request.sizes[1..]
            .iter()
            .zip(request.byte_strides)
            .map(|(size, &stride)| (size - 1).saturating_mul(stride));
        if reaches.fold(row_bytes, u64::saturating_add) < SMALL_BYTES {
            map.0[BIT / 8] &= !(1 << (BIT % 8));
        }
    }
    map
}
