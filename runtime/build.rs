fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // `warploom export` copies this crate's source.
    println!("cargo::metadata=root={}", env!("CARGO_MANIFEST_DIR"));
}
