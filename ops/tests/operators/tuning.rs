//! The typical calls and the shipped results still fit the kernels.

use crate::memory::unbacked;
use std::sync::Arc;
use warploom_ops::runtime::Element::{Bf16, E4m3, F32};
use warploom_ops::runtime::manifest::Variant;
use warploom_ops::runtime::tuning::{Call, Tuner};
use warploom_ops::runtime::{Device, Stream, VariantId};
use warploom_ops::tuning::{shipped_results, tune, typical_calls};
use warploom_ops::{Linear, Operator, Operators, StockKernel, linear};
use warploom_simulator::Simulator;

fn hopper() -> Arc<dyn Device> {
    Arc::new(Simulator::new(warploom_targets::by_name("sm90").unwrap()))
}

fn stock(name: &str) -> StockKernel {
    StockKernel::ALL.into_iter().find(|kernel| kernel.name() == name).unwrap()
}

#[test]
fn every_kernel_with_a_choice_has_typical_calls_and_accepts_them() {
    let (operators, calls) = (Operators::new(&hopper()), typical_calls());
    for call in &calls {
        let kernel = operators.kernel(stock(&call.kernel)).unwrap();
        kernel.specialization(&call.placeholders(kernel).unwrap()).unwrap();
    }
    for kernel in &warploom_ops::bundle().manifest().kernels {
        let is_fast = |variant: &&Variant| variant.target.name == "sm90" && !variant.aligned.is_empty();
        let has_choice = kernel.specializations.iter().any(|own| own.variants.iter().filter(is_fast).count() > 1);
        assert!(!has_choice || calls.iter().any(|call| call.kernel == kernel.name), "{} has no call", kernel.name);
    }
}

#[test]
fn a_typical_call_is_what_an_operator_launches() {
    let scale = Some(unbacked(F32, &[]));
    let product = Linear {
        x_scale: scale,
        weight_scale: scale,
        ..linear(unbacked(E4m3, &[512, 3072]), unbacked(E4m3, &[3072, 3072]))
    };
    let (operators, mut launched) = (Operators::new(&hopper()), Vec::new());
    let outcome = product.launches(&[unbacked(Bf16, &[512, 3072])], &mut |kernel, arguments| {
        Call::capture(operators.kernel(kernel)?, arguments, Stream::DEFAULT).map(|call| launched.push(call))
    });
    outcome.unwrap();
    assert!(typical_calls().contains(&launched[0]), "{launched:?}");
}

#[test]
fn every_shipped_winner_is_built() {
    let operators = Operators::new(&hopper());
    for entry in &shipped_results().entries {
        let kernel = operators.kernel(stock(&entry.key.kernel)).unwrap();
        let ids = kernel.manifest().specializations.iter().enumerate().flat_map(|(specialization, own)| {
            (0..own.variants.len()).map(move |variant| VariantId { specialization, variant })
        });
        let mut of_target = ids.filter(|&id| kernel.variant(id).unwrap().1.target.name == entry.key.target).peekable();
        let is_built = of_target.peek().is_none() || of_target.any(|id| entry.ranking[0].names(&entry.key, kernel, id));
        assert!(is_built, "the winner for {} is not built; pin it, or tune again", entry.key);
    }
}

#[test]
fn a_call_of_another_kernel_is_refused() {
    let call = Call { kernel: "conv".into(), arguments: Default::default() };
    let error = tune(&Tuner::new(&hopper(), Stream::DEFAULT).unwrap(), &call).unwrap_err().to_string();
    assert!(error.starts_with("there is no kernel `conv`; the kernels are ") && error.contains(" linear, "), "{error}");
}
