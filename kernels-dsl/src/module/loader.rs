//! Reading a file and its imports, and resolving the names of their items.

use crate::diagnostics::{Diagnostics, Error, Source, error};
use crate::limits;
use crate::ssa::Span;
use crate::syntax::{self, ast};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

const STD: [(&str, &str); 10] = [
    ("activation", include_str!("../../std/activation.tile")),
    ("formats", include_str!("../../std/formats.tile")),
    ("histogram", include_str!("../../std/histogram.tile")),
    ("math", include_str!("../../std/math.tile")),
    ("norm", include_str!("../../std/norm.tile")),
    ("quantize", include_str!("../../std/quantize.tile")),
    ("rotation", include_str!("../../std/rotation.tile")),
    ("scales", include_str!("../../std/scales.tile")),
    ("selection", include_str!("../../std/selection.tile")),
    ("softmax", include_str!("../../std/softmax.tile")),
];

/// Parsed files, indexed by [`Span::file`]. The first is the one that was asked for.
#[derive(Default)]
pub struct Library {
    pub sources: Vec<Source>,
    pub paths: Vec<PathBuf>,
    files: Vec<File>,
}

struct File {
    tree: ast::File,
    is_std: bool,
    /// What it defines or imports: the defining file and the place there.
    scope: BTreeMap<String, (usize, Slot)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Constant(usize),
    Function(usize),
    Record(usize),
}

#[derive(Clone, Copy)]
pub enum Item<'m> {
    Constant(&'m ast::Constant),
    Function(&'m ast::Function),
    Record(&'m ast::Record),
}

impl Library {
    pub fn load(path: &Path) -> Result<Self, Diagnostics> {
        Self { paths: vec![path.into()], ..Self::default() }.link(&path.display().to_string(), &read_source(path)?)
    }

    pub fn parse(name: &str, text: &str) -> Result<Self, Diagnostics> {
        check_size(name, text.len()).map_err(|error| Diagnostics::new(&[], &[*error]))?;
        Self::default().link(name, text)
    }

    pub fn report(&self, errors: &[Error]) -> Result<(), Diagnostics> {
        if errors.is_empty() { Ok(()) } else { Err(Diagnostics::new(&self.sources, errors)) }
    }

    pub fn kernels(&self) -> &[ast::Kernel] {
        &self.files[0].tree.kernels
    }

    pub fn is_std(&self, span: Span) -> bool {
        self.files[span.file as usize].is_std
    }

    pub fn text(&self, span: Span) -> &str {
        &self.sources[span.file as usize].text[span.range()]
    }

    /// What `name` means in the file that holds `place`.
    pub fn item(&self, place: Span, name: &str) -> Option<Item<'_>> {
        let &(file, slot) = self.files[place.file as usize].scope.get(name)?;
        let tree = &self.files[file].tree;
        Some(match slot {
            Slot::Constant(at) => Item::Constant(&tree.constants[at]),
            Slot::Function(at) => Item::Function(&tree.functions[at]),
            Slot::Record(at) => Item::Record(&tree.records[at]),
        })
    }

    pub fn names(&self, place: Span) -> impl Iterator<Item = &str> {
        self.files[place.file as usize].scope.keys().map(String::as_str)
    }

    pub fn methods<'m>(&'m self, record: &'m ast::Record) -> impl Iterator<Item = &'m ast::Function> {
        let functions = &self.files[record.name.span.file as usize].tree.functions;
        functions.iter().filter(|function| function.owner.as_ref().is_some_and(|owner| owner.text == record.name.text))
    }

    fn link(mut self, name: &str, text: &str) -> Result<Self, Diagnostics> {
        let (mut errors, mut imports) = (Vec::new(), Vec::new());
        self.add(name.into(), text, false, &mut errors);
        let mut next = 0;
        while next < self.files.len() {
            for import in std::mem::take(&mut self.files[next].tree.uses) {
                match self.open(&import, &mut errors) {
                    Ok(from) => imports.extend(import.names.into_iter().map(|name| (from, name))),
                    Err(error) => errors.push(*error.at(import.module.span)),
                }
            }
            next += 1;
        }
        // An item that failed to parse would be reported again by each import of it.
        self.report(&errors)?;
        errors.extend(imports.iter().filter_map(|(from, name)| self.import(*from, name).err()).map(|error| *error));
        self.report(&errors)?;
        Ok(self)
    }

    fn add(&mut self, name: String, text: &str, is_std: bool, errors: &mut Vec<Error>) -> usize {
        let (id, source) = (self.files.len(), Source::new(name, text));
        let tree = syntax::parse(id as u32, &source.text, errors);
        let scope = declare(id, &tree, errors);
        self.sources.push(source);
        self.files.push(File { tree, is_std, scope });
        id
    }

    /// The file that `import` names, which is read if it is new.
    fn open(&mut self, import: &ast::Use, errors: &mut Vec<Error>) -> Result<usize, Box<Error>> {
        let module = import.module.text.as_str();
        let path = self.paths.first().map(|root| root.with_file_name(format!("{module}.tile")));
        let name = match &path {
            _ if import.from_std => format!("std::{module}"),
            Some(path) => path.display().to_string(),
            None => return Err(error("source that is not in a file can import only from `std`")),
        };
        if let Some(known) = self.sources.iter().position(|source| source.name == name) {
            return Ok(known);
        }
        if self.files.len() == limits::FILES {
            return Err(error(format!("a module has at most {} files", limits::FILES)));
        }
        if let Some(path) = path.filter(|_| !import.from_std) {
            let text = read(&path)?;
            self.paths.push(path);
            return Ok(self.add(name, &text, false, errors));
        }
        let Some((_, text)) = STD.iter().find(|(own, _)| *own == module) else {
            let names = STD.map(|(name, _)| name);
            let unknown = error(format!("`std` has no module `{module}`")).help(format!("it has {}", names.join(", ")));
            return Err(unknown.suggest(module, names));
        };
        Ok(self.add(name, text, true, errors))
    }

    fn import(&mut self, from: usize, name: &ast::Name) -> Result<(), Box<Error>> {
        let scope = &self.files[from].scope;
        let Some(&item) = scope.get(&name.text).filter(|(file, _)| *file == from) else {
            let own = scope.iter().filter(|(_, (file, _))| *file == from).map(|(name, _)| name.as_str());
            let missing = error(format!("`{}` does not define `{}`", self.sources[from].name, name.text));
            return Err(missing.at(name.span).suggest(&name.text, own));
        };
        match self.files[name.span.file as usize].scope.insert(name.text.clone(), item) {
            Some(earlier) if earlier != item => Err(defined_twice(name)),
            _ => Ok(()),
        }
    }
}

/// The module of `std` from which `name` could be imported.
pub fn std_module_defining(name: &str) -> Option<&'static str> {
    let defines = |text| declare(0, &syntax::parse(0, text, &mut Vec::new()), &mut Vec::new()).contains_key(name);
    STD.iter().find(|(_, text)| text.contains(name) && defines(text)).map(|&(module, _)| module)
}

fn declare(file: usize, tree: &ast::File, errors: &mut Vec<Error>) -> BTreeMap<String, (usize, Slot)> {
    let constants = tree.constants.iter().enumerate().map(|(at, item)| (&item.name, Slot::Constant(at)));
    let records = tree.records.iter().enumerate().map(|(at, item)| (&item.name, Slot::Record(at)));
    let functions = tree.functions.iter().enumerate().filter(|(_, item)| item.owner.is_none());
    let mut scope = BTreeMap::new();
    for (name, slot) in constants.chain(records).chain(functions.map(|(at, item)| (&item.name, Slot::Function(at)))) {
        if scope.insert(name.text.clone(), (file, slot)).is_some() {
            errors.push(*defined_twice(name));
        }
    }
    let mut members = Vec::new();
    for function in &tree.functions {
        let Some(owner) = &function.owner else { continue };
        members.push((owner.text.as_str(), &function.name));
        let known = matches!(scope.get(&owner.text), Some((_, Slot::Record(_))));
        if !known && errors.is_empty() {
            errors.push(*error(format!("this file has no record `{}`", owner.text)).at(owner.span));
        }
    }
    members.extend(tree.kernels.iter().map(|kernel| ("", &kernel.name)));
    for record in &tree.records {
        members.extend(record.fields.iter().map(|(field, _)| (record.name.text.as_str(), field)));
    }
    let mut seen = BTreeSet::new();
    let repeats = members.iter().filter(|(owner, name)| !seen.insert((owner, &name.text)));
    errors.extend(repeats.map(|(_, name)| *defined_twice(name)));
    scope
}

pub fn defined_twice(name: &ast::Name) -> Box<Error> {
    error(format!("`{}` is defined twice", name.text)).at(name.span).help("rename one of them")
}

/// The text of a source file, as it is saved.
pub fn read_source(path: &Path) -> Result<String, Diagnostics> {
    read(path).map_err(|error| Diagnostics::new(&[], &[*error]))
}

/// The text of a file called `name`, laid out. It keeps its byte order mark, and its lines end as the first one does.
pub fn format(name: &str, text: &str) -> Result<String, Diagnostics> {
    let sources = [Source::new(name.into(), text)];
    let tidy = syntax::lay_out(&sources[0].text).map_err(|errors| Diagnostics::new(&sources, &errors))?;
    Ok(warploom_types::saved_like(text, &tidy))
}

fn read(path: &Path) -> Result<String, Box<Error>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limits::SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| error(format!("cannot read {}: {cause}", path.display())))?;
    check_size(&path.display().to_string(), bytes.len())?;
    String::from_utf8(bytes)
        .map_err(|_| error(format!("{} is not UTF-8 text", path.display())).help("save it as UTF-8"))
}

fn check_size(name: &str, bytes: usize) -> Result<(), Box<Error>> {
    if bytes <= limits::SOURCE_BYTES {
        return Ok(());
    }
    Err(error(format!("{name} is over the limit of {} bytes for a source file", limits::SOURCE_BYTES))
        .help("split it, and import the parts with `use`"))
}
