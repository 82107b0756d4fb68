//! What `export` writes and refuses. The end-to-end tests build its crates.

use crate::workspace::Workspace;
use std::{fs, process::Command};
use warploom_runtime::Bundle;

fn bundle(workspace: &Workspace, path: &str) -> Bundle {
    Bundle::from_bytes(fs::read(workspace.path(path)).unwrap()).unwrap()
}

#[test]
fn cubins_are_added_on_request_for_the_architecture_of_each_module() {
    let workspace = Workspace::new();
    workspace.succeeds("export scale.tile --target sm90,sm80 -o plain");
    workspace.succeeds("export scale.tile --target sm90,sm80 -o assembled --cubin");
    let [plain, assembled] =
        ["plain", "assembled"].map(|name| bundle(&workspace, &format!("{name}/src/kernels.bundle")));
    assert_eq!((plain.targets(), plain.manifest()), (vec!["sm80", "sm90"], assembled.manifest()));
    for variant in &plain.manifest().kernels[0].specializations[0].variants {
        assert_eq!(plain.cubin(&variant.module).unwrap(), None);
        assert_eq!(plain.ptx(&variant.module).unwrap(), assembled.ptx(&variant.module).unwrap());
        workspace.write("module.cubin", assembled.cubin(&variant.module).unwrap().unwrap());
        let listing = Command::new("cuobjdump").arg("-sass").arg(workspace.path("module.cubin")).output().unwrap();
        let listing = String::from_utf8(listing.stdout).unwrap();
        assert!(listing.contains(&format!("code for sm_{}", variant.target.capability)), "{listing}");
        assert!(listing.contains(&variant.entry), "{listing}");
    }
}

#[test]
fn cubins_without_ptxas_are_refused_before_anything_is_written() {
    let workspace = Workspace::new();
    let output =
        workspace.command("export scale.tile --target sm80 -o out --cubin").env("PATH", "/nowhere").output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("nvidia-cuda-nvcc"));
    assert!(!output.status.success() && !workspace.path("out").exists());
}

#[test]
fn only_an_earlier_export_is_replaced() {
    let workspace = Workspace::new();
    workspace.fails("export scale.tile --target sm80 -o examples", "neither an empty folder nor an earlier export");
    workspace.succeeds("export scale.tile --target sm80 -o out");
    workspace.write("out/README.md", "mine");
    workspace.succeeds("export scale.tile --target sm86 -o out");
    workspace.write("scale.tile", "kernel broken(");
    workspace.fails("export scale.tile --target sm80 -o out", "scale.tile:1:");
    assert_eq!(bundle(&workspace, "out/src/kernels.bundle").targets(), ["sm86"]);
    assert_eq!(fs::read_to_string(workspace.path("out/README.md")).unwrap(), "mine");
}

#[test]
fn a_folder_whose_name_suits_no_crate_needs_a_name() {
    let workspace = Workspace::new();
    workspace.fails("export scale.tile --target sm80 -o données", "give --name");
    workspace.succeeds("export scale.tile --target sm80 -o données --name data");
    assert!(fs::read_to_string(workspace.path("données/Cargo.toml")).unwrap().contains("name = \"data\""));
}

#[test]
#[cfg(feature = "stock")]
fn the_stock_operators_are_narrowed_to_the_target() {
    let (workspace, stock) = (Workspace::new(), warploom_ops::bundle());
    let target = stock.targets()[0];
    workspace.succeeds(&format!("export --stock --target {target} -o out"));
    let exported = bundle(&workspace, "out/warploom/ops/kernels.bundle");
    assert_eq!((exported.targets(), exported.manifest().kernels.len()), (vec![target], stock.manifest().kernels.len()));
    for lacked in warploom_targets::all().iter().filter(|own| !stock.targets().contains(&&*own.name)) {
        workspace.fails(&format!("export --stock --target {target},{} -o out", lacked.name), "reinstall it with");
    }
}
