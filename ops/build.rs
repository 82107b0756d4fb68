fn main() {
    warploom_compiler::embed::build_for("kernels", "sm80,sm90");
    // `warploom export` copies this crate's source.
    println!("cargo::metadata=root={}", std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it"));
}
