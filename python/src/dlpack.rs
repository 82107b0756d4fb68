//! The DLPack 1 structures, and the two ways to get them from a Python object.
#![allow(unsafe_code)]

use crate::{error, site::Place};
use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    ffi::PyObject,
    intern,
    prelude::*,
    types::{PyCapsule, PyDict, PyType},
};
use std::{
    ffi::{c_int, c_void},
    mem::MaybeUninit,
    slice,
};
use warploom_runtime::{Element, TensorView};

const MAJOR_VERSION: u32 = 1;
const READ_ONLY: u64 = 1;
/// DLPack's number for the stream that CUDA calls 0.
const LEGACY_DEFAULT_STREAM: usize = 1;

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// Null for a row-major tensor.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct VersionedTensor {
    version: [u32; 2],
    owner: [*mut c_void; 2],
    flags: u64,
    tensor: Tensor,
}

/// The start of `DLPackExchangeAPI`.
#[repr(C)]
struct ExchangeTable {
    version: [u32; 2],
    previous: *mut c_void,
    owning_functions: [*mut c_void; 3],
    describe: Option<Describe>,
}

type Describe = unsafe extern "C" fn(*mut PyObject, *mut Tensor) -> c_int;

/// Describes the tensors of one class with a single C call.
pub struct Exchange(Describe);

impl Exchange {
    pub fn of(class: &Bound<PyType>) -> Option<Self> {
        let capsule = class.getattr("__dlpack_c_exchange_api__").ok()?.cast_into::<PyCapsule>().ok()?;
        let table = capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok()?.cast::<ExchangeTable>().as_ptr();
        // SAFETY: a capsule of this name holds a table that starts with its version and lasts as long as the process.
        unsafe { if (*table).version[0] == MAJOR_VERSION { (*table).describe.map(Self) } else { None } }
    }

    /// `object` is of the class that gave this.
    pub fn read(&self, name: &str, object: &Bound<PyAny>) -> PyResult<(Place, TensorView<'static>)> {
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the function fills in `tensor` unless it fails, and no Python runs before that is read.
        unsafe {
            match self.0(object.as_ptr(), tensor.as_mut_ptr()) {
                0 => tensor.assume_init().read(name),
                _ => Err(PyErr::fetch(object.py())),
            }
        }
    }
}

/// A tensor that `__dlpack__` gave.
pub struct Exported<'py> {
    /// Keeps the memory alive. We never take it over, so it releases the tensor when it is dropped.
    pub capsule: Bound<'py, PyCapsule>,
    pub place: Place,
    pub view: TensorView<'static>,
    pub is_read_only: bool,
}

/// On a GPU, the tensor is ready for the default stream.
pub fn export<'py>(name: &str, object: &Bound<'py, PyAny>) -> PyResult<Exported<'py>> {
    let py = object.py();
    let (device_type, device_id) = object.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
    let keywords = PyDict::new(py);
    if let Place::Gpu(_) = place(name, device_type, device_id)? {
        keywords.set_item("stream", LEGACY_DEFAULT_STREAM)?;
    }
    let ask = || object.call_method(intern!(py, "__dlpack__"), (), Some(&keywords));
    keywords.set_item("max_version", (MAJOR_VERSION, 1))?;
    let capsule = match ask() {
        // The protocol's way for a producer to say that it is older than version 1.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => keywords.del_item("max_version").and_then(|()| ask()),
        answer => answer,
    };
    let capsule = capsule?.cast_into::<PyCapsule>()?;
    // SAFETY: the name of a capsule says what it holds, and the older kind starts with its tensor.
    unsafe {
        let (tensor, flags) = match capsule.pointer_checked(Some(c"dltensor_versioned")) {
            Ok(pointer) if pointer.cast::<u32>().read() == MAJOR_VERSION => {
                let versioned = pointer.cast::<VersionedTensor>().as_ref();
                (&versioned.tensor, versioned.flags)
            }
            _ => (capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref(), 0),
        };
        let (place, view) = tensor.read(name)?;
        Ok(Exported { capsule, place, view, is_read_only: flags & READ_ONLY != 0 })
    }
}

impl Tensor {
    /// # Safety
    /// The shape and the strides are alive.
    unsafe fn read(&self, name: &str) -> PyResult<(Place, TensorView<'static>)> {
        let (place, element) = (place(name, self.device_type, self.device_id)?, self.element(name)?);
        let (address, rank) = (self.data as u64 + self.byte_offset, self.rank as usize);
        // SAFETY: the caller's promise. Sizes are not negative, and CUDA has only 64-bit hosts.
        let view = unsafe {
            let shape = if rank == 0 { &[] } else { slice::from_raw_parts(self.shape.cast::<usize>(), rank) };
            match self.strides.is_null() {
                true => TensorView::contiguous(address, element, shape),
                false => TensorView::from_raw(address, element, shape, slice::from_raw_parts(self.strides, rank)),
            }
        };
        Ok((place, view.map_err(error::from_runtime)?))
    }

    fn element(&self, name: &str) -> PyResult<Element> {
        Ok(match (self.code, self.bits, self.lanes) {
            (0, 8, 1) => Element::I8,
            (0, 32, 1) => Element::I32,
            (0, 64, 1) => Element::I64,
            (1, 8, 1) => Element::U8,
            (1, 32, 1) => Element::U32,
            (2, 16, 1) => Element::F16,
            (2, 32, 1) => Element::F32,
            (4, 16, 1) => Element::Bf16,
            (6, 8, 1) => Element::Bool,
            (10, 8, 1) => Element::E4m3,
            (12, 8, 1) => Element::E5m2,
            (14, 8, 1) => Element::E8m0,
            (code, bits, _) => {
                let family = ["int", "uint", "float", "handle", "bfloat", "complex"].get(usize::from(code));
                return Err(unknown_element(name, format_args!("{}{bits}", family.unwrap_or(&"a rare float"))));
            }
        })
    }
}

pub fn unknown_element(name: &str, given: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(format!("`{name}` is {given}, which no kernel takes; convert it to the kernel's type"))
}

pub fn unknown_place(name: &str) -> PyErr {
    PyValueError::new_err(format!("`{name}` is on neither an NVIDIA GPU nor the CPU"))
}

fn place(name: &str, device_type: i32, device_id: i32) -> PyResult<Place> {
    const CPU: i32 = 1;
    const CUDA: i32 = 2;
    const PINNED: i32 = 3;
    const MANAGED: i32 = 13;
    match device_type {
        CPU | PINNED => Ok(Place::Host),
        CUDA | MANAGED => Ok(Place::Gpu(device_id as usize)),
        _ => Err(unknown_place(name)),
    }
}
