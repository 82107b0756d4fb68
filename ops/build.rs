fn main() {
    warploom_compiler::embed::build("kernels");
    // `warploom export` copies this crate's source.
    println!("cargo::metadata=root={}", std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it"));
}
