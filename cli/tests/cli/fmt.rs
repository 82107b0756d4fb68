use crate::workspace::Workspace;
use std::fs;

const UNTIDY: &str = "fn  f( x ){x}";
const TIDY: &str = "fn f(x) { x }\n";

fn read(workspace: &Workspace, name: &str) -> String {
    fs::read_to_string(workspace.path(name)).unwrap()
}

#[test]
fn the_examples_are_formatted() {
    assert_eq!(Workspace::new().succeeds("fmt --check examples"), "");
}

#[test]
fn a_folder_is_searched_and_a_check_writes_nothing() {
    let workspace = Workspace::new();
    fs::create_dir_all(workspace.path("own/mes noyaux é")).unwrap();
    let names = ["own/mes noyaux é/a.tile", "own/.hidden.tile", "own/notes.txt"];
    names.iter().for_each(|name| workspace.write(name, UNTIDY));
    workspace.fails("fmt --check own", "a.tile: not formatted");
    assert_eq!(read(&workspace, names[0]), UNTIDY);
    workspace.succeeds("fmt own");
    assert_eq!(names.map(|name| read(&workspace, name)), [TIDY, UNTIDY, UNTIDY]);
    workspace.succeeds("fmt --check own");
}

#[test]
fn nothing_is_written_if_a_file_cannot_be_read() {
    let workspace = Workspace::new();
    workspace.write("a.tile", UNTIDY);
    workspace.write("b.tile", "fn f( {");
    workspace.write("c.tile", b"// caf\xe9");
    workspace.fails("fmt a.tile b.tile", "b.tile:1:7");
    workspace.fails("fmt a.tile c.tile", "c.tile is not UTF-8");
    workspace.fails("fmt a.tile lost.tile", "lost.tile");
    assert_eq!(read(&workspace, "a.tile"), UNTIDY);
}

#[test]
#[cfg(unix)]
fn links_and_permissions_stay() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let workspace = Workspace::new();
    workspace.write("real.tile", UNTIDY);
    fs::set_permissions(workspace.path("real.tile"), PermissionsExt::from_mode(0o664)).unwrap();
    symlink("real.tile", workspace.path("link.tile")).unwrap();
    workspace.succeeds("fmt link.tile");
    assert!(workspace.path("link.tile").is_symlink() && read(&workspace, "real.tile") == TIDY);
    assert_eq!(fs::metadata(workspace.path("real.tile")).unwrap().permissions().mode() & 0o777, 0o664);
}
