//! Compiles a random kernel, and runs it on views with random strides.

use super::writer::{Fill, Kernel, Tensor};
use fastrand::Rng;
use itertools::Itertools;
use std::error::Error;
use std::sync::Arc;
use warploom_compiler::{Options, Schedules, compile};
use warploom_dsl::{Argument, Module, interpret};
use warploom_runtime::manifest::Variant;
use warploom_runtime::{Buffer, Bundle, Device, Stream, TensorView, Value};
use warploom_simulator::Simulator;
use warploom_targets::Target;
use warploom_types::{Element, HostTensor, Literal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// The tiles are too large for the target, and the compiler said so.
    NothingFits,
    Simulated,
    AlsoOnGpu,
    /// Its PTX has this instruction.
    Has(&'static str),
}

/// What shows that a kernel reached each of the compiler's ways of loading, multiplying and storing.
const LANDMARKS: [&str; 9] = [
    "mma.sync",
    "wgmma.mma_async",
    "tcgen05.mma",
    "block_scale",
    "cp.async.cg",
    "complete_tx",
    "multicast",
    "bulk_group",
    "atom.global",
];

type Failure = Box<dyn Error>;

pub fn run(
    kernel: &Kernel,
    pins: &[String],
    target: &'static Target,
    gpu: Option<&Arc<dyn Device>>,
) -> Result<Vec<Outcome>, String> {
    let module = Module::parse("random.tile", &kernel.source).map_err(|errors| errors.to_string())?;
    let Some(bundle) = build(&module, pins, kernel.may_stream, target)? else { return Ok(vec![Outcome::NothingFits]) };
    let mut random = Rng::with_seed(kernel.seed);
    let inputs = kernel.tensors.iter().map(|tensor| contents(tensor, &mut random)).collect_vec();
    let expected = interpreted(&module, &bundle, kernel, &inputs).map_err(|error| format!("interpreter: {error}"))?;
    let placements = kernel.tensors.iter().map(|tensor| Placement::new(tensor, &mut random)).collect_vec();
    let simulator: Arc<dyn Device> = Arc::new(Simulator::new(target).with_sm_count(2).with_seed(kernel.seed));
    let loads = |gpu: &&Arc<dyn Device>| gpu.description().check_loads(&target.architecture()).is_ok();
    let gpu = gpu.filter(loads);
    let Variant { schedule, module, .. } = &bundle.manifest().kernels[0].specializations[0].variants[0];
    for device in [&simulator].into_iter().chain(gpu) {
        let checked = launch(&bundle, device, kernel, &placements, &inputs, &expected);
        checked.map_err(|error| format!("{}: {error}\n{schedule}", device.description().name))?;
    }
    let ptx = bundle.ptx(module).map_err(|error| error.to_string())?;
    let landmarks = LANDMARKS.into_iter().filter(|landmark| ptx.contains(landmark)).map(Outcome::Has);
    Ok(landmarks.chain([Outcome::Simulated]).chain(gpu.map(|_| Outcome::AlsoOnGpu)).collect())
}

/// Gives up as few pins as a quick search can, until the schedule is legal.
fn build(
    module: &Module,
    pins: &[String],
    may_stream: bool,
    target: &'static Target,
) -> Result<Option<Bundle>, String> {
    let all_but_one = |kept: usize| (0..=kept).rev().map(move |skipped| (0..kept).filter(move |&at| at != skipped));
    for chosen in (0..=pins.len()).rev().flat_map(all_but_one) {
        let settings = chosen.map(|at| &*pins[at]).chain((!may_stream).then_some("streaming: false")).join(", ");
        let rules = format!(r#"[(kernel: "random", variants: [(schedule: ({settings}))])]"#);
        let schedules = Schedules::parse("random.schedules.ron", &rules).map_err(|error| error.to_string())?;
        let options = Options { targets: vec![target], aligned_only: true, schedules, ..Options::default() };
        match compile(module, &options).map_err(|error| error.to_string()) {
            Err(refusal) if refusal.contains("no schedule fits") => {}
            built => return built.map(Some),
        }
    }
    Ok(None)
}

fn contents(tensor: &Tensor, random: &mut Rng) -> HostTensor {
    let Tensor { element, shape, fill, .. } = tensor;
    let is_signed = *element != Element::E8m0 && (element.is_float() || element.is_signed_integer());
    let encoded = |values: Vec<i32>| values.into_iter().map(|value| element.encode(value.into())).collect_vec();
    let options = match *fill {
        _ if *element == Element::Bool => encoded(vec![0, 1]),
        Fill::Small(limit) => encoded((if is_signed { -limit } else { 0 }..=limit).collect()),
        Fill::Scales => encoded(vec![1, 2, 4]),
        Fill::Indices(size) => {
            let wild = [-1, size as i32, i32::MIN, i32::MAX];
            encoded((0..size as i32).cycle().take(40.max(size as usize)).chain(wild).collect())
        }
        Fill::Bits => (0..251).map(|_| Literal(random.u64(..) >> (64 - element.bits()))).collect(),
    };
    let mut host = HostTensor::zeros(*element, shape);
    (0..host.len()).for_each(|index| host.set(index, options[random.usize(..options.len())]));
    host
}

fn interpreted(
    module: &Module,
    bundle: &Bundle,
    kernel: &Kernel,
    inputs: &[HostTensor],
) -> Result<Vec<HostTensor>, Failure> {
    let (info, built) = (&module.kernels()[0], &bundle.manifest().kernels[0].specializations[0]);
    let tensor = |name: &str| kernel.tensors.iter().position(|tensor| tensor.name == name).map(|at| &inputs[at]);
    let argument = |name: &str| match kernel.scalars.iter().find(|(own, _)| own == name) {
        Some(&(_, value)) => Argument::Scalar(Element::I32.encode(value.into())),
        None => tensor(name).map_or(Argument::Nothing, |host| host.clone().into()),
    };
    let mut arguments = built.signature.params.iter().map(|param| param.name.as_str()).map(argument).collect_vec();
    interpret(&module.instantiate(info, &info.specializations[0], &built.variants[0].tiles)?, &mut arguments)?;
    Ok(arguments.iter().filter_map(Argument::tensor).cloned().collect())
}

/// Where a tensor's elements lie in a buffer, in elements.
struct Placement {
    start: usize,
    strides: Vec<i64>,
    length: usize,
    /// Of each element, in row-major order.
    offsets: Vec<usize>,
}

impl Placement {
    fn new(tensor: &Tensor, random: &mut Rng) -> Placement {
        let (rank, unit) = (tensor.shape.len(), if tensor.is_aligned { 16 / tensor.element.bytes() } else { 1 });
        let mut order = (0..rank).collect_vec();
        if random.u8(..3) == 0 {
            random.shuffle(&mut order[..rank - usize::from(tensor.is_aligned)]);
        }
        let (mut strides, mut start) = (vec![0; rank], unit * random.usize(..3));
        let mut step = if tensor.is_aligned || random.u8(..4) > 0 { 1 } else { 2 };
        for axis in order.into_iter().rev() {
            let (size, is_reversed) = (tensor.shape[axis].max(1), !tensor.is_aligned && random.u8(..6) == 0);
            strides[axis] = if is_reversed { -(step as i64) } else { step as i64 };
            start += if is_reversed { (size - 1) * step } else { 0 };
            step = size * step + unit * random.usize(..3);
        }
        let along = |outer: Vec<usize>, (&size, &stride): (&usize, &i64)| {
            outer
                .iter()
                .flat_map(|&base| (0..size as i64).map(move |at| (base as i64 + at * stride) as usize))
                .collect()
        };
        let offsets = tensor.shape.iter().zip(&strides).fold(vec![start], along);
        Placement { start, strides, length: step + 3 * unit, offsets }
    }

    /// The whole buffer, with a pattern between the elements.
    fn spread(&self, host: &HostTensor) -> HostTensor {
        let mut buffer = HostTensor::zeros(host.element(), &[self.length]);
        buffer.bytes_mut().fill(0x5a);
        self.offsets.iter().enumerate().for_each(|(index, &offset)| buffer.set(offset, host.get(index)));
        buffer
    }
}

fn launch(
    bundle: &Bundle,
    device: &Arc<dyn Device>,
    kernel: &Kernel,
    placements: &[Placement],
    inputs: &[HostTensor],
    expected: &[HostTensor],
) -> Result<(), Failure> {
    let (mut buffers, mut named) = (Vec::new(), Vec::new());
    for ((tensor, placement), input) in kernel.tensors.iter().zip(placements).zip(inputs) {
        let spread = placement.spread(input);
        let buffer = Buffer::new(device, spread.bytes().len())?;
        device.upload(buffer.address(), spread.bytes(), Stream::DEFAULT)?;
        let address = buffer.address() + (placement.start * tensor.element.bytes()) as u64;
        let view = TensorView::from_raw(address, tensor.element, &tensor.shape, &placement.strides)?;
        named.push((tensor.name.as_str(), Value::from(view)));
        buffers.push(buffer);
    }
    named.extend(kernel.scalars.iter().map(|(name, value)| (name.as_str(), Value::from(*value))));
    let loaded = bundle.kernel("random", device)?;
    loaded.launch(&loaded.arguments(named)?, Stream::DEFAULT)?;
    for (index, tensor) in kernel.tensors.iter().enumerate().filter(|(_, tensor)| tensor.is_written) {
        let wanted = placements[index].spread(&expected[index]);
        let mut got = wanted.clone();
        device.download(buffers[index].address(), got.bytes_mut(), Stream::DEFAULT)?;
        compare(tensor, &placements[index], &got, &wanted)?;
    }
    Ok(())
}

fn compare(tensor: &Tensor, placement: &Placement, got: &HostTensor, wanted: &HostTensor) -> Result<(), String> {
    let values = |at: usize| [got, wanted].map(|buffer| tensor.element.decode(buffer.get(at)));
    let is_alike =
        |[got, wanted]: [f64; 2]| tensor.element.is_float() && (got == wanted || got.is_nan() && wanted.is_nan());
    let mut wrong = (0..got.len()).filter(|&at| got.get(at) != wanted.get(at) && !is_alike(values(at)));
    let Some(first) = wrong.next() else { return Ok(()) };
    let ([got, wanted], element) = (values(first), placement.offsets.iter().position(|&offset| offset == first));
    let (name, strides, more) = (&tensor.name, &placement.strides, wrong.count());
    Err(format!("element {element:?} of `{name}` (strides {strides:?}) is {got:e}, not {wanted:e}; {more} more differ"))
}
