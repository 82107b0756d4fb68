//! Running source text on the interpreter.

use warploom_dsl::{Argument, Module, interpret, ir};
use warploom_types::{Element, HostTensor};

pub fn fixture(name: &str) -> Module {
    Module::load(format!("{}/tests/kernels/{name}.tile", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The verified IR of each tiling of the first specialisation that accepts `arguments`.
pub fn accepting(module: &Module, arguments: &[Argument]) -> Vec<ir::Kernel> {
    let (info, given) = (&module.kernels()[0], arguments.iter().map(Argument::given).collect::<Vec<_>>());
    let mut refusals = Vec::new();
    for specialization in &info.specializations {
        let instantiate = |tiling| module.instantiate(info, specialization, tiling).unwrap();
        let kernels: Vec<_> = specialization.tilings.iter().map(instantiate).collect();
        kernels.iter().for_each(|kernel| ir::verify(kernel).unwrap());
        match kernels[0].signature.bind(&given) {
            Ok(_) => return kernels,
            Err(refusal) => refusals.push(refusal.to_string()),
        }
    }
    panic!("no specialisation accepts the arguments: {refusals:#?}")
}

/// The values of every argument after the run.
pub fn run_kernel(kernel: &ir::Kernel, arguments: &[Argument]) -> Vec<Vec<f64>> {
    let mut arguments = arguments.to_vec();
    interpret(kernel, &mut arguments).unwrap();
    arguments.iter().map(values).collect()
}

pub fn values(argument: &Argument) -> Vec<f64> {
    argument.tensor().map(HostTensor::to_f64).unwrap_or_default()
}

pub fn tensor<T: Copy + Into<f64>>(element: Element, shape: &[usize], values: &[T]) -> Argument {
    assert_eq!(values.len(), shape.iter().product());
    HostTensor::from_fn(element, shape, |at| values[at].into()).into()
}

pub fn random(element: Element, shape: &[usize], seed: u64) -> Argument {
    HostTensor::random(element, shape, seed).into()
}

/// An output in which any element that is not written shows.
pub fn unwritten(element: Element, shape: &[usize]) -> Argument {
    HostTensor::from_fn(element, shape, |_| if element.is_float() { f64::NAN } else { 77.0 }).into()
}

pub fn scalar(element: Element, value: f64) -> Argument {
    Argument::Scalar(element.encode(value))
}

#[track_caller]
pub fn assert_close(actual: &[f64], expected: &[f64], absolute: f64, relative: f64) {
    assert_eq!(actual.len(), expected.len());
    for (at, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let near = expected.is_finite() && (actual - expected).abs() <= absolute + relative * expected.abs();
        assert!(actual == expected || near, "element {at} is {actual}, not {expected}");
    }
}

pub fn inner_product(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// By Simpson's rule.
pub fn erf(x: f64) -> f64 {
    let step = x.clamp(-7.0, 7.0) / 1000.0;
    let density = |at: f64| (-(at * step).powi(2)).exp();
    let sum: f64 = (0..1000).map(f64::from).map(|at| density(at) + 4.0 * density(at + 0.5) + density(at + 1.0)).sum();
    sum * step / 6.0 * std::f64::consts::FRAC_2_SQRT_PI
}

pub fn gelu_tanh(x: f64) -> f64 {
    0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

pub fn compile(source: &str, arguments: &[Argument]) -> ir::Kernel {
    accepting(&Module::parse("test.tile", source).unwrap(), arguments).remove(0)
}

pub fn run(source: &str, arguments: &[Argument]) -> Vec<Vec<f64>> {
    run_kernel(&compile(source, arguments), arguments)
}

/// The value of the block `body`, flattened. It sees `items`, and `x`, an f32 tile of `input`.
pub fn evaluate(items: &str, body: &str, input: &[f64]) -> Vec<f64> {
    let source = format!(
        "{items}
        kernel test(input: f32[{0}], out output: f32[4096], out count: i32[1]) {{
            grid _ in 0..1 {{
                let x = input[..];
                let result = {{ {body} }};
                let mut length = 1;
                for const extent in result.shape {{ length *= extent; }}
                output[span(0, length)] = result.reshape[length] as f32;
                count[0] = length;
            }}
        }}",
        input.len()
    );
    let arguments =
        [tensor(Element::F32, &[input.len()], input), unwritten(Element::F32, &[4096]), unwritten(Element::I32, &[1])];
    let results = run(&source, &arguments);
    results[1][..results[2][0] as usize].to_vec()
}

/// The errors that `source` must have.
#[track_caller]
pub fn errors(source: &str) -> String {
    Module::parse("test.tile", source).and_then(|module| module.check()).expect_err("it has errors").to_string()
}
