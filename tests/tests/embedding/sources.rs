//! Which files of a folder are compiled, what is refused, and what their text becomes.

use crate::{assert_mentions, compile, kernel, write};
use warploom_compiler::embed;

/// The launchers' source, or the error.
fn generate(files: &[(&str, &str)]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(file, text)| write(folder.path(), file, text));
    let generated = compile(folder.path(), "sm80", None).and_then(|bundle| embed::generate(&bundle));
    let [(_, launchers), _] = generated.map_err(|error| error.to_string())?;
    Ok(String::from_utf8(launchers).unwrap())
}

#[test]
fn subfolders_are_compiled_and_hidden_files_are_not() {
    let files =
        [("a.tile", &*kernel("top", "x[n]")), ("más allá/b.tile", &kernel("deep", "x[n]")), ("._a.tile", "\0junk")];
    assert_mentions(&generate(&files).unwrap(), &["pub mod top", "pub mod deep"]);
}

#[test]
fn the_mistakes_of_every_file_are_reported() {
    let two_kernels = kernel("first", "missing") + &kernel("second", "absent");
    let error = generate(&[("a.tile", &two_kernels), ("b.tile", &kernel("third", "x[n] +"))]).unwrap_err();
    assert_mentions(&error, &["a.tile:3:", "`missing`", "a.tile:7:", "`absent`", "b.tile:3:"]);
}

#[test]
fn a_folder_that_cannot_mean_what_was_intended_is_refused() {
    let copy = kernel("copy", "x[n]");
    assert_mentions(
        &generate(&[("a.tile", &copy), ("b.tile", &copy)]).unwrap_err(),
        &["a.tile and ", "b.tile both define `copy`"],
    );
    assert_mentions(&generate(&[("a.txt", &copy)]).unwrap_err(), &["has no .tile file with a kernel"]);
    assert_mentions(
        &generate(&[("a.tile", &copy), ("b.schedules.ron", "[]")]).unwrap_err(),
        &["b.schedules.ron would have no effect"],
    );
    assert_mentions(&compile("no such folder".as_ref(), "sm80", None).unwrap_err().to_string(), &["no such folder: "]);
}

#[test]
fn names_that_rust_cannot_tell_apart_are_refused() {
    let error = generate(&[("a.tile", &(kernel("self", "x[n]") + &kernel("self_", "x[n]")))]).unwrap_err();
    assert_mentions(&error, &["`self` and `self_` would both be `self_` in Rust"]);
}

#[test]
fn a_comment_is_shown_as_it_was_written() {
    let source = format!("/// Déjà */ vu.\n/// ```\n/// lone\r/// return \u{202e}\n{}", kernel("copy", "x[n]"));
    let expected = "/// ````text\n/// Déjà */ vu.\n/// ```\n/// lone\n/// return \\u{202e}\n/// ````\n";
    assert_mentions(&generate(&[("a.tile", &source)]).unwrap(), &[expected]);
}
