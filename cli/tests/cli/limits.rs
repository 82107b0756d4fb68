//! Input past a limit is refused by name, within 2 GiB of memory.
#![cfg(target_os = "linux")]

use crate::workspace::Workspace;
use std::{fs::File, process::Command};

fn kernel(header: &str, body: &str) -> String {
    format!(
        "kernel k(x: f32[N], out y: f32[N]) {{
            {header} grid i in tiles(N, 8192) {{ let mut v = x[i]; {body} y[i] = v; }}
        }}"
    )
}

#[track_caller]
fn refused(workspace: &Workspace, reason: &str) {
    let capped = "ulimit -d 2097152 && exec \"$0\" build large.tile --target sm80,sm90 -o out";
    let mut shell = Command::new("sh");
    let ran =
        shell.args(["-c", capped, env!("CARGO_BIN_EXE_warploom")]).current_dir(workspace.path("")).output().unwrap();
    let printed = String::from_utf8_lossy(&ran.stderr);
    assert!(ran.status.code() == Some(1) && printed.contains(reason), "{reason}: {}\n{printed:.2000}", ran.status);
}

#[test]
fn large_kernels_are_refused() {
    let doubling: String = (0..30).map(|at| format!("fn g{at}(v) {{ g{0}(g{0}(v)) }}", at + 1)).collect();
    let flags: String = (0..11).map(|at| format!("static flag{at}: bool, ")).collect();
    let tunes: String = (0..8).map(|at| format!("tune B{at} = 1 | 2;")).collect();
    let workspace = Workspace::new();
    for (source, reason) in [
        (kernel("", &format!("v = {}v;", "(".repeat(100_000))), "nested more than 128"),
        (doubling + "fn g30(v) { v }" + &kernel("", "v = g0(v);"), "1000000 steps"),
        (kernel("", "let huge = v.column() + v;"), "more than 1048576 elements"),
        (kernel("", "for const _ in 0..9000 { v *= v; }"), "may have 250000"),
        (kernel(&tunes, "for const _ in 0..500 { v *= v; }"), "more than 100000 operations together"),
        (kernel("", "").replace("out y", &(flags + "out y")), "more than 2048 variants"),
    ] {
        workspace.write("large.tile", source);
        refused(&workspace, reason);
    }
}

#[test]
fn large_files_are_refused() {
    let workspace = Workspace::new();
    workspace.write("large.tile", kernel("", ""));
    for name in ["large.schedules.ron", "large.tile"] {
        File::create(workspace.path(name)).unwrap().set_len(3 << 30).unwrap();
        refused(&workspace, "over the limit of 1048576 bytes");
    }
}
