//! Listing the specialisations and tilings that a kernel declares.

use super::loader::{Library, defined_twice};
use super::{Specialization, Tiling};
use crate::diagnostics::{Error, error};
use crate::elaborate::{self, Verdict};
use crate::limits;
use crate::syntax::ast::{Generic, Kernel, Name, Param, ParamKind};
use std::collections::{BTreeMap, BTreeSet};

pub fn list(library: &Library, kernel: &Kernel) -> Result<Vec<Specialization>, Vec<Error>> {
    let axes = choice_axes(kernel);
    check_declarations(kernel, &axes).map_err(|error| vec![*error.at(kernel.name.span)])?;
    let mut specializations = Vec::new();
    for choices in distinct(product(axes.iter().map(|(_, options)| options)).into_iter().map(|picked| {
        let named = axes.iter().zip(picked).map(|((name, _), option)| (name.text.clone(), option.clone()));
        without_idle_types(kernel, named.collect())
    })) {
        let tilings = admitted_tilings(library, kernel, &choices)?;
        if !tilings.is_empty() {
            specializations.push(Specialization { choices, tilings });
        }
    }
    if specializations.is_empty() {
        let message = format!("`where` rules out every configuration of `{}`", kernel.name.text);
        return Err(vec![*error(message).at(kernel.name.span)]);
    }
    Ok(specializations)
}

fn choice_axes(kernel: &Kernel) -> Vec<(&Name, Vec<String>)> {
    let numbers = |options: &[i64]| options.iter().map(i64::to_string).collect();
    let generics =
        kernel.generics.iter().map(|own| (&own.name, own.options.iter().map(|name| name.text.clone()).collect()));
    let statics = kernel.params.iter().filter(|param| param.is_static).map(|param| {
        let options = match &param.kind {
            ParamKind::Tensor { .. } => vec!["absent".into(), "given".into()],
            ParamKind::Scalar { .. } => vec!["false".into(), "true".into()],
            ParamKind::Choice { options, .. } => numbers(options),
        };
        (&param.name, options)
    });
    generics.chain(statics).chain(kernel.buckets.iter().map(|own| (&own.name, numbers(&own.options)))).collect()
}

fn check_declarations(kernel: &Kernel, axes: &[(&Name, Vec<String>)]) -> Result<(), Box<Error>> {
    let dynamic = kernel.params.iter().filter(|param| !param.is_static).map(|param| &param.name);
    let tuned = kernel.tunes.iter().flat_map(|tune| &tune.names);
    let mut seen = BTreeSet::new();
    if let Some(name) = axes.iter().map(|&(name, _)| name).chain(dynamic).chain(tuned).find(|n| !seen.insert(&n.text)) {
        return Err(defined_twice(name));
    }
    if let Some((name, _)) = axes.iter().find(|(_, options)| options.is_empty()) {
        let help = format!("list them, as in `{}: f16 | bf16`", name.text);
        return Err(error("a kernel must say which types it is built for").at(name.span).help(help));
    }
    let is_idle = |generic: &&Generic| generic.options.len() > 1 && params_of_type(kernel, generic).next().is_none();
    if let Some(Generic { name, .. }) = kernel.generics.iter().find(is_idle) {
        let message = format!("no parameter has the type `{}`, so a call could not say which one it means", name.text);
        return Err(error(message).at(name.span).help("choose by a `static` parameter instead"));
    }
    if axes.len() + kernel.tunes.iter().map(|tune| tune.names.len().max(1)).sum::<usize>() > limits::CHOICES {
        return Err(error(format!(
            "a kernel has at most {} types, static parameters, buckets and `tune` constants",
            limits::CHOICES
        )));
    }
    Ok(())
}

/// Refuses a file whose configurations would take long to list.
pub fn check_count(kernels: &[Kernel]) -> Result<(), Box<Error>> {
    let mut total: usize = 0;
    for kernel in kernels {
        let choices = choice_axes(kernel).into_iter().map(|(_, options)| options.len());
        let counts = choices.chain(kernel.tunes.iter().map(|tune| tune.options.len()));
        total = total.saturating_add(counts.fold(1, usize::saturating_mul));
        if total > limits::CONFIGURATIONS {
            return Err(error(format!("this file has more than {} configurations", limits::CONFIGURATIONS))
                .at(kernel.name.span)
                .help("list fewer options, tune constants together as `(BM, BN) = …`, or drop a `static`"));
        }
    }
    Ok(())
}

fn params_of_type<'a>(kernel: &'a Kernel, generic: &Generic) -> impl Iterator<Item = &'a Param> {
    kernel.params.iter().filter(|param| match &param.kind {
        ParamKind::Tensor { element, .. } | ParamKind::Scalar { element, .. } => element.text == generic.name.text,
        ParamKind::Choice { .. } => false,
    })
}

fn without_idle_types(kernel: &Kernel, mut choices: BTreeMap<String, String>) -> BTreeMap<String, String> {
    for generic in &kernel.generics {
        let absent = params_of_type(kernel, generic)
            .map(|param| choices.get(&param.name.text).is_some_and(|choice| choice == "absent"));
        if absent.reduce(|all, own| all && own) == Some(true) {
            choices.remove(&generic.name.text);
        }
    }
    choices
}

fn admitted_tilings(
    library: &Library,
    kernel: &Kernel,
    choices: &BTreeMap<String, String>,
) -> Result<Vec<Tiling>, Vec<Error>> {
    let groups = elaborate::tune_options(library, kernel, choices).map_err(|failure| failure.errors)?;
    let names = || kernel.tunes.iter().flat_map(|tune| &tune.names).map(|name| name.text.clone());
    let all = product(&groups).into_iter().map(|picked| names().zip(picked.into_iter().flatten().copied()).collect());
    let (mut admitted, mut shared) = (Vec::new(), None);
    for tiling in distinct(all) {
        let signature = match elaborate::verdict(library, kernel, choices, &tiling).map_err(|failure| failure.errors)? {
            Verdict::Admitted(signature) => signature,
            Verdict::RuledOut => continue,
            Verdict::RuledOutAtAnyTiling => break,
        };
        if *shared.get_or_insert_with(|| signature.clone()) != signature {
            let varying = error(format!("a `require` of `{}` depends on a `tune` constant", kernel.name.text));
            return Err(vec![*varying.at(kernel.name.span).help("every tiling must accept the same arguments")]);
        }
        admitted.push(tiling);
    }
    Ok(admitted)
}

/// Every way to pick one option from each axis. The last axis varies fastest.
fn product<'a, T>(axes: impl IntoIterator<Item = &'a Vec<T>>) -> Vec<Vec<&'a T>> {
    axes.into_iter().fold(vec![Vec::new()], |picks, options| {
        picks.iter().flat_map(|picked| options.iter().map(|option| [picked.as_slice(), &[option]].concat())).collect()
    })
}

fn distinct<T: Ord + Clone>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let mut seen = BTreeSet::new();
    items.filter(move |item| seen.insert(item.clone()))
}
