//! Errors in source files, and how they are shown.

use crate::limits;
use crate::ssa::Span;
use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use std::fmt;

/// One or more errors, rendered with their source lines. `Display` gives plain text.
#[derive(Clone)]
pub struct Diagnostics {
    plain: String,
    coloured: String,
    count: usize,
}

/// One error, before it is rendered.
#[derive(Clone, Debug, Default)]
pub(crate) struct Error {
    pub message: String,
    pub span: Option<Span>,
    pub help: Option<String>,
    /// The outermost call through which the error was reached.
    pub call: Option<Span>,
    pub note: Option<String>,
}

/// A file's text, with no byte order mark and no carriage return.
pub(crate) struct Source {
    pub name: String,
    pub text: String,
}

impl Diagnostics {
    pub(crate) fn new(sources: &[Source], errors: &[Error]) -> Self {
        let groups: Vec<_> = errors.iter().take(limits::ERRORS).map(|error| error.group(sources)).collect();
        let render = |renderer: Renderer| {
            let mut parts: Vec<_> = groups.iter().map(|group| renderer.render(std::slice::from_ref(group))).collect();
            if errors.len() > groups.len() {
                parts.push(format!("and {} more errors", errors.len() - groups.len()));
            }
            parts.join("\n\n")
        };
        Self { plain: render(Renderer::plain()), coloured: render(Renderer::styled()), count: errors.len() }
    }

    /// The text with ANSI colours, for a terminal.
    pub fn coloured(&self) -> &str {
        &self.coloured
    }

    /// How many errors there are.
    pub fn count(&self) -> usize {
        self.count
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plain)
    }
}

/// The same as `Display`, so that `unwrap` in a build script shows the source lines.
impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Diagnostics {}

pub(crate) fn error(message: impl Into<String>) -> Box<Error> {
    Box::new(Error { message: message.into(), ..Error::default() })
}

impl Error {
    /// Places the error, unless something more exact has done so.
    pub fn at(mut self: Box<Self>, span: Span) -> Box<Self> {
        self.span.get_or_insert(span);
        self
    }

    pub fn help(mut self: Box<Self>, help: impl Into<String>) -> Box<Self> {
        self.help = Some(help.into());
        self
    }

    /// Replaces the help, if there is better.
    pub fn advise(self: Box<Self>, advice: Option<&str>) -> Box<Self> {
        advice.into_iter().fold(self, Self::help)
    }

    /// Offers the one of `known` that is nearest to `wrong`, if any is near.
    pub fn suggest<'a>(self: Box<Self>, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Box<Self> {
        let length = wrong.chars().count();
        let distance = |name: &str| strsim::osa_distance(&wrong.to_lowercase(), &name.to_lowercase());
        let nearest = known
            .into_iter()
            .filter(|name| length <= 64 && name.chars().count().abs_diff(length) <= 4)
            .map(|name| (distance(name), name))
            .min_by_key(|&(distance, _)| distance);
        match nearest {
            Some((distance, name)) if distance <= (length + 1) / 3 => self.help(format!("did you mean `{name}`?")),
            _ => self,
        }
    }

    fn group<'a>(&'a self, sources: &'a [Source]) -> Group<'a> {
        let mut group = Group::with_title(Level::ERROR.primary_title(&self.message));
        let snippet = |span: Span| {
            let source = &sources[span.file as usize];
            Snippet::source(&source.text).path(&source.name)
        };
        if let Some(span) = self.span {
            group = group.element(snippet(span).annotation(AnnotationKind::Primary.span(span.range())));
        }
        if let Some(call) = self.call {
            let annotation = AnnotationKind::Context.span(call.range()).label("reached through this call");
            group = group.element(snippet(call).annotation(annotation));
        }
        group
            .elements(self.note.iter().map(|note| Level::NOTE.message(note)))
            .elements(self.help.iter().map(|help| Level::HELP.message(help)))
    }
}

impl Source {
    pub fn new(name: String, text: &str) -> Self {
        Self { name, text: warploom_types::plain_text(text) }
    }

    pub fn line(&self, span: Span) -> usize {
        self.text.bytes().take(span.start as usize).filter(|&byte| byte == b'\n').count() + 1
    }
}

impl Span {
    pub(crate) fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }

    pub(crate) fn to(self, last: Span) -> Span {
        Span { end: last.end, ..self }
    }
}

/// Such as "1 axis" or "2 axes".
pub(crate) fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
