//! What makes a source file compile again.

use crate::{cache_entries, compile, kernel, write};
use std::fs;
use tempfile::TempDir;
use warploom_compiler::embed::Cache;

/// Two kernel files, of which one imports a third.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("compiler", "one compiler");
        project.write("kernels/shared.tile", "const FACTOR = 2.0;\n");
        project.write("kernels/importer.tile", &format!("use shared::FACTOR;\n{}", kernel("first", "x[n] * FACTOR")));
        project.write("kernels/alone.tile", &kernel("second", "x[n] + 1.0"));
        project.rebuilt("sm80");
        project
    }

    fn write(&self, file: &str, text: &str) {
        write(self.0.path(), file, text);
    }

    /// Builds, checks the result against one without a cache, and gives the kernels that were compiled anew.
    fn rebuilt(&self, target: &str) -> Vec<String> {
        let [root, compiler, kernels] = ["cache", "compiler", "kernels"].map(|name| self.0.path().join(name));
        let cache = Cache::open(&root, &compiler).unwrap();
        let before = cache_entries(&root);
        let [cached, fresh] =
            [Some(&cache), None].map(|cache| compile(&kernels, target, cache).unwrap().to_bytes().unwrap());
        assert!(cached == fresh);
        let mut names = Vec::new();
        for (entry, _) in cache_entries(&root).difference(&before) {
            let bundle = warploom_runtime::Bundle::from_bytes(fs::read(entry).unwrap()).unwrap();
            names.extend(bundle.manifest().kernels.iter().map(|kernel| kernel.name.clone()));
        }
        names.sort();
        names
    }
}

#[test]
fn an_edit_rebuilds_only_the_kernels_that_it_reaches() {
    let project = Project::new();
    project.write("kernels/alone.tile", &kernel("second", "x[n] + 3.0"));
    assert_eq!(project.rebuilt("sm80"), ["second"]);
    project.write("kernels/shared.tile", "const FACTOR = 4.0;\n");
    assert_eq!(project.rebuilt("sm80"), ["first"]);
    project.write("kernels/alone.schedules.ron", r#"[(kernel: "second", variants: [(tiles: {"B": 256})])]"#);
    assert_eq!(project.rebuilt("sm80"), ["second"]);
}

#[test]
fn saving_the_same_text_with_other_line_ends_rebuilds_nothing() {
    let project = Project::new();
    project.write("kernels/alone.tile", &format!("\u{feff}{}", kernel("second", "x[n] + 1.0").replace('\n', "\r\n")));
    assert_eq!(project.rebuilt("sm80"), [""; 0]);
}

#[test]
fn another_target_or_compiler_rebuilds_everything() {
    let project = Project::new();
    assert_eq!(project.rebuilt("sm90"), ["first", "second"]);
    assert_eq!(project.rebuilt("sm80"), [""; 0]);
    project.write("compiler", "another compiler");
    assert_eq!(project.rebuilt("sm80"), ["first", "second"]);
    assert_eq!(cache_entries(&project.0.path().join("cache")).len(), 3);
}

#[test]
fn a_half_written_entry_is_rebuilt() {
    let project = Project::new();
    for (entry, _) in cache_entries(&project.0.path().join("cache")) {
        let bytes = fs::read(&entry).unwrap();
        fs::write(&entry, &bytes[..bytes.len() / 2]).unwrap();
    }
    assert_eq!(project.rebuilt("sm80"), ["first", "second"]);
}
