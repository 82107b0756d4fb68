//! The parser's place in the tokens, and how it recovers from an error.

use super::ast::Name;
use super::lexer::{self, Kind, Token};
use crate::diagnostics::{Error, error};
use crate::ssa::Span;
use crate::{habits, limits};

pub type Parsed<T> = Result<T, Box<Error>>;

const KEYWORDS: [&str; 16] = [
    "as", "const", "else", "false", "fn", "for", "grid", "if", "impl", "in", "kernel", "let", "mut", "record", "true",
    "use",
];

pub struct Parser<'s> {
    pub text: &'s str,
    pub tokens: Vec<Token<'s>>,
    /// For each token, whether its role is such that no space belongs before it.
    pub touching: Vec<bool>,
    pub position: usize,
    pub depth: usize,
    pub errors: Vec<Error>,
}

impl<'s> Parser<'s> {
    /// Gives nothing if the text has stray characters, which are added to `errors`.
    pub fn new(file: u32, text: &'s str, errors: &mut Vec<Error>) -> Option<Self> {
        let known = errors.len();
        let tokens = lexer::tokens(file, text, errors);
        let touching = vec![false; tokens.len()];
        (errors.len() == known).then_some(Self { text, tokens, touching, position: 0, depth: 0, errors: Vec::new() })
    }

    /// Notes that the next token belongs right after the last.
    pub fn touch(&mut self) {
        self.touching[self.position] = true;
    }

    pub fn ahead(&self, distance: usize) -> Token<'s> {
        self.tokens[(self.position + distance).min(self.tokens.len() - 1)]
    }

    pub fn peek(&self) -> Token<'s> {
        self.ahead(0)
    }

    pub fn last_span(&self) -> Span {
        self.tokens[self.position.saturating_sub(1)].span
    }

    pub fn advance(&mut self) -> Token<'s> {
        let token = self.peek();
        self.position += usize::from(token.kind != Kind::End);
        token
    }

    pub fn at(&self, text: &str) -> bool {
        self.peek().text == text
    }

    pub fn at_end(&self) -> bool {
        self.peek().kind == Kind::End
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.at(text);
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    /// A `;` that is missing at the end of a line is reported there, and the next line is read as usual.
    pub fn semicolon(&mut self) -> Parsed<()> {
        let last = self.last_span();
        let line_ends = self.text[last.to(self.peek().span).range()].contains('\n');
        if !self.at(";") && (line_ends || self.at("}")) {
            self.errors.push(*error("expected `;` after this").at(last).help("end the statement with `;`"));
            return Ok(());
        }
        self.expect(";")
    }

    pub fn expected(&self, what: &str) -> Box<Error> {
        let found = if self.at_end() { "the end of the file".into() } else { format!("`{}`", self.peek().text) };
        let behind = |distance| self.position.checked_sub(distance).map_or("", |at: usize| self.tokens[at].text);
        let advice = habits::for_syntax([behind(2), behind(1), self.peek().text, self.ahead(1).text]);
        error(format!("expected {what}, found {found}")).at(self.peek().span).advise(advice)
    }

    pub fn at_name(&self) -> bool {
        self.peek().kind == Kind::Word && !KEYWORDS.contains(&self.peek().text)
    }

    pub fn name(&mut self) -> Parsed<Name> {
        if self.at_name() { Ok(self.token_as_name()) } else { Err(self.expected("a name")) }
    }

    pub fn token_as_name(&mut self) -> Name {
        let token = self.advance();
        Name { text: token.text.into(), span: token.span }
    }

    pub fn integer(&mut self) -> Parsed<i64> {
        if self.peek().kind != Kind::Int {
            return Err(self.expected("a whole number"));
        }
        let token = self.advance();
        let digits = token.text.replace('_', "");
        let value = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| i64::from_str_radix(hex, 16));
        value.map_err(|_| error("this number does not fit in an i64").at(token.span))
    }

    /// Items with commas between them, up to and including `close`.
    pub fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let (mut items, first) = (Vec::new(), self.position);
        while !self.eat(close) {
            if items.len() == limits::PARTS {
                return Err(error(format!("a list has at most {} entries", limits::PARTS)).at(self.peek().span));
            }
            items.push(self.nested(&mut item)?);
            if !self.at(close) && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        // Only a record's braces have spaces inside.
        let is_tight = close != "}" || self.tokens[first - 2].text == "::";
        self.touching[first] |= is_tight;
        self.touching[self.position - 1] |= is_tight;
        Ok(items)
    }

    /// One or more items with `separator` between them.
    pub fn separated<T>(&mut self, separator: &str, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn after<T>(&mut self, text: &str, item: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<Option<T>> {
        self.eat(text).then(|| item(self)).transpose()
    }

    /// Counts one more level of the tree, until the enclosing [`Self::nested`] returns.
    pub fn deepen(&mut self) -> Parsed<()> {
        self.depth += 1;
        if self.depth <= limits::NESTING {
            return Ok(());
        }
        Err(error(format!("this is nested more than {} deep", limits::NESTING))
            .at(self.peek().span)
            .help("name some of the parts with `let`"))
    }

    pub fn nested<T>(&mut self, item: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let depth = self.depth;
        let result = self.deepen().and_then(|()| item(self));
        self.depth = depth;
        result
    }

    /// Runs `item`. If it fails, records why and skips the statement or item that it started on.
    pub fn recover(&mut self, item: impl FnOnce(&mut Self) -> Parsed<()>) {
        let start = self.position;
        let Err(error) = self.nested(item) else { return };
        if self.errors.last().is_none_or(|last| last.span != error.span) {
            self.errors.push(*error);
        }
        let failed_at = std::mem::replace(&mut self.position, start);
        let mut open = 0;
        while !(self.at_end() || self.at("}") && open == 0 && self.position > start) {
            let text = self.advance().text;
            open += i32::from(text == "{") - i32::from(text == "}");
            if open <= 0 && matches!(text, ";" | "}") && self.position > failed_at && !self.at("else") {
                self.eat(";");
                break;
            }
        }
    }
}
