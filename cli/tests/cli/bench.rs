#![cfg(target_os = "linux")]

use crate::workspace::{Workspace, scale_call};
use serde_json::{Value, json};

#[test]
fn bench_times_the_selected_variant_or_all_of_them() {
    let workspace = Workspace::new().with_mock_gpu();
    workspace.succeeds("build scale.tile --target sm80,sm90 -o bundle");
    let bench = |options: &str| -> Vec<Value> {
        let printed = workspace.succeeds(&format!("bench {options} --size M=64,N=64 --set factor=2 --json"));
        let report: Value = serde_json::from_str(&printed).unwrap();
        assert_eq!(report["settings"], json!({ "M": "64", "N": "64", "T": "f32", "factor": "2.0" }));
        let fields = |row: &Value| json!([row["target"], row["selected"], row["median_ms"], row["repeats"]]);
        report["variants"].as_array().unwrap().iter().map(fields).collect()
    };
    assert_eq!(bench("bundle"), [json!(["sm90", true, 2.5, 120])]);
    assert_eq!(bench("bundle --target sm80"), [json!(["sm80", true, 2.5, 120])]);
    assert_eq!(bench("scale.tile"), bench("bundle"));
    let all = bench("bundle --all");
    assert_eq!((&all[0][0], all.last().unwrap()), (&json!("sm90"), &json!(["sm80", false, 2.5, 120])));
    workspace.fails("bench bundle --device sim:sm90", "bench needs a GPU");
    workspace.fails("bench bundle --device cuda:2", "there is no GPU 2");
    workspace.fails("bench examples", "manifest.ron");
}

#[test]
fn bench_times_the_calls_of_logs() {
    let workspace = Workspace::new().with_mock_gpu();
    workspace.succeeds("build scale.tile --target sm90 --set T=f16 -o bundle");
    let other = r#"(kernel: "other", arguments: {})"#;
    workspace.write("first", [&scale_call(8, 64), other, &scale_call(9, 64)].join("\n"));
    workspace.write("second", scale_call(8, 64));
    let printed = workspace.succeeds("bench bundle --calls first --calls second --time 50 --json");
    let fields = |row: Value| json!([row["settings"]["log"], row["settings"]["call"], row["variants"][0]["repeats"]]);
    let rows: Vec<_> = printed.lines().map(|line| fields(serde_json::from_str(line).unwrap())).collect();
    assert_eq!(rows, [json!(["first", "1", 20]), json!(["first", "3", 20]), json!(["second", "1", 20])]);

    workspace.write("wrong", scale_call(8, 65));
    workspace.write("foreign", other);
    workspace.fails("bench bundle --calls wrong", "axis 1 of `y`");
    workspace.fails("bench bundle --calls foreign", "none of the calls in foreign");
    workspace.fails("bench scale.tile --calls first", "--calls needs --stock, or a folder");
}

#[test]
#[cfg(feature = "stock")]
fn bench_times_stock_kernels() {
    let options = "--stock --kernel linear --size L=1,M=8,N=64,K=64 --set X=f16,O=f16,activation=0";
    let printed = Workspace::new().with_mock_gpu().succeeds(&format!("bench {options}"));
    assert!(printed.starts_with("linear ") && printed.contains("2.5000"), "{printed}");
}

#[test]
fn devices_lists_gpus_and_simulators() {
    assert!(Workspace::new().succeeds("devices").contains("sim:sm90"));
    let printed = Workspace::new().with_mock_gpu().succeeds("devices");
    let expected = "cuda:1     Mock 1: sm90, 132 SMs, 227 KiB shared per block, PTX up to 8.7; runs sm90 code";
    assert!(printed.contains(expected), "{printed}");
}

#[test]
fn devices_says_which_code_each_gpu_gets_and_why() {
    let workspace = Workspace::new().with_mock_gpu();
    for (name, capability, driver, expected) in [
        ("GeForce GTX 1080", "61", "12080", "compute capability is 6.1, and Warploom needs 7.5"),
        ("GeForce GTX 1660 Ti", "75", "12000", "it has no tensor cores"),
        ("Tesla T4", "75", "12000", "runs sm75 code, which is built for it\ncuda:1"),
        ("Orin", "87", "12060", "runs sm80 code, the best that it can load, as sm87 has none of its own"),
        ("L4", "89", "12000", "runs sm86 code, as sm89 code needs a driver that takes PTX 8.1"),
        ("L4", "89", "12020", "e4m3 by e4m3 run slower code of an older target until the driver takes PTX 8.4"),
        ("H100", "90", "12000", "runs sm90 code, which is built for it"),
        ("Thor", "110", "13000", "runs sm89 code, the best that it can load"),
        ("Future", "130", "14000", "runs sm89 code, the best that it can load"),
    ] {
        let gpu = [("MOCK_CUDA_NAME", name), ("MOCK_CUDA_CAPABILITY", capability), ("MOCK_CUDA_VERSION", driver)];
        let printed = String::from_utf8(workspace.command("devices").envs(gpu).output().unwrap().stdout).unwrap();
        assert!(printed.split("sim:").next().unwrap().contains(expected), "{name}: {printed}");
    }
}
