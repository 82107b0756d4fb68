fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // `warploom export` copies this crate's source.
    println!("cargo::metadata=root={}", std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it"));
}
