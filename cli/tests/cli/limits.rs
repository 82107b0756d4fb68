//! Input past a limit is refused by name, and large input below it is built, within 2 GiB of memory.
#![cfg(target_os = "linux")]

use crate::workspace::Workspace;
use std::fs::{self, File};
use std::process::{Command, Output};

fn kernel(header: &str, body: &str) -> String {
    format!(
        "kernel k(x: f32[N], out y: f32[N]) {{
            {header} grid i in tiles(N, 8192) {{ let mut v = x[i]; {body} y[i] = v; }}
        }}"
    )
}

fn build_capped(workspace: &Workspace) -> Output {
    let capped = "ulimit -d 2097152 && exec \"$0\" build large.tile --target sm80,sm90 -o out";
    let mut shell = Command::new("sh");
    shell.args(["-c", capped, env!("CARGO_BIN_EXE_warploom")]).current_dir(workspace.path("")).output().unwrap()
}

#[track_caller]
fn refused(workspace: &Workspace, reason: &str) {
    let ran = build_capped(workspace);
    let printed = String::from_utf8_lossy(&ran.stderr);
    assert!(ran.status.code() == Some(1) && printed.contains(reason), "{reason}: {}\n{printed:.2000}", ran.status);
}

#[test]
fn large_kernels_are_refused() {
    let doubling: String = (0..30).map(|at| format!("fn g{at}(v) {{ g{0}(g{0}(v)) }}", at + 1)).collect();
    let flags: String = (0..11).map(|at| format!("static flag{at}: bool, ")).collect();
    let tunes: String = (0..8).map(|at| format!("tune B{at} = 1 | 2;")).collect();
    let tensors: String = (0..130).map(|at| format!("x{at}: f32[A, B, C, N], ")).collect();
    let reads: String = (0..130).map(|at| format!("v += x{at}[1, 1, 1, i];")).collect();
    let workspace = Workspace::new();
    for (source, reason) in [
        (kernel("", &format!("v = {}v;", "(".repeat(100_000))), "nested more than 128"),
        (doubling + "fn g30(v) { v }" + &kernel("", "v = g0(v);"), "1000000 steps"),
        (kernel("", "let huge = v.column() + v;"), "more than 1048576 elements"),
        (kernel("", "for const _ in 0..9000 { v *= v; }"), "may have 250000"),
        (kernel(&tunes, "for const _ in 0..500 { v *= v; }"), "more than 100000 operations together"),
        (kernel("", "").replace("out y", &(flags + "out y")), "more than 2048 variants"),
        (kernel("", &reads).replace("8192", "128").replace("out y", &(tensors + "out y")), "may pass 4096"),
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

#[test]
fn ten_attention_loops_take_at_most_ten_times_the_code_of_one() {
    let code_bytes = |loops: u32| {
        let workspace = Workspace::new();
        let source = format!(
            "kernel k(q: f16[L, M, 64], kv: f16[L, S, 64], out y: f16[M, 64]) {{
                grid m in tiles(M, 128) {{
                    let mut sums = zeros<f32>[128, 64];
                    let mut top = zeros<f32>[128, 1];
                    for const l in 0..{loops} {{
                        for j in tiles(S, 64) {{
                            let scores = dot(q[l, m, ..], kv[l, j, ..].t());
                            let higher = max(top, max(scores, axis = 1));
                            sums = dot(exp2(scores - higher) as f16, kv[l, j, ..], sums * exp2(top - higher));
                            top = higher;
                        }}
                    }}
                    y[m, ..] = sums as f16;
                }}
            }}"
        );
        workspace.write("large.tile", source);
        let ran = build_capped(&workspace);
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
        fs::read_dir(workspace.path("out")).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>()
    };
    let [one, ten] = [1, 10].map(code_bytes);
    assert!(one < ten && ten <= 10 * one, "{one} and {ten} bytes");
}
