use super::*;
use warploom_runtime::{
    Element, TensorView,
    manifest::{Specialization, Variant},
    tuning::Results,
};
use warploom_types::SizeExpr;

#[test]
fn a_kernel_that_is_in_use_takes_up_a_new_result_and_never_tunes() {
    let (bench, bundle) = (Bench::new(), field(&["100", "50"]));
    let kernel = bench.kernel(&bundle);
    assert_eq!(selected(&kernel, &call_with_rows(8)), "100");
    assert!(bench.gpu.state().launches.is_empty());
    bench.tune(&bundle, 8).unwrap();
    assert_eq!(selected(&kernel, &call_with_rows(8)), "50");
}

#[test]
fn a_result_covers_nearby_sizes_with_as_many_waves() {
    let bench = Bench::new();
    // Ten SMs take 600 rows of the winner's in a wave, and 577 to 640 rows share a bucket.
    let bundle = bundle(&[scripted("100", 64), Variant { cycles: M, ..scripted("50", 60) }, baseline()]);
    bench.tune(&bundle, 590).unwrap();
    let kernel = bench.kernel(&bundle);
    let choices = [576, 577, 590, 600, 601].map(|rows| selected(&kernel, &call_with_rows(rows)));
    assert_eq!(choices, ["100", "50", "50", "50", "100"]);
}

#[test]
fn the_nearest_result_applies() {
    let (bench, bundle) = (Bench::new(), field(&["100", "50", "70"]));
    bench.tune(&bundle, 580).unwrap();
    bench.tune(&field(&["100", "70", "50"]), 630).unwrap();
    assert_eq!([590, 620].map(|rows| selected(&bench.kernel(&bundle), &call_with_rows(rows))), ["50", "70"]);
}

#[test]
fn types_optional_tensors_integers_and_alignment_tell_calls_apart() {
    let (bench, bundle) = (Bench::new(), field(&["100", "50"]));
    bench.tune(&bundle, 8).unwrap();
    let with = |changes: &[(usize, Value<'static>)]| {
        let mut arguments = call_with_rows(8);
        changes.iter().for_each(|&(index, value)| arguments[index] = value);
        selected(&bench.kernel(&bundle), &arguments)
    };
    let brain = |slot: u64| TensorView::contiguous(slot << 44, Element::Bf16, &[8, 64]).unwrap().into();
    assert_eq!(with(&[(3, 2.5.into())]), "50");
    assert_eq!(with(&[(0, brain(1)), (2, brain(2))]), "100");
    assert_eq!(with(&[(1, tensor(3, &[64]).into())]), "100");
    assert_eq!(with(&[(4, 1.into())]), "100");
    assert_eq!(with(&[(0, tensor(1, &[8, 65]).slice(1, 0..64).unwrap().into())]), "5000");
}

#[test]
fn a_winner_outlives_new_code_but_not_its_schedule_target_or_signature() {
    let bench = Bench::new();
    bench.tune(&field(&["100", "50"]), 8).unwrap();
    let after = |change: fn(&mut Specialization)| {
        let mut manifest = manifest(&[scripted("101", 64), scripted("51", 65)]);
        manifest.kernels[0].specializations.iter_mut().for_each(change);
        selected(&bench.kernel(&bundle_of(manifest)), &call_with_rows(8))
    };
    assert_eq!(after(|_| {}), "51");
    assert_eq!(after(|own| own.variants[1].schedule = "(depth: 3)".into()), "101");
    assert_eq!(after(|own| own.variants[1].shared_bytes = 1 << 20), "101");
    assert_eq!(after(|own| own.variants[1].target = variant("", 80, 1).target), "101");
    assert_eq!(after(|own| own.signature.params[3].name = "gain".into()), "101");
}

#[test]
fn the_users_results_come_before_shipped_ones_which_are_for_one_gpu() {
    let (maker, user, bundle) = (Bench::new(), Bench::new(), field(&["100", "50"]));
    maker.tune(&bundle, 8).unwrap();
    let shipped = Arc::new(Results::read(maker.file()).unwrap().unwrap());
    let kernel = user.kernel(&bundle).with_shipped_results(shipped.clone());
    assert_eq!(selected(&kernel, &call_with_rows(8)), "50");
    user.tune(&field(&["100", "150"]), 8).unwrap();
    assert_eq!(selected(&kernel, &call_with_rows(8)), "100");

    let other = bundle.kernel("scale", &(Scripted::with_sms(12) as _)).unwrap();
    let other = other.with_results_file(Some(maker.file())).with_shipped_results(shipped);
    assert_eq!(selected(&other, &call_with_rows(8)), "100");
}

#[test]
fn specialisations_that_accept_the_same_call_compete() {
    for times in [["100", "50"], ["50", "100"]] {
        let (bench, all) = (Bench::new(), [scripted(times[0], 64), scripted(times[1], 64), scripted("1", 500)]);
        let mut manifest = manifest(&all);
        let template = manifest.kernels[0].specializations[0].clone();
        let with_bucket = |(variant, bucket): (&Variant, u32)| Specialization {
            choices: [("BUCKET".into(), bucket.to_string())].into(),
            variants: vec![Variant {
                cycles: SizeExpr::Constant(variant.tiles["ROWS"] - i64::from(bucket)),
                ..variant.clone()
            }],
            ..template.clone()
        };
        manifest.kernels[0].specializations = all.iter().zip(1..).map(with_bucket).collect();
        let bundle =
            Bundle::new(manifest, all.iter().map(|variant| (variant.module.clone(), variant.module.clone())).collect());
        assert_eq!(selected(&bench.kernel(&bundle), &call_with_rows(8)), times[1]);
        let report = bench.tune(&bundle, 8).unwrap();
        assert_eq!((&*report.key.choices["BUCKET"], report.tried), ("1", 2));
        assert_eq!(selected(&bench.kernel(&bundle), &call_with_rows(8)), "50");
    }
}
