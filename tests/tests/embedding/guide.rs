//! Holds the guide to the examples, which the other tests build and run.

use crate::checkout;
use std::fs;
use walkdir::WalkDir;

const GUIDE: &str = include_str!("../../../docs/embedding.md");

/// The arguments of each `warploom` command in the guide.
pub fn commands() -> impl Iterator<Item = &'static str> {
    GUIDE.lines().filter_map(|line| line.strip_prefix("warploom "))
}

#[test]
fn all_code_in_the_guide_comes_from_the_examples() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let files =
        WalkDir::new(checkout().join("examples")).into_iter().filter_entry(|entry| entry.file_name() != "target");
    let sources: Vec<_> =
        files.filter_map(|entry| Some(words(&fs::read_to_string(entry.ok()?.path()).ok()?))).collect();
    let blocks: Vec<_> = GUIDE.split("```").skip(1).step_by(2).filter(|block| !block.starts_with("sh")).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        let code = words(block.split_once('\n').unwrap().1);
        assert!(sources.iter().any(|source| source.contains(&code)), "no example has:\n{block}");
    }
}
