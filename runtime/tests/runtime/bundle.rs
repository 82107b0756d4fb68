use crate::{fixture::*, recorder::Recorder};
use std::{collections::BTreeMap, fs};
use warploom_runtime::{Bundle, Stream, manifest::*};
use warploom_types::{ParamId, SizeExpr, SizeId, SizeOp};

fn sample() -> Bundle {
    let deep = (0..60).fold(M, |sum, _| SizeExpr::binary(SizeOp::Add, sum, N));
    bundle(&[variant("old", 80, 64), Variant { cycles: deep, ..variant("new", 90, 64) }])
}

#[test]
fn bytes_round_trip_and_repeat() {
    let bytes: &'static [u8] = sample().to_bytes().unwrap().leak();
    let read = Bundle::from_bytes(bytes).unwrap();
    assert_eq!(read.manifest(), sample().manifest());
    assert_eq!(read.to_bytes().unwrap(), bytes);
    let device = Recorder::hopper();
    device.kernel(&read).launch(&call_with_rows(1), Stream::DEFAULT).unwrap();
    assert_eq!(device.take_log(), ["load new", "launch 1 on 0"]);
}

#[test]
fn a_file_of_the_first_format_still_opens() {
    let old = Bundle::from_bytes(&include_bytes!("first_format.bundle")[..]).unwrap();
    let new = Bundle::from_bytes(old.to_bytes().unwrap()).unwrap();
    assert_eq!((old.targets(), old.manifest()), (vec!["sm80", "sm90"], new.manifest()));
    for name in old.module_names() {
        assert!(old.ptx(name).unwrap().contains(".entry warploom_double("));
        assert_eq!(old.ptx(name).unwrap(), new.ptx(name).unwrap());
    }
}

#[test]
fn any_text_comes_back_as_it_was() {
    let pieces = ["0", "007", "9", "999999999", "4294967296", "%r", "\n", "\r\n", " ", "é", "\u{feff}", "\0"];
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = |length| (0..length).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
    let modules: BTreeMap<_, _> = (0..200).map(|length| (length.to_string(), text(length))).collect();
    let read = Bundle::from_bytes(Bundle::new(manifest(&[]), modules.clone()).to_bytes().unwrap()).unwrap();
    modules.iter().for_each(|(name, text)| assert_eq!(read.ptx(name).unwrap(), *text));
}

#[test]
fn merging_packed_bundles_gives_what_packing_the_rest_would() {
    let read = [Bundle::from_bytes(sample().to_bytes().unwrap()).unwrap()];
    assert_eq!(Bundle::merge(&read, |_| true).to_bytes().unwrap(), sample().to_bytes().unwrap());
    let old = Bundle::merge(&read, |variant| variant.module == "old");
    assert_eq!(old.to_bytes().unwrap(), bundle(&[variant("old", 80, 64)]).to_bytes().unwrap());
}

#[test]
fn every_truncation_and_every_altered_byte_is_refused() {
    let bytes = sample().to_bytes().unwrap();
    let altered = |index: usize| {
        let mut bytes = bytes.clone();
        bytes[index] ^= 2;
        Bundle::from_bytes(bytes)
    };
    for index in 0..bytes.len() {
        assert_refused(
            Bundle::from_bytes(bytes[..index].to_vec()),
            if index < 8 { "not a Warploom" } else { "truncated" },
        );
        assert!(altered(index).is_err(), "byte {index}");
    }
    assert_refused(altered(8), "format version 0, but this Warploom reads files up to version 2");
    assert_refused(altered(18), "over the limit of 1024 MiB");
    assert_refused(altered(60), "checksum");
    assert_refused(Bundle::from_bytes([&bytes[..], b"\n"].concat()), "checksum");
}

#[test]
fn a_folder_round_trips_as_an_editor_saves_it() {
    let folder = tempfile::tempdir().unwrap();
    sample().write_dir(&folder).unwrap();
    let path = folder.path().join("manifest.ron");
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(Bundle::read_dir(&folder).unwrap().to_bytes().unwrap(), sample().to_bytes().unwrap());

    fs::write(&path, text.replace("format_version: 1", "format_version: 2").replace("threads", "warps")).unwrap();
    assert_refused(Bundle::read_dir(&folder), "format version 2");
    fs::write(&path, text.replace("\"old\"", "\"../old\"")).unwrap();
    assert_refused(Bundle::read_dir(&folder), "not a plain file name");
    fs::write(&path, text.replace("\"old\"", "\"lost\"")).unwrap();
    assert_refused(Bundle::read_dir(&folder), "lost.ptx");
    fs::File::create(&path).unwrap().set_len(1 << 30).unwrap();
    assert_refused(Bundle::read_dir(&folder), "over the limit of 256 MiB");
}

#[test]
fn a_huge_file_or_folder_is_refused_before_it_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("sample.bundle");
    fs::write(&file, sample().to_bytes().unwrap()).unwrap();
    assert_eq!(Bundle::read(&file).unwrap().manifest(), sample().manifest());
    fs::File::create(&file).unwrap().set_len(3 << 30).unwrap();
    assert_refused(Bundle::read(&file), "sample.bundle is over the limit of 1024 MiB");

    let names = ["a", "b", "c", "d", "e"];
    bundle(&names.map(|name| variant(name, 90, 64))).write_dir(&folder).unwrap();
    for name in names {
        fs::File::create(folder.path().join(format!("{name}.ptx"))).unwrap().set_len(250 << 20).unwrap();
    }
    assert_refused(Bundle::read(&folder), "over the limit of 1024 MiB");
}

#[test]
fn rewriting_a_folder_removes_only_its_own_old_modules() {
    let folder = tempfile::tempdir().unwrap();
    sample().write_dir(&folder).unwrap();
    fs::write(folder.path().join("mine.ptx"), "").unwrap();
    bundle(&[variant("new", 90, 64)]).write_dir(&folder).unwrap();
    let mut names: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["manifest.ron", "mine.ptx", "new.ptx"]);
}

#[test]
fn a_manifest_that_refers_to_nothing_is_refused() {
    let device = Recorder::hopper() as _;
    for argument in [
        Argument::Address(ParamId(9)),
        Argument::Scalar(X),
        Argument::Stride { tensor: X, axis: 2 },
        Argument::Size(SizeExpr::Size(SizeId(2))),
        Argument::TensorMap { tensor: X, tile: vec![8], swizzle_bytes: 0 },
    ] {
        let bundle = bundle(&[Variant { arguments: vec![argument], ..variant("odd", 90, 64) }]);
        assert_refused(bundle.kernel("scale", &device), "module `odd` does not fit its signature");
    }
    assert_refused(sample().kernel("scal", &device), "there is no kernel `scal`; the kernels are scale");
}
