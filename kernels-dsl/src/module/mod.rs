//! A source file with all that it imports, and the kernels that it defines.

mod configurations;
mod loader;

use crate::diagnostics::{Diagnostics, Error, error};
use crate::ssa::Span;
use crate::syntax::ast;
use crate::{elaborate, ir};
pub(crate) use loader::{Item, Library, std_module_defining};
pub use loader::{format, read_source};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A parsed source file. Its kernels are type-checked as they are instantiated, or all at once by [`Module::check`].
pub struct Module {
    library: Library,
    kernels: Vec<KernelInfo>,
}

#[derive(Clone, Debug)]
pub struct KernelInfo {
    pub name: String,
    pub doc: String,
    pub span: Span,
    pub specializations: Vec<Specialization>,
}

/// One choice of a kernel's generic types, static parameters and buckets. Its tilings share one signature.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Specialization {
    /// As the source spells them. A static optional tensor is `given` or `absent`, and a type that only absent tensors
    /// have is left out.
    pub choices: BTreeMap<String, String>,
    /// Those that `where` admits, in declared order. There is at least one.
    pub tilings: Vec<Tiling>,
}

/// A value for each `tune` constant.
pub type Tiling = BTreeMap<String, i64>;

impl Module {
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        Self::new(Library::load(path.as_ref())?)
    }

    /// Reads `text` as a file called `name`. It can import only from `std`.
    pub fn parse(name: &str, text: &str) -> Result<Self, Diagnostics> {
        Self::new(Library::parse(name, text)?)
    }

    fn new(library: Library) -> Result<Self, Diagnostics> {
        configurations::check_count(library.kernels()).or_else(|error| library.report(&[*error]))?;
        let (mut kernels, mut errors) = (Vec::new(), Vec::new());
        for kernel in library.kernels() {
            match configurations::list(&library, kernel) {
                Ok(specializations) => {
                    let (name, doc, span) = (kernel.name.text.clone(), kernel.doc.clone(), kernel.name.span);
                    kernels.push(KernelInfo { name, doc, span, specializations });
                }
                Err(found) => errors.extend(found),
            }
        }
        library.report(&errors)?;
        Ok(Self { library, kernels })
    }

    /// The files that were read from disk.
    pub fn files(&self) -> &[PathBuf] {
        &self.library.paths
    }

    /// The text of every file that was parsed, those of `std` included.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.library.sources.iter().map(|source| source.text.as_str())
    }

    pub fn kernels(&self) -> &[KernelInfo] {
        &self.kernels
    }

    /// Type-checks every configuration of every kernel. An error that several share is reported once.
    pub fn check(&self) -> Result<(), Diagnostics> {
        let mut errors: Vec<Error> = Vec::new();
        for (info, kernel) in self.kernels.iter().zip(self.library.kernels()) {
            for error in self.check_kernel(info, kernel) {
                if errors.iter().all(|known| known.span != error.span) {
                    errors.push(error);
                }
            }
        }
        self.library.report(&errors)
    }

    /// An error names the first configuration that has it, unless they all do.
    fn check_kernel(&self, info: &KernelInfo, kernel: &ast::Kernel) -> impl Iterator<Item = Error> {
        let (mut found, mut tried) = (Vec::<(Error, usize)>::new(), 0);
        for (specialization, tiling) in info.configurations() {
            tried += 1;
            let Err(failure) = elaborate::kernel(&self.library, kernel, &specialization.choices, tiling) else {
                continue;
            };
            for error in failure.errors {
                match found.iter_mut().find(|(known, _)| known.span == error.span) {
                    Some((_, count)) => *count += 1,
                    None => found.push((Error { note: specialization.describe(tiling), ..error }, 1)),
                }
            }
            if failure.past_limit {
                break;
            }
        }
        found.into_iter().map(move |(error, count)| Error { note: error.note.filter(|_| count < tried), ..error })
    }

    /// Type-checks one configuration of one of [`Module::kernels`], and gives its Tile IR.
    pub fn instantiate(
        &self,
        kernel: &KernelInfo,
        specialization: &Specialization,
        tiling: &Tiling,
    ) -> Result<ir::Kernel, Diagnostics> {
        let listed = |info: &KernelInfo| {
            let has = |own: &Specialization| own.choices == specialization.choices && own.tilings.contains(tiling);
            info.name == kernel.name && info.specializations.iter().any(has)
        };
        let note = specialization.describe(tiling);
        let Some(position) = self.kernels.iter().position(listed) else {
            let unknown = Error { note, ..*error(format!("`{}` has no such configuration", kernel.name)) };
            return Err(Diagnostics::new(&[], &[unknown]));
        };
        let tree = &self.library.kernels()[position];
        elaborate::kernel(&self.library, tree, &specialization.choices, tiling).map_err(|mut failure| {
            failure.errors.iter_mut().for_each(|error| error.note = note.clone());
            Diagnostics::new(&self.library.sources, &failure.errors)
        })
    }

    /// An error at a place in this module, for later stages to report.
    pub fn error(&self, span: Span, message: impl Into<String>) -> Diagnostics {
        Diagnostics::new(&self.library.sources, &[*error(message).at(span)])
    }

    /// `file:line`.
    pub fn locate(&self, span: Span) -> String {
        let source = &self.library.sources[span.file as usize];
        format!("{}:{}", source.name, source.line(span))
    }
}

impl KernelInfo {
    /// Every tiling of every specialisation.
    pub fn configurations(&self) -> impl Iterator<Item = (&Specialization, &Tiling)> {
        self.specializations.iter().flat_map(|own| own.tilings.iter().map(move |tiling| (own, tiling)))
    }
}

impl Specialization {
    fn describe(&self, tiling: &Tiling) -> Option<String> {
        let choices = self.choices.iter().map(|(name, value)| format!("{name} = {value}"));
        let all: Vec<_> = choices.chain(tiling.iter().map(|(name, value)| format!("{name} = {value}"))).collect();
        (!all.is_empty()).then(|| format!("with {}", all.join(", ")))
    }
}
