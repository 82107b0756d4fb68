//! Text to tokens.

use crate::diagnostics::{Error, error};
use crate::habits;
use crate::ssa::Span;
use logos::Logos;

#[derive(Logos, Clone, Copy, Debug, PartialEq)]
#[logos(skip r"[ \t\r\n]+")]
pub enum Kind {
    #[regex(r"//[^\n]*", allow_greedy = true)]
    Comment,
    #[regex(r"[a-zA-Z_[^\x00-\x7f]][a-zA-Z0-9_[^\x00-\x7f]]*")]
    Word,
    #[regex(r"[0-9][0-9_]*|0x[0-9a-fA-F_]+")]
    Int,
    #[regex(r"[0-9][0-9_]*(\.[0-9][0-9_]*([eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+)")]
    Float,
    #[regex(r#""[^"\n]*""#)]
    Text,
    #[regex(r"[-+*/%^&|<>=!]=?|<<=?|>>=?|&&|\|\||->|::|\.\.|[(){}\[\],;:.?]")]
    Symbol,
    End,
}

#[derive(Clone, Copy)]
pub struct Token<'s> {
    pub kind: Kind,
    pub text: &'s str,
    pub span: Span,
}

/// The tokens, without comments and closed by [`Kind::End`].
pub fn tokens<'s>(file: u32, text: &'s str, errors: &mut Vec<Error>) -> Vec<Token<'s>> {
    let mut tokens = Vec::new();
    for (kind, range) in Kind::lexer(text).spanned() {
        let span = Span { file, start: range.start as u32, end: text.ceil_char_boundary(range.end) as u32 };
        let text = &text[span.range()];
        let stray = match kind {
            Ok(Kind::Comment) => continue,
            Ok(Kind::Word) => text.chars().find(|&c| !is_name_character(c)),
            Ok(_) => None,
            Err(()) => text.chars().next(),
        };
        match stray {
            Some('"') => errors.push(*error("this text has no closing `\"` on its line").at(span)),
            Some(c) => errors
                .push(*error(format!("{c:?} is no part of the language")).at(span).advise(habits::for_character(c))),
            None => tokens.extend(kind.map(|kind| Token { kind, text, span })),
        }
    }
    let end = text.trim_end().len() as u32;
    tokens.push(Token { kind: Kind::End, text: "", span: Span { file, start: end, end } });
    tokens
}

/// Some editors save an accent as a combining mark after its letter.
fn is_name_character(c: char) -> bool {
    c == '_' || c.is_alphanumeric() || ('\u{300}'..='\u{36f}').contains(&c)
}

/// The `///` lines just above the line on which `span` starts.
pub fn doc_above(text: &str, span: Span) -> String {
    let above = text[..span.start as usize].rsplit('\n').skip(1);
    let mut lines: Vec<_> = above.map_while(|line| line.trim().strip_prefix("///")).collect();
    lines.reverse();
    lines.iter().map(|line| line.strip_prefix(' ').unwrap_or(line)).collect::<Vec<_>>().join("\n")
}
