//! Tuning from source on the simulator, which checks every candidate and ranks them by their estimates.

use std::path::PathBuf;
use std::{fs, sync::Arc};
use tempfile::TempDir;
use warploom_compiler::{Options, Schedules, compile, pin, search};
use warploom_dsl::Module;
use warploom_runtime::tuning::{Call, Report, Tuner};
use warploom_runtime::{Device, Element, HostTensor, Kernel, Stream, Tensor, Value};
use warploom_simulator::Simulator;

const SOURCE: &str = "
kernel product<T: f16 | bf16>(a: T[M, K], b: T[N, K], out c: T[M, N]) {
    tune BM = 128 | 64, BN = 256 | 64;
    grid m in tiles(M, BM), n in tiles(N, BN) {
        let mut sums = zeros<f32>[BM, BN];
        for k in tiles(K, 64) { sums = dot(a[m, k], b[n, k].t(), sums); }
        c[m, n] = sums as T;
    }
}

kernel rope(inout x: f32[S, 2, D], cosine: f32[S, D], sine: f32[S, D]) {
    tune ROWS = 8 | 16;
    grid s in tiles(S, ROWS), d in tiles(D, 32) {
        let (first, second) = (x[s, 0, d], x[s, 1, d]);
        x[s, 0, d] = first * cosine[s, d] - second * sine[s, d];
        x[s, 1, d] = first * sine[s, d] + second * cosine[s, d];
    }
}

kernel add_gated(inout x: f32[S, D], gate: f32[D], o: f32[S, D]) {
    tune ROWS = 8 | 16;
    grid s in tiles(S, ROWS), d in tiles(D, 32) { x[s, d] = x[s, d] + gate[d] * o[s, d]; }
}";

/// Builds only tiles that are too large for the calls here.
const LARGE_TILES: &str = "\u{feff}// Für große Formen: [1]\r\n[\r\n\t// both types\r\n\t(kernel: \"product\", variants: [(tiles: {\"BM\": 128, \"BN\": 256}, schedule: (cluster: Off))]),\r\n]\r\n";

struct Project {
    folder: TempDir,
    module: Module,
    tuner: Tuner,
}

impl Project {
    fn new(schedules: Option<&str>) -> Self {
        let device: Arc<dyn Device> = Arc::new(Simulator::new(warploom_targets::by_name("sm90").unwrap()));
        let (folder, mut tuner) = (TempDir::new().unwrap(), Tuner::new(&device, Stream::DEFAULT).unwrap());
        tuner.file = Some(folder.path().join("results.ron"));
        let project = Self { folder, module: Module::parse("all.tile", SOURCE).unwrap(), tuner };
        schedules.inspect(|text| fs::write(Schedules::path_for(&project.source()), text).unwrap());
        project
    }

    fn source(&self) -> PathBuf {
        self.folder.path().join("all.tile")
    }

    fn schedules(&self) -> String {
        fs::read_to_string(Schedules::path_for(&self.source())).unwrap()
    }

    fn options(&self) -> Options {
        Options { schedules: Schedules::beside(self.source()).unwrap(), ..Options::for_targets("sm90").unwrap() }
    }

    fn build(&self, kernel: &str) -> Kernel {
        let bundle = compile(&self.module, &Options { kernel: Some(kernel.into()), ..self.options() }).unwrap();
        bundle.kernel(kernel, self.tuner.device()).unwrap().with_results_file(self.tuner.file.clone())
    }

    fn search(&self, call: &Call, breadth: usize) -> Report {
        let report = search(&self.tuner, &self.module, &self.options(), call, breadth).unwrap();
        assert!(report.rejected.is_empty() && !report.measured, "{report}");
        report
    }
}

fn product(m: usize, n: usize, k: usize) -> Call {
    let tensor = |name, rows, columns| format!("\"{name}\": Tensor(element: bf16, shape: [{rows}, {columns}])");
    let arguments = [tensor("a", m, k), tensor("b", n, k), tensor("c", m, n)].join(", ");
    Call::parse_log("test", &format!("(kernel: \"product\", arguments: {{{arguments}}})")).unwrap().remove(0)
}

fn variants(kernel: &Kernel, specialization: usize) -> Vec<String> {
    kernel.manifest().specializations[specialization].variants.iter().map(|variant| variant.module.clone()).collect()
}

fn is_subsequence(part: &str, whole: &str) -> bool {
    let mut rest = whole.chars();
    part.chars().all(|letter| rest.any(|other| other == letter))
}

#[test]
fn a_search_finds_what_was_not_built_and_a_pin_builds_it() {
    let (project, calls) = (Project::new(Some(LARGE_TILES)), [product(64, 64, 128), product(512, 64, 1024)]);
    let before = project.build("product");
    let reports = calls.each_ref().map(|call| project.search(call, 3));
    assert_eq!((reports[0].untuned().tiles["BN"], reports[0].chosen().tiles["BN"]), (256, 64), "{}", reports[0]);
    assert!(reports[0].tried > 10, "{}", reports[0]);
    let resumed = project.search(&calls[0], 3);
    assert_eq!((resumed.tried, resumed.chosen()), (0, reports[0].chosen()));

    assert_eq!(pin(project.source(), &project.module, &reports[..1]).unwrap(), 1);
    assert_eq!(pin(project.source(), &project.module, &reports).unwrap(), 1);
    assert_eq!(pin(project.source(), &project.module, &reports).unwrap(), 0);
    let text = project.schedules();
    assert!(is_subsequence(LARGE_TILES, &text) && !text.replace("\r\n", "").contains('\n'), "{text}");
    assert_eq!(text.matches("kernel:").count(), 2, "{text}");

    let after = project.build("product");
    assert_eq!(variants(&after, 0), variants(&before, 0));
    assert_eq!(variants(&after, 1)[2], variants(&before, 1)[0]);
    for (call, report) in calls.iter().zip(&reports) {
        let selected = after.candidates(&call.placeholders(&after).unwrap()).unwrap()[0].id;
        assert!(report.chosen().names(&report.key, &after, selected), "{report}");
    }
}

#[test]
fn a_first_pin_keeps_the_default_variants_and_a_damaged_file_is_left_alone() {
    let (searched, call) = (Project::new(Some(LARGE_TILES)), product(64, 64, 64));
    searched.search(&call, 1);
    // The stored winner is given a group that no build has.
    let results = searched.tuner.file.as_ref().unwrap();
    fs::write(results, fs::read_to_string(results).unwrap().replacen("group: ", "group: 7", 1)).unwrap();
    let (reports, project) = ([searched.search(&call, 1)], Project::new(None));
    let before = variants(&project.build("product"), 1);
    assert_eq!(pin(project.source(), &project.module, &reports).unwrap(), 1);
    assert_eq!(variants(&project.build("product"), 1)[1..], before);

    let damaged = Project::new(Some("[(kernel: "));
    let error = pin(damaged.source(), &damaged.module, &reports).unwrap_err().to_string();
    assert!(error.contains("all.schedules.ron"), "{error}");
    assert_eq!(damaged.schedules(), "[(kernel: ");
}

#[test]
fn an_unaligned_call_is_searched_among_the_schedules_that_take_it() {
    let report = Project::new(Some(LARGE_TILES)).search(&product(64, 64, 33), 2);
    assert_eq!(report.key.unaligned, ["a", "b"]);
    assert!(report.tried > 2 && report.chosen().schedule.contains("streaming: false"), "{report}");
}

#[test]
fn a_call_that_the_kernel_refuses_is_not_searched() {
    let (project, mut call) = (Project::new(None), product(64, 64, 64));
    call.arguments.remove("b");
    let error = search(&project.tuner, &project.module, &project.options(), &call, 1).unwrap_err();
    assert!(error.to_string().contains("argument `b` is missing"), "{error}");
}

/// Tunes on a cold cache, launches once, and gives the first tensor. Every tensor starts with its own constant.
fn tune_and_launch(name: &str, tensors: [(&[usize], f64); 3]) -> Vec<f64> {
    let (project, stream) = (Project::new(None), Stream::DEFAULT);
    let hosts = tensors.map(|(shape, value)| HostTensor::from_fn(Element::F32, shape, |_| value));
    let tensors = hosts.each_ref().map(|host| Tensor::upload(project.tuner.device(), host, stream).unwrap());
    let (kernel, arguments) = (project.build(name), tensors.each_ref().map(Value::from));
    assert!(project.search(&Call::capture(&kernel, &arguments, stream).unwrap(), 2).tried > 2);
    assert_eq!(tensors.each_ref().map(|tensor| tensor.download(stream).unwrap()), hosts);
    kernel.launch(&arguments, stream).unwrap();
    tensors[0].download(stream).unwrap().to_f64()
}

#[test]
fn kernels_that_work_in_place_are_applied_exactly_once() {
    assert_eq!(tune_and_launch("add_gated", [(&[20, 40], 1.0), (&[40], 2.0), (&[20, 40], 3.0)]), [7.0; 800]);
    // A quarter turn takes (1, 1) to (-1, 1).
    let turned = tune_and_launch("rope", [(&[20, 2, 40], 1.0), (&[20, 40], 0.0), (&[20, 40], 1.0)]);
    assert_eq!(turned, [[-1.0; 40], [1.0; 40]].concat().repeat(20));
}
