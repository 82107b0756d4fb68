//! Lays out source text. The author's line breaks stay; spaces, indentation and blank lines are made regular.

use super::cursor::Parser;
use super::lexer::{Kind, Token};
use crate::diagnostics::Error;

const STEP: usize = 4;

/// Takes and gives text whose lines end in `\n`.
pub fn lay_out(text: &str) -> Result<String, Vec<Error>> {
    let mut errors = Vec::new();
    let Some(mut parser) = Parser::new(0, text, &mut errors) else { return Err(errors) };
    parser.file();
    if !parser.errors.is_empty() {
        return Err(parser.errors);
    }
    let mut page = Page { text: String::new(), indent: 0, levels: vec![Level::default()] };
    let mut written = 0;
    for (at, token) in parser.tokens.iter().enumerate() {
        let before = &parser.tokens[..at];
        let last = before.last().map_or("", |last| last.text);
        let gap = &text[written..token.span.start.max(written as u32) as usize];
        if at == 0 || token.kind == Kind::End || gap.contains('\n') {
            page.start_line(gap, last, token.text);
        } else if !parser.touching[at] && !always_touch(last, token.text) || would_merge(before, token) {
            page.text.push(' ');
        }
        page.write(last, token.text);
        written = token.span.end as usize;
    }
    Ok(page.text)
}

fn always_touch(left: &str, right: &str) -> bool {
    matches!(left, "." | "::")
        || matches!(right, "." | "::" | "," | ";" | ":" | "?" | "[")
        || (left, right) == ("{", "}")
}

/// `| |` is not `||`, and `t.0 .1` holds no fraction.
fn would_merge(before: &[Token], next: &Token) -> bool {
    match before {
        [.., number, point] if number.kind == Kind::Int && point.text == "." => next.kind == Kind::Int,
        [.., last] => (last.text, next.text) == ("|", "|"),
        [] => false,
    }
}

fn opens(token: &str) -> bool {
    matches!(token, "(" | "[" | "{")
}

fn closes(token: &str) -> bool {
    matches!(token, ")" | "]" | "}" | "")
}

struct Page<'s> {
    text: String,
    /// Of the current line.
    indent: usize,
    levels: Vec<Level<'s>>,
}

/// An open bracket, or the file.
#[derive(Default)]
struct Level<'s> {
    /// The indentation of the closing bracket, and of the lines inside.
    outer: usize,
    inner: usize,
    /// Whether the first entry shares the line of the opening bracket.
    hangs: bool,
    /// The first token of the current statement or entry, and the indentation that a block in it returns to.
    head: &'s str,
    anchor: usize,
}

impl Level<'_> {
    /// Whether a statement or an entry starts after the token `last`.
    fn starts_after(&self, last: &str) -> bool {
        matches!(last, "" | ";" | "}")
            || opens(last)
            || last == "," && !matches!(self.head, "grid" | "tune" | "kernel" | "fn")
    }
}

impl<'s> Page<'s> {
    fn level(&mut self) -> &mut Level<'s> {
        self.levels.last_mut().expect("the parser has matched the brackets")
    }

    /// Writes the comments and blank lines of `gap`, which lies between the tokens `last` and `next`.
    fn start_line(&mut self, gap: &str, last: &str, next: &str) {
        let level = self.level();
        level.hangs &= !opens(last);
        let continues = !level.starts_after(last) && !closes(next);
        let (inner, outer) = (level.inner + if continues && !level.hangs { STEP } else { 0 }, level.outer);
        if !closes(next) && (!continues || last == "=") {
            level.anchor = inner;
        }

        let mut lines = gap.split('\n');
        if !last.is_empty() {
            let rest = lines.next().unwrap_or_default().trim_end();
            // Comments at the ends of lines may have been aligned.
            let spaces = (rest.len() - rest.trim_start().len()).max(1).min(rest.len());
            self.text += &format!("{:spaces$}{}\n", "", rest.trim_start());
        }
        let mut lines: Vec<&str> = lines.map(str::trim).collect();
        lines.pop_if(|own| own.is_empty());
        lines.dedup_by(|line, above| line.is_empty() && above.is_empty());
        lines.pop_if(|line| line.is_empty() && closes(next));
        let starts_blank = (last.is_empty() || opens(last)) && lines.first() == Some(&"");
        for line in &lines[usize::from(starts_blank)..] {
            self.text += &format!("{:indent$}{line}\n", "", indent = if line.is_empty() { 0 } else { inner });
        }
        self.indent = if closes(next) { outer } else { inner };
        self.text += &" ".repeat(self.indent);
    }

    fn write(&mut self, last: &str, token: &'s str) {
        let (indent, level) = (self.indent, self.level());
        if level.starts_after(last) {
            level.head = token;
        }
        if opens(token) {
            let outer = if token == "{" { level.anchor } else { indent };
            self.levels.push(Level { outer, inner: outer + STEP, hangs: token != "{", head: "", anchor: outer });
        } else if closes(token) {
            self.levels.pop();
        } else if let [.., around, own] = &mut self.levels[..]
            && last == "("
            && own.hangs
            && matches!(around.head, "kernel" | "fn")
        {
            // Parameters that run on stand apart from the body.
            own.inner += STEP;
        }
        self.text += token;
    }
}
