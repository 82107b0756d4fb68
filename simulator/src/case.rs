//! Runs a launch that a JSON file describes, and compares its outputs with stored answers.

use crate::error::{Error, Fault, ensure};
use crate::kernel::Kernel;
use crate::machine::{Gpu, Launch, Shape};
use crate::memory::GlobalMemory;
use crate::tensor_map::TensorMap;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use std::fmt;
use std::path::{Path, PathBuf};

/// A case whose outputs all matched.
#[derive(Debug)]
pub struct Report {
    pub entry: String,
    pub target: String,
    /// Counted once for each warp that ran them.
    pub instructions: u64,
    pub elements: usize,
    pub largest_error: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Report { entry, target, instructions, elements, largest_error } = self;
        write!(
            formatter,
            "`{entry}` on {target}: {elements} elements match, largest error {largest_error:.1e}, {instructions} warp instructions"
        )
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CaseError {
    #[error("{}: {message}", path.display())]
    File { path: PathBuf, message: String },
    #[error(transparent)]
    Run(#[from] Error),
    #[error("`{buffer}` at {index:?} is {got}, not {want}; {count} of its elements are out of tolerance")]
    Mismatch { buffer: String, index: Vec<usize>, got: f64, want: f64, count: usize },
}

#[derive(Deserialize)]
struct Case {
    entry: String,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared_bytes: u32,
    buffers: Vec<Buffer>,
    params: Vec<Param>,
    tolerance: Tolerance,
}

#[derive(Deserialize)]
struct Buffer {
    name: String,
    role: Role,
    bytes: u64,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Role {
    Input,
    Output,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Param {
    Buffer { buffer: String },
    Integer { bits: usize, value: i64 },
    Null,
    TensorMap(MapArguments),
}

/// Those of `cuTensorMapEncodeTiled`.
#[derive(Deserialize)]
struct MapArguments {
    buffer: String,
    data_type: usize,
    global_dim: Vec<u64>,
    global_strides: Vec<u64>,
    box_dim: Vec<u64>,
    element_strides: Vec<u64>,
    interleave: u32,
    swizzle: usize,
    oob_fill: u32,
}

#[derive(Deserialize)]
struct Tolerance {
    atol: f64,
    rtol: f64,
}

/// Runs `NAME.json` with the `NAME.ptx` and `NAME.safetensors` beside it, on the GPU that the PTX's `.target` names.
pub fn run_case(path: &Path, seed: u64) -> Result<Report, CaseError> {
    let (ptx_path, tensors_path) = (path.with_extension("ptx"), path.with_extension("safetensors"));
    let json = std::fs::read_to_string(path).map_err(in_file(path))?;
    let case: Case = serde_json::from_str(json.trim_start_matches('\u{feff}')).map_err(in_file(path))?;
    let kernel = Kernel::load(&std::fs::read_to_string(&ptx_path).map_err(in_file(&ptx_path))?, &case.entry)?;
    let stored = std::fs::read(&tensors_path).map_err(in_file(&tensors_path))?;
    let stored = SafeTensors::deserialize(&stored).map_err(in_file(&tensors_path))?;

    let mut memory = GlobalMemory::default();
    let placed = case.buffers.iter().map(|buffer| buffer.place(&stored, &mut memory));
    let placed = placed.collect::<Result<Vec<_>, _>>().map_err(in_file(&tensors_path))?;
    let arguments = case.params.iter().map(|param| param.bytes(&placed));
    let arguments = arguments.collect::<Result<Vec<_>, _>>().map_err(in_file(path))?;
    let capability = kernel.architecture.capability;
    let gpu = Gpu { capability, shared_bytes_per_block: shared_kib_per_block(capability) * 1024, seed, strict: false };
    let shape = Shape {
        grid: case.grid,
        block: case.block,
        cluster: None,
        dynamic_shared_bytes: case.dynamic_shared_bytes,
        starts_early: false,
    };
    let instructions = Launch::new(&kernel, &memory, gpu, shape, &arguments)?.run()?;

    let target = kernel.architecture.to_string();
    let mut report = Report { entry: kernel.name, target, instructions, elements: 0, largest_error: 0.0 };
    for output in placed.iter().filter(|placed| placed.buffer.role == Role::Output) {
        output.compare(&memory, &case.tolerance, &mut report)?;
    }
    if report.elements == 0 {
        return Err(in_file(path)("the case has no output to compare"));
    }
    Ok(report)
}

fn in_file<E: fmt::Display>(path: &Path) -> impl Fn(E) -> CaseError {
    |error| CaseError::File { path: path.to_owned(), message: error.to_string() }
}

/// A case may be for a GPU that Warploom has no target for.
fn shared_kib_per_block(capability: u32) -> u32 {
    match capability {
        ..80 => 64,
        80 | 87 => 163,
        90..120 => 227,
        _ => 99,
    }
}

struct Placed<'a> {
    buffer: &'a Buffer,
    address: u64,
    /// The input, or the expected output.
    tensor: TensorView<'a>,
}

impl Buffer {
    fn place<'a>(&'a self, stored: &SafeTensors<'a>, memory: &mut GlobalMemory) -> Result<Placed<'a>, Fault> {
        let Buffer { name, role, bytes } = self;
        let tensor = stored.tensor(name).map_err(|error| error.to_string())?;
        ensure!(
            tensor.data().len() as u64 == *bytes,
            "`{name}` has {} bytes, and the case says {bytes}",
            tensor.data().len()
        );
        let address = memory.allocate(*bytes)?;
        match role {
            Role::Input => memory.write(address, tensor.data())?,
            Role::Output => {
                ensure!(matches!(tensor.dtype(), Dtype::F32 | Dtype::I32), "the output `{name}` is neither F32 nor I32")
            }
        }
        Ok(Placed { buffer: self, address, tensor })
    }
}

impl Param {
    fn bytes(&self, placed: &[Placed]) -> Result<Vec<u8>, Fault> {
        let address = |name: &str| {
            let found = placed.iter().find(|placed| placed.buffer.name == name);
            found.map(|placed| placed.address).ok_or_else(|| format!("there is no buffer `{name}`"))
        };
        Ok(match self {
            Param::Buffer { buffer } => address(buffer)?.to_le_bytes().to_vec(),
            Param::Integer { bits, value } => {
                ensure!(matches!(bits, 8 | 16 | 32 | 64), "an integer cannot have {bits} bits");
                value.to_le_bytes()[..bits / 8].to_vec()
            }
            Param::Null => vec![0; 8],
            Param::TensorMap(arguments) => arguments.map(address(&arguments.buffer)?)?.encode()?.to_vec(),
        })
    }
}

impl MapArguments {
    fn map(&self, address: u64) -> Result<TensorMap, Fault> {
        const ELEMENT_BYTES: [u64; 10] = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2];
        let is_plain =
            self.interleave == 0 && self.oob_fill == 0 && self.element_strides.iter().all(|&stride| stride == 1);
        ensure!(is_plain, "tensor maps with interleave, element strides or NaN fill are not modelled");
        Ok(TensorMap {
            address,
            element_bytes: *ELEMENT_BYTES
                .get(self.data_type)
                .ok_or(format!("data type {} is not modelled", self.data_type))?,
            swizzle_bytes: *[0, 32, 64, 128]
                .get(self.swizzle)
                .ok_or(format!("swizzle {} is not modelled", self.swizzle))?,
            sizes: self.global_dim.clone(),
            byte_strides: self.global_strides.clone(),
            tile: self.box_dim.clone(),
        })
    }
}

impl Placed<'_> {
    fn compare(&self, memory: &GlobalMemory, tolerance: &Tolerance, report: &mut Report) -> Result<(), CaseError> {
        let mut bytes = vec![0; self.tensor.data().len()];
        memory.read(self.address, &mut bytes).expect("the buffer has the tensor's size");
        let value = |word: &[u8; 4]| match self.tensor.dtype() {
            Dtype::F32 => f64::from(f32::from_le_bytes(*word)),
            _ => i32::from_le_bytes(*word).into(),
        };
        let pairs = bytes.as_chunks().0.iter().map(value).zip(self.tensor.data().as_chunks().0.iter().map(value));
        let matches =
            |(got, want): (f64, f64)| got == want || (got - want).abs() <= tolerance.atol + tolerance.rtol * want.abs();
        let mut wrong = pairs.clone().enumerate().filter(|(_, pair)| !matches(*pair));
        if let Some((flat, (got, want))) = wrong.next() {
            let shape = self.tensor.shape();
            let index =
                (0..shape.len()).map(|axis| flat / shape[axis + 1..].iter().product::<usize>() % shape[axis]).collect();
            return Err(CaseError::Mismatch {
                buffer: self.buffer.name.clone(),
                index,
                got,
                want,
                count: 1 + wrong.count(),
            });
        }
        report.elements += pairs.len();
        report.largest_error = pairs.map(|(got, want)| (got - want).abs()).fold(report.largest_error, f64::max);
        Ok(())
    }
}
