use anyhow::{Context, Result, ensure};
use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};
use walkdir::{DirEntry, WalkDir};

#[derive(clap::Args)]
pub struct Fmt {
    /// .tile files, or folders to search for them
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// Change nothing, and fail if a file would change
    #[arg(long)]
    check: bool,
}

impl Fmt {
    pub fn execute(self) -> Result<()> {
        // Nothing is written unless every file can be read and parsed.
        let mut changes = Vec::new();
        for file in self.files()? {
            let text = warploom_dsl::read_source(&file)?;
            let formatted = warploom_dsl::format(&file.display().to_string(), &text)?;
            changes.extend((formatted != text).then_some((file, formatted)));
        }
        for (file, formatted) in &changes {
            if !self.check {
                replace(file, formatted).with_context(|| format!("cannot write {}", file.display()))?;
            }
            say!("{}: {}", file.display(), if self.check { "not formatted" } else { "formatted" })?;
        }
        ensure!(!self.check || changes.is_empty(), "run `warploom fmt` without --check to format these files");
        Ok(())
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let is_named = |entry: &DirEntry| entry.depth() == 0;
        let is_shown = |entry: &DirEntry| is_named(entry) || !entry.file_name().as_encoded_bytes().starts_with(b".");
        let mut files = Vec::new();
        for entry in
            self.paths.iter().flat_map(|path| WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_shown))
        {
            let entry = entry?;
            if entry.path().is_file() && (is_named(&entry) || entry.path().extension() == Some("tile".as_ref())) {
                files.push(entry.into_path());
            }
        }
        Ok(files)
    }
}

/// In one step, so that a full disk or an interruption leaves the old text. A link stays a link.
fn replace(file: &Path, text: &str) -> Result<()> {
    let file = file.canonicalize()?;
    let permissions = fs::metadata(&file)?.permissions();
    ensure!(!permissions.readonly(), "it is read-only");
    let mut draft = tempfile::NamedTempFile::new_in(file.parent().expect("a file is in a folder"))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(permissions)?;
    draft.persist(file)?;
    Ok(())
}
