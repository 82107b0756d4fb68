use warploom_dsl::{Module, ir};

#[test]
fn every_configuration_is_sound() {
    for name in ["linear", "attention", "sparse"] {
        let module = Module::load(format!("tests/kernels/{name}.tile")).unwrap();
        let info = &module.kernels()[0];
        for (specialization, tiling) in info.configurations() {
            ir::verify(&module.instantiate(info, specialization, tiling).unwrap()).unwrap();
        }
    }
}
