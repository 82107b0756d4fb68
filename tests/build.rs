fn main() {
    warploom_compiler::embed::build_for("kernels", "sm80");
}
