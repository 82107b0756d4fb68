//! Options of the form `NAME=VALUE,NAME=VALUE`.

use anyhow::{Context, Result, ensure};
use std::{collections::BTreeMap, fmt::Display, str::FromStr};

pub fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<(String, T)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    let value = value.trim().parse().map_err(|cause| anyhow::anyhow!("{cause}"))?;
    Ok((name.trim().to_owned(), value))
}

/// Refuses a name that is given twice, or is not among `known`.
pub fn to_map<T: Clone>(option: &str, pairs: &[(String, T)], known: &[&str]) -> Result<BTreeMap<String, T>> {
    let mut map = BTreeMap::new();
    for (name, value) in pairs {
        check_known(option, name, known)?;
        ensure!(map.insert(name.clone(), value.clone()).is_none(), "{option} names `{name}` twice");
    }
    Ok(map)
}

pub fn check_known(option: &str, name: &str, known: &[&str]) -> Result<()> {
    let mut choices = known.to_vec();
    choices.sort_unstable();
    choices.dedup();
    let choices = if choices.is_empty() { "nothing here".to_owned() } else { choices.join(", ") };
    ensure!(known.contains(&name), "{option} cannot name `{name}`; it can name {choices}");
    Ok(())
}

pub fn show(pairs: impl IntoIterator<Item = (impl Display, impl Display)>) -> String {
    pairs.into_iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",")
}
