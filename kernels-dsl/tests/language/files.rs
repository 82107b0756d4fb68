//! Source files as people save them, and imports.

use crate::support::*;
use std::fs;
use warploom_dsl::Module;
use warploom_types::Element::F32;

#[test]
fn crlf_a_byte_order_mark_and_tabs_change_nothing() {
    let clean = include_str!("../kernels/linear.tile");
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let show = |text: &str| {
        let module = Module::parse("linear.tile", text).unwrap();
        let info = &module.kernels()[0];
        let (specialization, tiling) = info.configurations().next().unwrap();
        (
            module.instantiate(info, specialization, tiling).unwrap().to_string(),
            info.doc.clone(),
            module.locate(info.span),
        )
    };
    assert_eq!(show(&saved(clean).replace("    ", "\t")), show(clean));
    assert_eq!(show(&clean.replace('\n', "\r")), show(clean));
    let faulty = clean.replace("acc as O", "acc as Q");
    assert_eq!(errors(&saved(&faulty)), errors(&faulty));
}

#[test]
fn siblings_are_imported_from_any_folder() {
    let folder = tempfile::Builder::new().prefix("mes noyaux é ").tempdir().unwrap();
    let [main, scaling, shared] = ["main", "échelle", "shared"].map(|name| folder.path().join(format!("{name}.tile")));
    let kernel = "kernel k(entrée: f32[Größe], out y: f32[Größe]) {
        grid i in 0..Größe { y[i] = élever(entrée[i]) + TWO; }
    }";
    fs::write(&main, format!("use échelle::élever;\nuse shared::TWO;\n{kernel}")).unwrap();
    fs::write(&scaling, "use shared::{TWO};\nfn élever(e\u{301}) { e\u{301} * TWO }").unwrap();
    fs::write(&shared, "use échelle::élever;\nconst TWO = 2;").unwrap();
    let module = Module::load(&main).unwrap();
    assert_eq!(module.files(), [main.clone(), scaling, shared.clone()]);
    let arguments = [tensor(F32, &[2], &[1, 5]), unwritten(F32, &[2])];
    assert_eq!(run_kernel(&accepting(&module, &arguments)[0], &arguments)[1], [4.0, 12.0]);

    let failure = || Module::load(&main).err().unwrap().to_string();
    fs::write(&shared, b"// caf\xe9").unwrap();
    assert!(failure().contains("shared.tile is not UTF-8"), "{}", failure());
    fs::remove_file(&shared).unwrap();
    assert!(failure().contains("cannot read") && failure().contains("main.tile:2:5"), "{}", failure());
}
