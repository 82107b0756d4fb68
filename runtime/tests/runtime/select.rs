use crate::{fixture::*, recorder::Recorder};
use warploom_runtime::{Kernel, Value, VariantId, manifest::Variant};

fn ranking(kernel: &Kernel, arguments: &[Value]) -> Vec<String> {
    let candidates = kernel.candidates(arguments).unwrap();
    assert_eq!(kernel.prepare(arguments).unwrap().variant(), candidates[0].id);
    candidates.iter().map(|candidate| kernel.variant(candidate.id).unwrap().1.module.clone()).collect()
}

#[test]
fn each_device_gets_the_newest_code_that_it_can_load_and_hold() {
    let bundle = bundle(&[
        Variant { shared_bytes: 150 << 10, ..variant("large", 80, 1) },
        variant("small", 80, 64),
        variant("hopper", 90, 128),
        variant("blackwell", 100, 128),
    ]);
    let on = |capability, shared_kib, ptx| Recorder::new(capability, shared_kib, ptx).kernel(&bundle);
    let call = call_with_rows(1);
    assert_eq!(ranking(&on(80, 163, 80), &call), ["large", "small"]);
    assert_eq!(ranking(&on(90, 227, 80), &call), ["hopper", "large", "small"]);
    assert_eq!(ranking(&on(100, 227, 87), &call), ["blackwell", "large", "small"]);
    assert_eq!(ranking(&on(100, 227, 86), &call), ["large", "small"]);
    assert_eq!(ranking(&on(120, 99, 90), &call), ["small"]);
    assert_eq!(ranking(&on(90, 227, 80).restrict_to("sm80"), &call), ["large", "small"]);
    assert_refused(on(75, 64, 80).prepare(&call), "on Recorder (sm75):\n  sm80 code needs sm80 or later\n  sm90 code");
    assert_refused(on(70, 96, 80).prepare(&call), "(sm70):\n  its compute capability is 7.0, and Warploom needs 7.5");
    assert_refused(on(100, 227, 86).restrict_to("sm100").prepare(&call), "needs a driver that takes PTX 8.7");
}

#[test]
fn the_busiest_sm_decides_and_the_earlier_wins_a_tie() {
    let mut crowded = variant("crowded", 90, 16);
    crowded.grid.blocks_per_sm = 4;
    let variants = [variant("tall", 90, 64), crowded, variant("short", 90, 16), variant("twin", 90, 16)];
    let kernel = Recorder::hopper().kernel(&bundle(&variants));
    assert_eq!(ranking(&kernel, &call_with_rows(160)), ["short", "twin", "tall", "crowded"]);
    assert_eq!(ranking(&kernel, &call_with_rows(640)), ["tall", "crowded", "short", "twin"]);
    assert_eq!(kernel.candidates(&call_with_rows(641)).unwrap()[0].estimated_cycles, 5 * 26);
}

#[test]
fn persistent_blocks_must_earn_back_their_start() {
    let mut staying = variant("staying", 90, 64);
    staying.grid.persistent = true;
    let kernel = Recorder::hopper().kernel(&bundle(&[staying, variant("leaving", 90, 16)]));
    assert_eq!(ranking(&kernel, &call_with_rows(640)), ["leaving", "staying"]);
    assert_eq!(ranking(&kernel, &call_with_rows(640_000)), ["staying", "leaving"]);
}

#[test]
fn unaligned_views_pass_over_variants_that_need_alignment() {
    let fast = Variant { aligned: vec![X, BIAS], ..variant("fast", 90, 64) };
    let kernel = Recorder::hopper().kernel(&bundle(&[fast, variant("any", 80, 64)]));
    let with = |x| call(x, tensor(2, &[64, 64]));
    let wide = |columns, start| tensor(1, &[64, columns]).slice(1, start..start + 64).unwrap();
    assert_eq!(ranking(&kernel, &with(wide(72, 8))), ["fast", "any"]);
    for x in [wide(72, 1), wide(65, 0), wide(64, 0).transpose(0, 1).unwrap()] {
        assert_eq!(ranking(&kernel, &with(x)), ["any"], "{x:?}");
        assert_refused(
            kernel.prepare_variant(&with(x), VariantId { specialization: 0, variant: 0 }),
            "`x` to be aligned",
        );
    }
}

#[test]
fn a_candidate_can_be_forced_and_nothing_else() {
    let kernel = Recorder::hopper().kernel(&bundle(&[variant("new", 90, 64), variant("old", 80, 64)]));
    let call = call_with_rows(1);
    let [best, other] = kernel.candidates(&call).unwrap()[..] else { panic!("both variants can serve") };
    assert_eq!(kernel.prepare_variant(&call, other.id).unwrap().variant(), other.id);
    assert_eq!(kernel.prepare(&call).unwrap().variant(), best.id);
    for (specialization, variant) in [(1, 0), (0, 2), (9, 0)] {
        assert_refused(kernel.prepare_variant(&call, VariantId { specialization, variant }), "is not a variant");
    }
}
