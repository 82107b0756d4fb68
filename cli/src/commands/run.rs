use crate::{
    call::{Argument, Call, CallOptions},
    compare::{Comparison, default_tolerance},
    device::{self, DeviceName},
    pairs,
    resident::{self, Resident},
    source::{Compiled, VariantOptions},
    tensor_file,
};
use anyhow::{Result, ensure};
use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::PathBuf,
};
use warploom_dsl::{InterpretError, KernelInfo, Module, Tiling, ir};
use warploom_runtime::Stream;
use warploom_types::{Access, Element, HostTensor};

#[derive(clap::Args)]
pub struct Run {
    /// The .tile file
    file: PathBuf,
    /// Such as cuda:0 or sim:sm90 [default: the first GPU, or else the simulator]
    #[arg(long)]
    device: Option<DeviceName>,
    #[command(flatten)]
    call: CallOptions,
    #[command(flatten)]
    variants: VariantOptions,
    /// Save the tensors that the selected variant wrote, as safetensors
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The largest error that passes [default: by the type of each output]
    #[arg(long, value_name = "ERROR")]
    tolerance: Option<f64>,
    /// Skip the interpreter, which is slow on large problems
    #[arg(long, conflicts_with = "tolerance")]
    no_compare: bool,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        ensure!(self.tolerance.is_none_or(|limit| limit >= 0.0), "--tolerance must be 0 or more");
        self.call.check_is_not_input(self.output.as_deref())?;
        let module = Module::load(&self.file)?;
        let device = match self.device {
            Some(name) => name.open()?,
            None => device::gpu_or_simulator(self.variants.target)?,
        };
        let Compiled { info, call, kernel } = self.variants.compile(&module, &self.file, &self.call, &device)?;
        say!("{} {} on {}", info.name, pairs::show(&call.settings), device.description().name)?;
        let candidates = kernel.candidates(&Resident::upload(&call, &device)?.values()?)?;
        let mut references = References { module: &module, info, call: &call, known: BTreeMap::new(), advice: None };
        let mut agrees = true;
        for (rank, candidate) in candidates.iter().enumerate().take(self.variants.limit()) {
            let variant = resident::variant(&kernel, candidate.id);
            say!("{}", resident::describe(variant))?;
            // Each variant starts from the same memory, and not from another's results.
            let resident = Resident::upload(&call, &device)?;
            kernel.prepare_variant(&resident.values()?, candidate.id)?.launch(Stream::DEFAULT)?;
            device.synchronize(Stream::DEFAULT)?;
            let outputs = resident.download_outputs()?;
            if let (0, Some(path)) = (rank, &self.output) {
                tensor_file::write(path, &outputs)?;
            }
            if !self.no_compare {
                agrees &= self.compare(&call, &outputs, references.outputs(&variant.tiles)?)?;
            }
        }
        ensure!(agrees, "the results differ from the interpreter's{}", references.advice.unwrap_or_default());
        Ok(())
    }

    fn compare(&self, call: &Call, outputs: &[(&str, HostTensor)], expected: &[HostTensor]) -> Result<bool> {
        let is_narrow = |element: Element| element.is_float() && element != Element::F32;
        let has_narrow_floats = (call.arguments.iter())
            .any(|argument| matches!(argument, Argument::Tensor(stored) if is_narrow(stored.storage.element())));
        let mut agrees = true;
        for ((name, found), expected) in outputs.iter().zip(expected) {
            let tolerance = self.tolerance.unwrap_or(default_tolerance(found.element(), has_narrow_floats));
            let comparison = Comparison::new(found, expected, tolerance);
            say!("  {name}: {comparison}")?;
            agrees &= comparison.agrees();
        }
        Ok(agrees)
    }
}

/// The interpreter's outputs for each tiling, since tile sizes can change a result.
struct References<'a> {
    module: &'a Module,
    info: &'a KernelInfo,
    call: &'a Call,
    known: BTreeMap<Tiling, Vec<HostTensor>>,
    /// A likely cause, should the results differ.
    advice: Option<String>,
}

impl References<'_> {
    fn outputs(&mut self, tiling: &Tiling) -> Result<&[HostTensor]> {
        let Self { module, info, call, known, advice } = self;
        let unknown = match known.entry(tiling.clone()) {
            Entry::Occupied(outputs) => return Ok(outputs.into_mut()),
            Entry::Vacant(unknown) => unknown,
        };
        let kernel = module.instantiate(info, &info.specializations[call.specialization], tiling)?;
        *advice = advice_on_short_sums(module, &kernel);
        let mut arguments: Vec<_> = call.arguments.iter().map(for_interpreter).collect();
        match warploom_dsl::interpret(&kernel, &mut arguments) {
            Err(InterpretError::Conflict { span, message }) => return Err(module.error(span, message).into()),
            outcome => outcome?,
        }
        let outputs = call.arguments.iter().zip(arguments).filter_map(|pair| match pair {
            (Argument::Tensor(stored), warploom_dsl::Argument::Tensor(tensor)) if stored.access != Access::In => {
                Some(tensor)
            }
            _ => None,
        });
        Ok(unknown.insert(outputs.collect()))
    }
}

fn advice_on_short_sums(module: &Module, kernel: &ir::Kernel) -> Option<String> {
    let mut place = None;
    kernel.program.body.walk(&mut |inst| {
        if let (Some(ir::Op::Dot), &[a, _, _]) = (inst.op(), &inst.args[..])
            && matches!(kernel.program.type_of(a).element, Element::E4m3 | Element::E5m2)
        {
            place = Some(module.locate(inst.span));
        }
    });
    Some(format!(
        "\nhelp: the dot at {} adds fp8 products to its accumulator, which some GPUs do with only about 13 bits; write \
         `acc += dot(a, b)` to add each step in f32, or allow the error with --tolerance",
        place?
    ))
}

fn for_interpreter(argument: &Argument) -> warploom_dsl::Argument {
    match argument {
        Argument::Nothing => warploom_dsl::Argument::Nothing,
        Argument::Scalar(_, bits) => warploom_dsl::Argument::Scalar(*bits),
        Argument::Tensor(stored) => stored.storage.permute(&stored.view_order).into(),
    }
}
