//! Turns options into one call of a kernel: a specialisation, and something for each of its parameters.

use crate::{pairs, tensor_file};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    str::FromStr,
};
use warploom_runtime::Kernel;
use warploom_types::{
    Access, BindError, Element, Given, HostTensor, Literal, Param, ParamKind, Presence, Signature, SizeExpr,
};

pub type Choices = BTreeMap<String, String>;

#[derive(clap::Args)]
pub struct CallOptions {
    /// The kernel, if there are several
    #[arg(long, value_name = "NAME")]
    pub kernel: Option<String>,
    /// Symbolic sizes, such as M=512,N=1024
    #[arg(long, value_name = "NAME=N", value_delimiter = ',', value_parser = pairs::parse::<u32>)]
    size: Vec<(String, u32)>,
    /// Generic types and scalars, such as T=bf16,causal=true,scale=0.1
    #[arg(long, value_name = "NAME=VALUE", value_delimiter = ',', value_parser = pairs::parse::<String>)]
    set: Vec<(String, String)>,
    /// Optional tensors to pass
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    with: Vec<String>,
    /// A safetensors file with tensors to pass, by name. The others are random
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The order of a tensor's axes in memory, outermost first: q=0213 stores a [B, H, S, D] tensor as [B, S, H, D]
    #[arg(long, value_name = "NAME=AXES", value_delimiter = ',', value_parser = pairs::parse::<AxisOrder>)]
    layout: Vec<(String, AxisOrder)>,
    /// The seed of the random tensors
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

pub struct Call {
    /// The index of the first specialisation that accepts it.
    pub specialization: usize,
    /// The choices, sizes and scalars, for people to read.
    pub settings: BTreeMap<String, String>,
    /// One for each parameter.
    pub arguments: Vec<Argument>,
    /// The name of each.
    pub parameters: Vec<String>,
}

pub enum Argument {
    Nothing,
    Scalar(Element, Literal),
    Tensor(StoredTensor),
}

pub struct StoredTensor {
    pub name: String,
    pub access: Access,
    /// With its axes in the order that they have in memory.
    pub storage: HostTensor,
    /// The permutation of `storage` that the kernel sees.
    pub view_order: Vec<usize>,
    pub is_random: bool,
}

#[derive(Clone)]
struct AxisOrder(Vec<usize>);

/// The options, with every name in them known to be one of the kernel's.
struct Request<'a> {
    options: &'a CallOptions,
    sizes: BTreeMap<String, u32>,
    settings: BTreeMap<String, String>,
    layouts: BTreeMap<String, AxisOrder>,
    inputs: BTreeMap<String, HostTensor>,
}

/// What a request means for one specialisation.
struct Fit {
    sizes: Vec<i64>,
    scalars: Vec<Option<Literal>>,
    shapes: Vec<Option<Vec<usize>>>,
}

impl CallOptions {
    /// The index of the kernel to call.
    pub fn pick_kernel<'a>(&self, names: impl Iterator<Item = &'a String>) -> Result<usize> {
        let names: Vec<_> = names.map(String::as_str).collect();
        match (&self.kernel, names.len()) {
            (_, 0) => bail!("there is no kernel to call"),
            (None, 1) => Ok(0),
            (None, _) => bail!("there are several kernels; pick one of {} with --kernel", names.join(", ")),
            (Some(wanted), _) => {
                pairs::check_known("--kernel", wanted, &names)?;
                Ok(names.iter().take_while(|name| *name != wanted).count())
            }
        }
    }

    /// Saving over the input would lose the tensors that are only read.
    pub fn check_is_not_input(&self, output: Option<&Path>) -> Result<()> {
        let [input, output] = [self.input.as_deref(), output].map(|path| path?.canonicalize().ok());
        ensure!(input.is_none() || input != output, "--output names the same file as --input");
        Ok(())
    }

    /// Whether any option says something of the arguments.
    pub fn describes_arguments(&self) -> bool {
        self.size.len() + self.set.len() + self.with.len() + self.layout.len() > 0 || self.input.is_some()
    }

    pub fn resolve_built(&self, kernel: &Kernel) -> Result<Call> {
        let specializations = kernel.manifest().specializations.iter().map(|own| (&own.choices, &own.signature));
        self.resolve(&specializations.collect::<Vec<_>>())
    }

    pub fn resolve(&self, specializations: &[(&Choices, &Signature)]) -> Result<Call> {
        let request = self.request(specializations)?;
        let mut refusal = None;
        for (index, &(choices, signature)) in specializations.iter().enumerate() {
            if !request.allows(choices) {
                continue;
            }
            match request.fit(signature) {
                Ok(fit) => return request.into_call(index, choices, signature, fit),
                Err(cause) if refusal.is_none() || !is_about_a_choice(&cause) => refusal = Some(cause),
                Err(_) => {}
            }
        }
        Err(refusal.unwrap_or_else(|| {
            let offered: Vec<_> = specializations.iter().map(|(choices, _)| pairs::show(*choices)).collect();
            anyhow!("no specialisation has these choices; there are:\n  {}", offered.join("\n  "))
        }))
    }

    fn request(&self, specializations: &[(&Choices, &Signature)]) -> Result<Request<'_>> {
        let signatures = || specializations.iter().map(|(_, signature)| signature);
        let params = |keep: fn(&ParamKind) -> bool| -> Vec<&str> {
            let all = signatures().flat_map(|signature| &signature.params);
            all.filter(|param| keep(&param.kind)).map(|param| &*param.name).collect()
        };
        let tensors = params(|kind| matches!(kind, ParamKind::Tensor { .. }));
        let sizes: Vec<_> = signatures().flat_map(|signature| &signature.sizes).map(String::as_str).collect();
        let mut settings = params(|kind| matches!(kind, ParamKind::Scalar { .. }));
        settings.extend(specializations.iter().flat_map(|(choices, _)| choices.keys()).map(String::as_str));
        self.with.iter().try_for_each(|name| pairs::check_known("--with", name, &tensors))?;
        Ok(Request {
            options: self,
            sizes: pairs::to_map("--size", &self.size, &sizes)?,
            settings: pairs::to_map("--set", &self.set, &settings)?,
            layouts: pairs::to_map("--layout", &self.layout, &tensors)?,
            inputs: self.input.as_ref().map(|path| tensor_file::read(path, &tensors)).transpose()?.unwrap_or_default(),
        })
    }
}

/// Whether an error only says that another specialisation was meant.
fn is_about_a_choice(cause: &anyhow::Error) -> bool {
    matches!(cause.downcast_ref(), Some(BindError::Element { .. } | BindError::Fixed { .. } | BindError::Unwanted(_)))
}

impl Request<'_> {
    fn allows(&self, choices: &Choices) -> bool {
        choices.iter().all(|(name, choice)| match self.settings.get(name) {
            Some(wanted) => wanted == choice,
            None => choice != "given" || self.asks_for(name),
        })
    }

    fn asks_for(&self, tensor: &String) -> bool {
        self.options.with.contains(tensor) || self.inputs.contains_key(tensor)
    }

    fn fit(&self, signature: &Signature) -> Result<Fit> {
        let params = &signature.params;
        let scalars = params.iter().map(|param| self.scalar(param)).collect::<Result<Vec<_>>>()?;
        let integers = params
            .iter()
            .zip(&scalars)
            .map(|(param, value)| value.map_or(0, |value| param.element.decode_integer(value)));
        let integers: Vec<_> = integers.collect();
        let sizes = (0..signature.sizes.len()).map(|index| self.size(signature, index)).collect::<Result<Vec<_>>>()?;
        let shape = |param: &Param| match (self.axes(param), self.inputs.get(&param.name)) {
            (None, _) => Ok(None),
            (_, Some(input)) => Ok(Some(input.shape().to_vec())),
            (Some(axes), None) => (axes.iter().map(|axis| axis.evaluate(&sizes, &integers)?.try_into().ok()))
                .collect::<Option<_>>()
                .with_context(|| format!("these sizes give `{}` no valid shape", param.name))
                .map(Some),
        };
        let shapes = params.iter().map(shape).collect::<Result<Vec<_>>>()?;
        let given = params.iter().zip(&scalars).zip(&shapes).map(|((param, scalar), shape)| {
            match (self.inputs.get(&param.name), shape) {
                (Some(input), _) => input.given(),
                (None, Some(shape)) => Given::Tensor { element: param.element, shape },
                (None, None) => scalar.map_or(Given::Nothing, Given::Scalar),
            }
        });
        let bound = signature.bind(&given.collect::<Vec<_>>())?;
        for (name, &found) in signature.sizes.iter().zip(bound.sizes()) {
            let wanted = self.sizes.get(name).map_or(found, |&size| size.into());
            ensure!(wanted == found, "--size has {name}={wanted}, but the tensors that are passed have {name}={found}");
        }
        Ok(Fit { sizes, scalars, shapes })
    }

    /// The declared shape of a tensor that is passed.
    fn axes<'p>(&self, param: &'p Param) -> Option<&'p [SizeExpr]> {
        let ParamKind::Tensor { shape, presence, .. } = &param.kind else { return None };
        (*presence == Presence::Required || self.asks_for(&param.name)).then_some(shape)
    }

    fn scalar(&self, Param { name, element, kind }: &Param) -> Result<Option<Literal>> {
        let ParamKind::Scalar { default, .. } = kind else { return Ok(None) };
        match self.settings.get(name) {
            Some(text) => element.parse_literal(text).with_context(|| format!("--set {name}")).map(Some),
            None => default.with_context(|| format!("`{name}` has no default; give it with --set {name}=…")).map(Some),
        }
    }

    /// From `--size`, or else from an input. It is 0 if no tensor that is passed has it.
    fn size(&self, signature: &Signature, index: usize) -> Result<i64> {
        let name = &signature.sizes[index];
        let is_it = |axis: &SizeExpr| matches!(axis, SizeExpr::Size(id) if id.0 as usize == index);
        let places =
            || signature.params.iter().filter_map(|param| Some((param, self.axes(param)?.iter().position(is_it)?)));
        let of_input = places().find_map(|(param, axis)| self.inputs.get(&param.name)?.shape().get(axis));
        let size = self.sizes.get(name).map(|&size| size.into()).or(of_input.map(|&size| size as i64));
        let is_needed = places().any(|(param, _)| !self.inputs.contains_key(&param.name));
        ensure!(size.is_some() || !is_needed, "the size {name} is unknown; give it with --size {name}=…");
        Ok(size.unwrap_or(0))
    }

    fn into_call(mut self, specialization: usize, choices: &Choices, signature: &Signature, fit: Fit) -> Result<Call> {
        let mut settings = choices.clone();
        settings.extend(signature.sizes.iter().cloned().zip(fit.sizes.iter().map(i64::to_string)));
        let mut arguments = Vec::new();
        for ((param, scalar), shape) in signature.params.iter().zip(fit.scalars).zip(fit.shapes) {
            arguments.push(match (&param.kind, scalar, shape) {
                (&ParamKind::Tensor { access, .. }, _, Some(shape)) => {
                    let seed = self.options.seed.rotate_left(32) ^ arguments.len() as u64;
                    Argument::Tensor(self.store(param, access, &shape, seed)?)
                }
                (_, Some(value), _) => {
                    settings.insert(param.name.clone(), param.element.show_literal(value));
                    Argument::Scalar(param.element, value)
                }
                _ => Argument::Nothing,
            });
        }
        let parameters = signature.params.iter().map(|param| param.name.clone()).collect();
        Ok(Call { specialization, settings, arguments, parameters })
    }

    /// Outputs start out random too, so that an element that is never written stands out.
    fn store(&mut self, param: &Param, access: Access, shape: &[usize], seed: u64) -> Result<StoredTensor> {
        let Param { name, element, .. } = param;
        let AxisOrder(order) = self.layouts.remove(name).unwrap_or_else(|| AxisOrder((0..shape.len()).collect()));
        ensure!(order.len() == shape.len(), "--layout gives `{name}` {} axes, but it has {}", order.len(), shape.len());
        let fits_memory = element.tensor_bytes(shape).is_some_and(|bytes| Vec::<u8>::new().try_reserve(bytes).is_ok());
        ensure!(fits_memory, "there is not enough memory for `{name}`, of type {element}{shape:?}");
        let is_random = !self.inputs.contains_key(name);
        let storage = match self.inputs.remove(name) {
            Some(input) => input.permute(&order),
            None => HostTensor::random(*element, &order.iter().map(|&axis| shape[axis]).collect::<Vec<_>>(), seed),
        };
        let mut view_order: Vec<_> = (0..order.len()).collect();
        view_order.sort_by_key(|&place| order[place]);
        Ok(StoredTensor { name: name.clone(), access, storage, view_order, is_random })
    }
}

impl FromStr for AxisOrder {
    type Err = &'static str;

    fn from_str(digits: &str) -> Result<Self, Self::Err> {
        let axes = digits.chars().map(|digit| digit.to_digit(10).map(|axis| axis as usize)).collect::<Option<Vec<_>>>();
        let order = axes.filter(|axes| (0..axes.len()).all(|axis| axes.contains(&axis)));
        order.map(Self).ok_or("expected one digit for each axis, such as 0213")
    }
}
