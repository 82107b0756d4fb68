//! Names and comments from kernel source, made safe to write into Rust.

use super::Error;
use itertools::Itertools;
use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use std::collections::BTreeMap;
use unicode_ident::{is_xid_continue, is_xid_start};

/// The nearest thing to `name` that Rust takes as an identifier.
pub fn identifier(name: &str) -> Ident {
    let mut name = name.replace(|letter| !is_xid_continue(letter), "_");
    if !name.starts_with(|letter| letter == '_' || is_xid_start(letter)) {
        name.insert(0, '_');
    }
    // These cannot be raw.
    if ["_", "crate", "self", "Self", "super"].contains(&&*name) {
        name.push('_');
    }
    // syn does not know the keyword of the 2024 edition.
    let plain = syn::parse_str(&name).ok().filter(|_| name != "gen");
    plain.unwrap_or_else(|| Ident::new_raw(&name, Span::call_site()))
}

/// Refuses names of one scope that [`identifier`] would make equal.
pub fn check_distinct<'a>(names: impl Iterator<Item = &'a str>) -> Result<(), Error> {
    let mut seen = BTreeMap::new();
    for name in names {
        let in_rust = identifier(name);
        if let Some(earlier) = seen.insert(in_rust.clone(), name) {
            return Err(Error::Refused(format!(
                "`{earlier}` and `{name}` would both be `{in_rust}` in Rust; rename one"
            )));
        }
    }
    Ok(())
}

/// A doc comment, of Markdown that we wrote.
pub fn doc(markdown: &str) -> TokenStream {
    let lines = markdown.lines().map(|line| format!(" {line}"));
    quote!(#(#[doc = #lines])*)
}

/// Markdown that shows `text` as it is, so that none of it becomes a doc-test, a link or HTML.
pub fn verbatim(text: &str) -> String {
    let longest_run = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    // rustc refuses a lone carriage return, and the marks that reorder text.
    let is_refused = |letter| matches!(letter, '\r' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown = text
        .chars()
        .map(|letter| if is_refused(letter) { letter.escape_unicode().to_string() } else { letter.into() })
        .join("");
    format!("{fence}text\n{shown}\n{fence}")
}
