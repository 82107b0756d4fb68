use super::*;
use std::{env, fs, process::Command};
use warploom_runtime::{
    Element, HostTensor, Tensor,
    tuning::{Recording, Results, read_calls},
};

/// A kernel called `lists`, whose `x` is i32. The scripted device sees the first half of it.
fn index_bundle() -> Bundle {
    let mut manifest = manifest(&[scripted("100", 64), scripted("50", 65)]);
    manifest.kernels[0].name = "lists".into();
    manifest.kernels[0].specializations[0].signature.params[0].element = Element::I32;
    bundle_of(manifest)
}

fn indices() -> HostTensor {
    HostTensor::from_fn(Element::I32, &[4, 8], |index| (index * 3) as f64)
}

/// Launches `lists` three times, in two shapes. Gives the module of the last launch.
fn run_a_model(bench: &Bench) -> String {
    let kernel = index_bundle().kernel("lists", &bench.device).unwrap();
    let x = Tensor::upload(&bench.device, &indices(), Stream::DEFAULT).unwrap();
    let y = Tensor::uninitialized(&bench.device, Element::F16, &[4, 8]).unwrap();
    for (rows, factor) in [(4, 1.0), (2, 1.0), (4, 3.0)] {
        let mut arguments = call(x.view().slice(0, 0..rows).unwrap(), y.view().slice(0, 0..rows).unwrap());
        arguments[3] = Value::Float(factor);
        kernel.launch(&arguments, Stream::DEFAULT).unwrap();
    }
    bench.gpu.state().launches.pop().unwrap()
}

#[test]
fn a_recording_keeps_each_distinct_call_with_its_indices() {
    let (bench, recording) = (Bench::new(), Recording::start());
    run_a_model(&bench);
    let calls: Vec<_> = recording.finish().into_iter().filter(|call| call.kernel == "lists").collect();
    assert_eq!(calls.len(), 2);
    let elsewhere = Bench::new();
    elsewhere.tuner().tune(&index_bundle(), &calls[1]).unwrap();
    assert_eq!(elsewhere.gpu.state().input, indices().bytes()[..64]);
}

/// The variables hold for a whole process, so the test runs itself in others.
#[test]
fn the_environment_records_calls_and_says_where_results_are() {
    let bench = Bench::new();
    if let Ok(expected) = env::var("EXPECTED_MODULE") {
        return assert_eq!(run_a_model(&bench), expected);
    }
    let (log, cache) = (bench.folder.path().join("my calls.ron"), bench.folder.path().join("cache"));
    let run = |results: &str, expected: &str| {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["the_environment_records_calls", "--nocapture"]).current_dir(bench.folder.path());
        child.env("WARPLOOM_RECORD", &log).env("WARPLOOM_TUNING", results).env("EXPECTED_MODULE", expected);
        let output = child.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    run("cache", "100");
    assert_eq!(fs::read_to_string(&log).unwrap().lines().count(), 2);

    let (file, mut tuner) = (cache.join("scripted---sm90-10.ron"), bench.tuner());
    tuner.file = Some(file.clone());
    tuner.tune(&index_bundle(), &read_calls(&log).unwrap()[0]).unwrap();
    assert_eq!(bench.gpu.state().input, indices().bytes()[..64]);
    assert_eq!(Results::read(&file).unwrap().unwrap().entries.len(), 1);
    run("cache", "50");
    run("cache/scripted---sm90-10.ron", "50");
    run("off", "100");
    assert_eq!(read_calls(&log).unwrap().len(), 2);

    fs::write(&file, "(format_version: 1,").unwrap();
    assert_eq!(run("cache", "100").matches("these tuning results are damaged").count(), 1);
}

fn tune_lists(bench: &Bench, x: &str) -> Result<Vec<i32>, Error> {
    let y = "Tensor(element: f16, shape: [4, 8])";
    let line = format!(r#"(kernel: "lists", arguments: {{"x": Tensor(element: i32, {x}), "y": {y}}})"#);
    let calls =
        Call::parse_log("calls.ron", &format!("\u{feff}// Blöcke\r\n\r\n// A lone return ends this.\r\t{line}\r\n"))?;
    bench.tuner().tune(&index_bundle(), &calls[0])?;
    Ok(bench.gpu.state().input.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect())
}

#[test]
fn index_tensors_can_be_generated() {
    let lists = tune_lists(&Bench::new(), "shape: [4, 8], contents: Lists(count: 7, below: 12)").unwrap();
    assert!(
        lists
            .chunks(8)
            .all(|list| list[..7].is_sorted_by(|a, b| a < b) && list[0] >= 0 && list[6] < 12 && list[7] == 0),
        "{lists:?}"
    );
    assert_ne!(lists[..8], lists[8..]);
    let counts = tune_lists(&Bench::new(), "shape: [4, 8], contents: Between(5, 6)").unwrap();
    assert_eq!((counts.iter().min(), counts.iter().max()), (Some(&5), Some(&6)));
}

#[test]
fn bad_calls_are_refused_before_any_launch() {
    let bench = Bench::new();
    for (x, expected) in [
        ("shape: [4, 8]", "`x` holds indices or counts, which cannot be random"),
        ("shape: [4, 8], contents: Lists(count: 8, below: 7)", "8 different integers under 7"),
        ("shape: [4, 8], contents: Between(2, 1)", "cannot lie between 2 and 1"),
        ("shape: [4, 8], contents: File(\"gone\")", "`x` has its contents in calls.ron.data"),
        ("shape: [4, 8], strides: [10000000000, 1]", "the limit is 32 GiB"),
        ("shape: [4, 8], strides: [1]", "differ in length"),
        ("shape: [4, 9]", "axis 1 of `y`"),
        ("shape: [4, 8], stride: [8, 1]", "calls.ron: line 4 is not a call"),
    ] {
        assert_refused(tune_lists(&bench, x), expected);
    }
    assert_refused(read_calls(bench.file()), "there is no such file");
    assert!(bench.gpu.state().launches.is_empty());
}
