use crate::workspace::Workspace;
use std::{env, fs, path::PathBuf};

#[test]
#[ignore = "needs WARPLOOM_VECTORS"]
fn simulate_passes_a_case_and_fails_it_once_an_answer_is_wrong() {
    let case = PathBuf::from(env::var_os("WARPLOOM_VECTORS").unwrap()).join("ptx/sm90_bf16_b_nk");
    let workspace = Workspace::new();
    let read = |extension| fs::read(case.with_extension(extension)).unwrap();
    ["json", "ptx", "safetensors"]
        .into_iter()
        .for_each(|extension| workspace.write(&format!("case.{extension}"), read(extension)));
    assert!(workspace.succeeds("simulate case.json").contains("elements match"));

    let mut tensors = read("safetensors");
    *tensors.last_mut().unwrap() ^= 0x40;
    workspace.write("case.safetensors", tensors);
    workspace.fails("simulate case.json", "error:");
}
