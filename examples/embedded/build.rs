fn main() {
    warploom_compiler::embed::build("kernels");
}
