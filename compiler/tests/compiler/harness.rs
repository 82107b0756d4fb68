//! Runs every variant of a kernel, on the simulator and on a GPU if there is one, and compares with the interpreter.

use std::sync::Arc;
use warploom_compiler::{Options, Schedules, compile};
use warploom_dsl::{Argument, Module, interpret};
use warploom_runtime::{Bundle, Cuda, Device, Stream, Tensor, Value};
use warploom_simulator::Simulator;
use warploom_types::{Element, HostTensor, Literal, Param, ParamKind, Presence, Signature};

pub const ALL_TARGETS: &str = "sm75,sm80,sm89,sm90,sm100,sm103,sm120";

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub source: &'a str,
    /// In place of `source`, for kernels that import from the files beside them.
    pub file: Option<&'a str>,
    pub kernel: &'a str,
    pub targets: &'a str,
    /// Sizes, scalars and choices, such as `M=128 mode=1 T=f16`.
    pub settings: &'a str,
    /// The `variants` of a schedule file.
    pub variants: Option<&'a str>,
    /// Relative to the largest expected value.
    pub tolerance: f64,
    pub fill: fn(&str, Element, &[usize]) -> HostTensor,
}

impl Default for Case<'_> {
    fn default() -> Self {
        Self {
            source: "",
            file: None,
            kernel: "",
            targets: ALL_TARGETS,
            settings: "",
            variants: None,
            tolerance: 0.0,
            fill: small_integers,
        }
    }
}

/// Sums of their products are exact in any order.
pub fn small_integers(name: &str, element: Element, shape: &[usize]) -> HostTensor {
    let mut random = fastrand::Rng::with_seed(name.bytes().map(u64::from).sum());
    HostTensor::from_fn(element, shape, |_| match element {
        Element::U8 => random.u8(..).into(),
        Element::Bool => random.u8(..2).into(),
        _ => random.i8(-2..=2).into(),
    })
}

impl Case<'_> {
    pub fn options(&self) -> Options {
        let rules =
            self.variants.map_or(String::new(), |list| format!("(kernel: {:?}, variants: [{list}])", self.kernel));
        Options {
            kernel: Some(self.kernel.to_owned()),
            choices: self.settings().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            schedules: Schedules::parse("test.schedules.ron", &format!("[{rules}]")).unwrap(),
            ..Options::for_targets(self.targets).unwrap()
        }
    }

    pub fn module(&self) -> Module {
        self.file
            .map_or_else(|| Module::parse("test.tile", self.source), Module::load)
            .unwrap_or_else(|errors| panic!("{errors}"))
    }

    fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings.split_whitespace().map(|pair| pair.split_once('=').unwrap())
    }

    fn setting(&self, name: &str) -> Option<&str> {
        self.settings().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    /// Gives the bundle, for a look at its PTX.
    pub fn check(&self) -> Bundle {
        let module = self.module();
        let bundle = compile(&module, &self.options()).unwrap_or_else(|error| panic!("{error}"));
        let info = module.kernels().iter().find(|kernel| kernel.name == self.kernel).unwrap();
        let simulators = self
            .options()
            .targets
            .into_iter()
            .map(|target| (Arc::new(Simulator::new(target)) as Arc<dyn Device>, Some(target)));
        let devices: Vec<_> =
            simulators.chain(Cuda::open(0).ok().map(|gpu| (Arc::new(gpu) as Arc<dyn Device>, None))).collect();
        for built in &bundle.manifest().kernels[0].specializations {
            let specialization = info.specializations.iter().find(|own| own.choices == built.choices).unwrap();
            let inputs: Vec<Argument> =
                built.signature.params.iter().map(|param| self.argument(&built.signature, param)).collect();
            for (device, simulated) in &devices {
                for target in self
                    .options()
                    .targets
                    .into_iter()
                    .filter(|target| simulated.is_none_or(|own| own.name == target.name))
                {
                    let kernel = bundle.kernel(self.kernel, device).unwrap().restrict_to(&target.name);
                    let mut ran = 0;
                    while let Some((variant, got)) = run(&kernel, device, &built.signature, &inputs, ran) {
                        let mut expected = inputs.clone();
                        interpret(&module.instantiate(info, specialization, &variant.tiles).unwrap(), &mut expected)
                            .unwrap();
                        let label = format!(
                            "{:?} as {} on {}: {:?} {}",
                            built.choices,
                            target.name,
                            device.description().name,
                            variant.tiles,
                            variant.schedule
                        );
                        self.compare(
                            &built.signature,
                            &got.unwrap_or_else(|error| panic!("{label}: {error}")),
                            &expected,
                            &label,
                        );
                        ran += 1;
                    }
                    assert!(ran > 0 || simulated.is_none(), "no variant ran on {}", target.name);
                }
            }
        }
        bundle
    }

    /// Launches the best variant of the first specialisation, and gives the tensors afterwards.
    pub fn launch(&self, bundle: &Bundle, device: &Arc<dyn Device>) -> Outputs {
        let signature = &bundle.manifest().kernels[0].specializations[0].signature;
        let inputs: Vec<Argument> = signature.params.iter().map(|param| self.argument(signature, param)).collect();
        run(&bundle.kernel(self.kernel, device)?, device, signature, &inputs, 0).expect("a variant serves the call").1
    }

    fn argument(&self, signature: &Signature, param: &Param) -> Argument {
        let sizes: Vec<i64> =
            signature.sizes.iter().map(|size| self.setting(size).map_or(0, |value| value.parse().unwrap())).collect();
        match &param.kind {
            ParamKind::Tensor { presence: Presence::Absent, .. } => Argument::Nothing,
            ParamKind::Tensor { shape, .. } => {
                let shape: Vec<usize> =
                    shape.iter().map(|extent| extent.evaluate(&sizes, &[]).unwrap() as usize).collect();
                (self.fill)(&param.name, param.element, &shape).into()
            }
            ParamKind::Scalar { fixed, .. } => Argument::Scalar(
                fixed.unwrap_or_else(|| param.element.parse_literal(self.setting(&param.name).unwrap()).unwrap()),
            ),
        }
    }

    fn compare(&self, signature: &Signature, got: &[Option<HostTensor>], expected: &[Argument], label: &str) {
        for ((param, got), expected) in signature.params.iter().zip(got).zip(expected) {
            let (Some(got), Some(expected)) = (got, expected.tensor()) else { continue };
            let (got_values, expected_values) = (got.to_f64(), expected.to_f64());
            let allowed = self.tolerance
                * expected_values
                    .iter()
                    .filter(|value| value.is_finite())
                    .fold(0.0, |most, value| value.abs().max(most));
            for (at, (value, wanted)) in got_values.into_iter().zip(expected_values).enumerate() {
                let near = param.element.is_float()
                    && ((value - wanted).abs() <= allowed || value.is_nan() && wanted.is_nan());
                let (Literal(bits), Literal(wanted_bits)) = (got.get(at), expected.get(at));
                assert!(
                    near || bits == wanted_bits,
                    "{label}: element {at} of {} is {value} ({bits:#x}), not {wanted} ({wanted_bits:#x})",
                    param.name
                );
            }
        }
    }
}

type Outputs = Result<Vec<Option<HostTensor>>, warploom_runtime::Error>;

/// Launches the candidate of this `rank`, if there is one, on fresh copies of `inputs`.
fn run(
    kernel: &warploom_runtime::Kernel,
    device: &Arc<dyn Device>,
    signature: &Signature,
    inputs: &[Argument],
    rank: usize,
) -> Option<(warploom_runtime::manifest::Variant, Outputs)> {
    let upload = |input: &Argument| input.tensor().map(|host| Tensor::upload(device, host, Stream::DEFAULT).unwrap());
    let tensors: Vec<Option<Tensor>> = inputs.iter().map(upload).collect();
    let named = signature.params.iter().zip(inputs).zip(&tensors).filter_map(|((param, input), tensor)| match input {
        Argument::Scalar(bits) => Some((param.name.as_str(), Value::scalar(param.element, *bits))),
        _ => Some((param.name.as_str(), tensor.as_ref()?.view().into())),
    });
    let values = kernel.arguments(named).unwrap();
    let id = kernel.candidates(&values).ok()?.get(rank)?.id;
    let launched = kernel.prepare_variant(&values, id).and_then(|prepared| prepared.launch(Stream::DEFAULT));
    let download = |tensor: &Option<Tensor>| tensor.as_ref().map(|tensor| tensor.download(Stream::DEFAULT)).transpose();
    Some((kernel.variant(id).unwrap().1.clone(), launched.and_then(|()| tensors.iter().map(download).collect())))
}

/// The PTX of the first variant for `target`.
pub fn ptx(bundle: &Bundle, target: &str) -> String {
    let variants = &bundle.manifest().kernels[0].specializations[0].variants;
    bundle.ptx(&variants.iter().find(|variant| variant.target.name == target).unwrap().module).unwrap().into_owned()
}
