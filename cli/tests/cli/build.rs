use crate::workspace::Workspace;
use warploom_runtime::Bundle;

#[test]
fn check_points_at_the_mistake() {
    let workspace = Workspace::new();
    assert_eq!(workspace.succeeds("check scale.tile"), "scale.tile: ok (scale)\n");
    workspace.write("bad.tile", "kernel k(out y: f32[N]) {\n    grid i in tiles(N, 64) { y[i] = z[i]; }\n}");
    for command in ["check bad.tile", "build bad.tile -o out", "run bad.tile --size N=1"] {
        workspace.fails(command, "bad.tile:2:37");
    }
    assert!(!workspace.path("out").exists());
    workspace.fails("check lost.tile", "lost.tile");
}

#[test]
fn build_compiles_the_targets_and_choices_that_are_asked_for() {
    let workspace = Workspace::new();
    let built = || {
        let bundle = Bundle::read_dir(workspace.path("out")).unwrap();
        let specializations = bundle.manifest().kernels[0].specializations.iter();
        let mut pairs: Vec<_> = specializations
            .flat_map(|own| own.variants.iter().map(|variant| format!("{} {}", own.choices["T"], variant.target.name)))
            .collect();
        pairs.dedup();
        pairs
    };
    workspace.succeeds("build scale.tile --target sm90,sm80 --set T=f16 -o out");
    assert_eq!(built(), ["f16 sm80", "f16 sm90"]);
    assert!(
        workspace.command("build scale.tile -o out").env("WARPLOOM_TARGETS", "sm86").output().unwrap().status.success()
    );
    assert_eq!(built(), ["f32 sm86", "f16 sm86"]);
    workspace.fails("build scale.tile --target sm70 -o out", "unknown target `sm70`");
    workspace.fails("build scale.tile --set U=f16 -o out", "--set cannot name `U`; it can name T");
}

#[test]
fn explain_prints_the_stages_that_are_asked_for() {
    let workspace = Workspace::new();
    assert!(!workspace.succeeds("explain scale.tile --target sm80").contains(".target sm_80"));
    assert!(workspace.succeeds("explain scale.tile --target sm80 --show ptx").contains(".target sm_80"));
}
