use crate::workspace::{Workspace, scale_call};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use std::fs;
use warploom_runtime::tuning::Results;

const SCALE: &str = "--device sim:sm90 --size M=9,N=64 --set factor=2";
#[cfg(feature = "stock")]
const MANUAL: &str = include_str!("../../../docs/tuning.md");

const GATHER: &str = "
kernel pick(x: f32[N], places: i32[M], out y: f32[M]) {
    grid m in 0..M { y[m] = x[places[m]]; }
}";

fn reports(workspace: &Workspace, options: &str) -> Vec<Value> {
    let printed = workspace.succeeds(&format!("tune {options} --json"));
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_bundle_is_tuned_once_and_a_report_stores_nothing() {
    let workspace = Workspace::new();
    workspace.succeeds("build scale.tile --target sm80,sm90 --set T=f32 --exhaustive -o bundle");
    assert!(workspace.succeeds(&format!("tune bundle {SCALE} --report")).ends_with("nothing was stored\n"));
    assert!(!workspace.path("tuning").exists());
    workspace.fails(&format!("tune bundle {SCALE} --pin"), "need a .tile file");

    let [first] = &reports(&workspace, &format!("bundle {SCALE}"))[..] else { panic!("there is one call") };
    assert_eq!((&first["key"]["sizes"], &first["measured"]), (&json!({ "M": 9, "N": 64 }), &json!(false)));
    assert!(first["tried"].as_u64().unwrap() > 1 && first["rejected"] == json!([]), "{first}");
    assert_eq!(Results::read(workspace.path("tuning/sim-sm90-sm90-4.ron")).unwrap().unwrap().entries.len(), 1);
    assert_eq!(reports(&workspace, &format!("bundle {SCALE}"))[0]["tried"], 0);
    assert_eq!(&reports(&workspace, &format!("bundle {SCALE} --again"))[0], first);
}

#[test]
fn a_recorded_run_is_searched_and_pinned() {
    let workspace = Workspace::new();
    workspace.write(
        "scale.schedules.ron",
        r#"[(kernel: "scale", variants: [(tiles: {"BM": 16}, schedule: (blocks_per_sm: 8))])]"#,
    );
    workspace.write("calls.ron", format!("{}\n(kernel: \"other\", arguments: {{}})\n", scale_call(8, 64)));
    let printed = workspace.succeeds("tune scale.tile --device sim:sm90 --calls calls.ron --search all --pin");
    assert!(printed.starts_with("scale T=f16 M=8,N=64\n  untuned"), "{printed}");
    assert!(printed.ends_with("pinned 1 new variants in scale.schedules.ron\n"), "{printed}");
    assert!(workspace.succeeds("build scale.tile --target sm90 --set T=f16 -o bundle").contains("sm90=2"));
}

#[test]
fn a_bad_call_does_not_hold_up_the_others() {
    let workspace = Workspace::new();
    workspace.write("calls.ron", [scale_call(8, 65), scale_call(8, 64)].join("\n"));
    let command = "tune scale.tile --device sim:sm90 --calls calls.ron --search 0 --results mine.ron";
    workspace.fails(command, "error: call 1 of 2: cannot launch `scale`: axis 1 of `y`");
    assert_eq!(Results::read(workspace.path("mine.ron")).unwrap().unwrap().entries.len(), 1);
}

#[test]
fn index_tensors_come_from_the_input() {
    let workspace = Workspace::new();
    workspace.write("pick.tile", GATHER);
    let places = [3i32, 0, 1].map(i32::to_le_bytes).concat();
    let tensors = [("places", TensorView::new(Dtype::I32, vec![3], &places).unwrap())];
    workspace.write("places.safetensors", safetensors::serialize(tensors, None).unwrap());
    let command = "pick.tile --device sim:sm80 --search 1 --size M=3,N=4";
    workspace.fails(&format!("tune {command}"), "`places` holds indices or counts");
    assert_eq!(reports(&workspace, &format!("{command} --input places.safetensors"))[0]["rejected"], json!([]));
}

#[test]
fn bad_options_and_files_are_refused() {
    let workspace = Workspace::new();
    workspace.write("damaged.ron", "(format_version: 1,");
    workspace.write("empty.ron", "");
    for (options, expected) in [
        (format!("scale.tile {SCALE} --results damaged.ron"), "damaged.ron: these tuning results are damaged"),
        (format!("scale.tile {SCALE} --results scale.tile/a.ron"), "scale.tile/a.ron"),
        (format!("scale.tile {SCALE} --search most"), "invalid value 'most'"),
        (format!("scale.tile {SCALE} --tolerance nan"), "--tolerance must be 0 or more"),
        (format!("scale.tile {SCALE} --target sm100"), "no code runs on sim:sm90 (sm90): sm100 code needs sm100"),
        (format!("scale.tile {SCALE} --calls empty.ron"), "cannot be used with"),
        ("scale.tile --device sim:sm90 --calls empty.ron".into(), "none of the 0 calls is of scale"),
        (". --stock".into(), "cannot be used with"),
        ("scale.tile --device sim:sm90 --calls empty.ron --kernel conv".into(), "--kernel cannot name `conv`"),
    ] {
        workspace.fails(&format!("tune {options}"), expected);
    }
    assert_eq!(fs::read_to_string(workspace.path("damaged.ron")).unwrap(), "(format_version: 1,");
}

#[cfg(feature = "stock")]
fn listings() -> Vec<&'static str> {
    MANUAL.split("```ron\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

#[test]
#[cfg(feature = "stock")]
fn the_files_in_the_manual_are_sound() {
    let (workspace, listings) = (Workspace::new(), listings());
    workspace.write("calls.ron", listings[0]);
    let found = reports(&workspace, "--stock --device sim:sm90 --calls calls.ron");
    assert_eq!(found.iter().map(|report| &report["rejected"]).collect::<Vec<_>>(), [&json!([]); 2]);
    assert_eq!(Results::parse("manual", listings[1]).unwrap().entries[0].ranking.len(), 2);
}

/// The mock GPU runs nothing, and every candidate takes as long on it.
#[test]
#[cfg(all(target_os = "linux", feature = "stock"))]
fn the_commands_in_the_manual_work() {
    let workspace = Workspace::new().with_mock_gpu();
    ["ops/kernels", "ops/tuning"].iter().for_each(|folder| fs::create_dir_all(workspace.path(folder)).unwrap());
    fs::copy(
        format!("{}/ops/kernels/linear.tile", crate::workspace::REPOSITORY),
        workspace.path("ops/kernels/linear.tile"),
    )
    .unwrap();
    ["calls.ron", "ops/tuning/calls.ron"].iter().for_each(|name| workspace.write(name, listings()[0]));
    for command in MANUAL.lines().filter_map(|line| line.strip_prefix("warploom ")) {
        // All the typical calls would take gigabytes, and a wide search minutes.
        let less = match (command.contains("--stock"), command.contains("--calls")) {
            (true, false) => "--kernel linear_swiglu",
            (false, true) => "--search 0",
            _ => "",
        };
        let printed = workspace.succeeds(&format!("{command} {less}"));
        assert!(printed.contains("2500.0"), "{command}\n{printed}");
    }
}
