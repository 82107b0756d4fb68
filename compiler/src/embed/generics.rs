//! Recovers a kernel's type parameters from its specialisations.

use itertools::{AllEqualValueError, Itertools};
use std::collections::BTreeSet;
use warploom_runtime::manifest::{Kernel, Specialization};
use warploom_types::{Element, ParamKind, Presence};

pub struct Generics<'a> {
    /// Each type parameter, with the first parameter that has it as its element type.
    pub declared: Vec<(&'a str, usize)>,
    /// The element type of each parameter.
    pub elements: Vec<ElementOf<'a>>,
    /// The types that were built together, in the order of `declared`.
    pub combinations: BTreeSet<Vec<Element>>,
}

#[derive(Clone, Copy)]
pub enum ElementOf<'a> {
    Fixed(Element),
    Generic(&'a str),
}

impl<'a> Generics<'a> {
    pub fn of(kernel: &'a Kernel) -> Self {
        let count = kernel.specializations[0].signature.params.len();
        let elements: Vec<_> = (0..count).map(|param| element_of(kernel, param)).collect();
        let generic = |(param, element): (usize, &ElementOf<'a>)| match *element {
            ElementOf::Generic(name) => Some((name, param)),
            ElementOf::Fixed(_) => None,
        };
        let declared: Vec<_> = elements.iter().enumerate().filter_map(generic).unique_by(|&(name, _)| name).collect();
        let combinations = kernel.specializations.iter().flat_map(|specialization| {
            let options = declared.iter().map(|&(name, param)| match specialization.choices.contains_key(name) {
                true => vec![specialization.signature.params[param].element],
                // Only absent tensors have this type, so any will do.
                false => uses(kernel, param).map(|(_, element)| element).unique().collect(),
            });
            options.multi_cartesian_product()
        });
        Self { combinations: combinations.collect(), declared, elements }
    }
}

fn element_of(kernel: &Kernel, param: usize) -> ElementOf<'_> {
    let uses: Vec<_> = uses(kernel, param).collect();
    let first = &kernel.specializations[0].signature.params[param];
    match uses.iter().map(|&(_, element)| element).all_equal_value() {
        Ok(element) => ElementOf::Fixed(element),
        Err(AllEqualValueError(None)) => ElementOf::Fixed(first.element),
        Err(_) => {
            let spells =
                |name: &&String| uses.iter().all(|(own, element)| own.choices.get(*name) == Some(&element.to_string()));
            ElementOf::Generic(uses[0].0.choices.keys().find(spells).unwrap_or(&first.name))
        }
    }
}

/// The specialisations that take this parameter, and its element type in each.
fn uses(kernel: &Kernel, param: usize) -> impl Iterator<Item = (&Specialization, Element)> {
    kernel.specializations.iter().filter_map(move |specialization| {
        let param = &specialization.signature.params[param];
        let is_absent = matches!(param.kind, ParamKind::Tensor { presence: Presence::Absent, .. });
        (!is_absent).then_some((specialization, param.element))
    })
}
