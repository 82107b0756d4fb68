use crate::workspace::Workspace;
use safetensors::{Dtype, SafeTensors, tensor::TensorView};

fn bytes(values: [f32; 6]) -> Vec<u8> {
    values.map(f32::to_le_bytes).concat()
}

fn workspace_with_input() -> Workspace {
    let workspace = Workspace::new();
    let x = bytes([1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let tensors = [("x", TensorView::new(Dtype::F32, vec![2, 3], &x).unwrap())];
    workspace.write("in.safetensors", safetensors::serialize(tensors, None).unwrap());
    workspace
}

#[test]
fn inputs_and_outputs_keep_their_meaning_in_any_layout() {
    let workspace = workspace_with_input();
    for layout in ["x=01", "x=10", "y=10"] {
        workspace.succeeds(&format!(
            "run scale.tile --device sim:sm90 --input in.safetensors --set factor=-2 --layout {layout} --output out"
        ));
        let file = std::fs::read(workspace.path("out")).unwrap();
        let y = SafeTensors::deserialize(&file).unwrap().tensor("y").unwrap();
        assert_eq!((y.shape(), y.data()), (&[2, 3][..], &*bytes([-2.0, -4.0, -6.0, -8.0, -10.0, -12.0])));
    }
}

#[test]
fn all_checks_every_variant() {
    let printed = Workspace::new().succeeds("run scale.tile --size M=37,N=72 --set T=f16,factor=3 --all --exhaustive");
    assert!(printed.contains("BM=8") && printed.contains("BM=16") && printed.matches(": ok").count() >= 2, "{printed}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_gpu_that_computes_nothing_is_a_mismatch() {
    Workspace::new().with_mock_gpu().fails("run scale.tile --size M=4,N=8 --set factor=3", "MISMATCH in 32 elements");
}

#[test]
fn a_long_fp8_sum_that_loses_bits_is_explained_and_the_remedy_works() {
    let workspace = Workspace::new();
    let source = "kernel k(a: e4m3[64, K], b: e4m3[64, K], out c: f32[64, 64]) { grid _ in 0..1 {
        let mut acc = zeros<f32>[64, 64];
        for k in tiles(K, 128) { acc = dot(a[.., k], b[.., k].t(), acc); }
        c[.., ..] = acc;
    } }";
    let command = "run fp8.tile --device sim:sm90 --size K=8192";
    workspace.write("fp8.tile", source);
    workspace.fails(command, "the dot at fp8.tile:3 adds fp8 products to its accumulator");
    workspace.write("fp8.tile", source.replace("acc = dot", "acc += dot").replace(", acc)", ")"));
    workspace.succeeds(command);
}

#[test]
fn print_shows_the_interpreters_values() {
    let workspace = workspace_with_input();
    workspace.write("show.tile", r#"kernel k(x: f32[M, 3]) { grid m in 0..M { print("row", x[m, ..]); } }"#);
    let output = workspace.command("run show.tile --device sim:sm90 --input in.safetensors").output().unwrap();
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "[0] row [1.0, 2.0, 3.0]\n[1] row [4.0, 5.0, 6.0]\n");
}

#[test]
fn mistakes_in_a_call_are_named() {
    let workspace = workspace_with_input();
    for (options, expected) in [
        ("--set factor=1 --size M=4", "give it with --size N="),
        ("--size M=4,N=4", "give it with --set factor="),
        ("--set factor=big --size M=4,N=4", "`big` is not a value of type f32"),
        ("--set factor=1,T=i8 --size M=4,N=4", "there are:\n  T=f32\n  T=f16"),
        ("--size K=4", "--size cannot name `K`; it can name M, N"),
        ("--size M=4,M=5", "--size names `M` twice"),
        ("--size M", "expected NAME=VALUE"),
        ("--with z", "--with cannot name `z`"),
        ("--kernel other", "it can name scale"),
        ("--set factor=1 --size M=1073741825,N=1", "the limit is 1073741824"),
        ("--set factor=1 --size M=1073741824,N=1073741824", "not enough memory for `x`"),
        ("--set factor=1 --size M=4,N=4 --layout x=00", "one digit for each axis"),
        ("--set factor=1 --size M=4,N=4 --layout x=021", "gives `x` 3 axes, but it has 2"),
        ("--set factor=1,T=f16 --input in.safetensors", "`x` is f32, but must be f16"),
        ("--set factor=1 --size M=4 --input in.safetensors", "must be M = 2"),
        ("--input scale.tile", "cannot read scale.tile as safetensors"),
        ("--input in.safetensors --output ./in.safetensors", "the same file as --input"),
        ("--device gpu", "such as cuda:0"),
        ("--set factor=1 --size M=4,N=4 --device sim:sm80 --target sm90", "sm90 code needs sm90"),
    ] {
        workspace.fails(&format!("run scale.tile {options}"), expected);
    }
}
