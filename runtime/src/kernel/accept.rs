//! Finds the specialisations that accept a call, or says what would be accepted.

use crate::{CallError, Value, manifest::Specialization};
use warploom_types::{BindError, Bindings, Signature};

/// Each accepting specialisation by index, with its view of the call. There is at least one.
pub(super) fn accepting(
    specializations: &[Specialization],
    arguments: &[Value],
) -> Result<Vec<(usize, Bindings)>, CallError> {
    let (mut accepted, mut refusals) = (Vec::new(), Vec::new());
    for (index, specialization) in specializations.iter().enumerate() {
        match bind(&specialization.signature, arguments) {
            Ok(bindings) => accepted.push((index, bindings)),
            Err(cause) => refusals.push((cause, specialization)),
        }
    }
    if accepted.is_empty() { Err(explain(refusals)) } else { Ok(accepted) }
}

fn bind(signature: &Signature, arguments: &[Value]) -> Result<Bindings, CallError> {
    if arguments.len() != signature.params.len() {
        return Err(BindError::Count { given: arguments.len(), expected: signature.params.len() }.into());
    }
    let given = arguments.iter().zip(&signature.params).map(|(argument, param)| argument.given(param));
    Ok(signature.bind(&given.collect::<Result<Vec<_>, _>>()?)?)
}

/// Reports on the specialisations that came closest, each cause once.
fn explain(mut refusals: Vec<(CallError, &Specialization)>) -> CallError {
    let closest = refusals.iter().map(|(cause, refuser)| closeness(cause, &refuser.signature)).max();
    refusals.retain(|(cause, refuser)| Some(closeness(cause, &refuser.signature)) == closest);
    let mut groups: Vec<(CallError, Vec<_>)> = Vec::new();
    for (cause, Specialization { choices, .. }) in refusals {
        match groups.iter_mut().find(|(known, _)| *known == cause) {
            Some((_, shared)) => shared.retain(|&(name, value)| choices.get(name) == Some(value)),
            None => groups.push((cause, choices.iter().collect())),
        }
    }
    if groups.len() == 1 {
        return groups.remove(0).0;
    }
    let line = |(cause, choices): (CallError, Vec<(&String, &String)>)| {
        let choices: Vec<_> = choices.iter().map(|(name, value)| format!("{name} = {value}")).collect();
        if choices.is_empty() { cause.to_string() } else { format!("with {}: {cause}", choices.join(", ")) }
    };
    CallError::NoSpecialization(groups.into_iter().map(line).collect())
}

/// Binding checks the parameters in order, then the sizes: the later the cause, the more of the call was accepted.
fn closeness(cause: &CallError, signature: &Signature) -> u32 {
    let name = match cause {
        CallError::Signature(BindError::Missing(name) | BindError::Unwanted(name)) => name,
        CallError::Signature(BindError::Element { name, .. } | BindError::Fixed { name, .. }) => name,
        _ => return u32::MAX,
    };
    signature.find(name).map_or(0, |id| id.0)
}
