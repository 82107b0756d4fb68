//! Bad accesses, bad launches and bad text.

use crate::harness::{PAIRED, Test, simulator, test};
use warploom_runtime::device::Device;

#[test]
fn a_fault_names_its_line_block_and_warp() {
    let body = "setp.eq.u32 %p1, %r0, 161;\n@%p1 ld.global.b32 %r1, [%in+4096];";
    let error = Test { threads: 64, blocks: 4, ..test(body) }.run(0).unwrap_err().to_string();
    let want = "launch failed: PTX line 12, block [2, 0, 0], warp 1: out of bounds: 4 bytes at offset 4096 of a global \
                buffer of 4096 bytes\n    @%p1 ld.global.b32 %r1, [%in+4096];";
    assert_eq!(error, want);
}

#[test]
fn accesses_stay_in_bounds_and_aligned() {
    test("st.global.b32 [%out+-4], 0;").fails_with("at offset -4 of a global buffer");
    test("mov.b64 %d1, 0; ld.b32 %r1, [%d1];").fails_with("in no live buffer");
    test("ld.global.v2.b32 {%r1, %r2}, [%in+4];").fails_with("not a multiple of 8");
    test("st.shared.b32 [%s+16384], 0;").fails_with("offset 16384 of 16384 bytes of shared memory");
    test("st.shared.b32 [%s+-4], 0;").fails_with("out of bounds");
    test("st.shared.b32 [%s+2], 0;").fails_with("misaligned");
    test("ld.param.b32 %r1, [map+128];").fails_with("192 bytes of parameters");
    test("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r1}, [%s+8];").fails_with("misaligned");
}

#[test]
fn an_address_sum_that_drops_its_carry_is_out_of_bounds() {
    test("mov.b64 {%r1, %r2}, %in; add.u32 %r1, %r1, 512; mov.b64 %d1, {%r1, %r2}; ld.global.b32 %r3, [%d1];")
        .fails_with("out of bounds");
}

#[test]
fn shared_memory_starts_uninitialised() {
    test("st.shared.b16 [%s], 1; bar.sync 0; ld.shared.b32 %r1, [%s];").fails_with("offset 0 is uninitialised");
}

#[test]
fn mbarriers_are_set_up_before_use_and_kept_apart_from_data() {
    test("WAIT(%s, 0)").fails_with("no mbarrier is initialised");
    let init = "@%first mbarrier.init.shared::cta.b64 [%s], 2; bar.sync 0;";
    test(format!("{init} st.shared.b32 [%s+4], 0;")).fails_with("holds a live mbarrier");
    test(format!("{init} @%first mbarrier.arrive.shared::cta.b64 _, [%s], 3;")).fails_with("more arrivals");
    test(format!("{init} @%first mbarrier.arrive.expect_tx.shared::cta.b64 _, [%s], 64; WAIT(%s, 0)"))
        .fails_with("phase 0 lacks 1 of 2 arrivals and 64 bytes");
    let unordered = Test { threads: 64, ..test(format!("{init} WAIT(%s, 1)")) };
    unordered.without("bar.sync 0;").fails_with("no mbarrier is initialised|a race");
}

#[test]
fn launches_keep_to_their_budgets() {
    Test { shared_bytes: 232_449, ..test("") }.fails_with("a block has 232448");
    Test { threads: 1025, ..test("") }.fails_with("cannot have [1025, 1, 1] threads");
    Test { threads: 64, directives: ".maxntid 32", ..test("") }.fails_with("exceeds .maxntid");
    let pair = Test { blocks: 2, cluster: 2, directives: PAIRED, ..test("") };
    Test { blocks: 3, ..pair.clone() }.fails_with("do not divide the grid");
    Test { cluster: 1, ..pair.clone() }.fails_with(".reqnctapercluster");
    Test { directives: "", ..pair.clone() }.fails_with(".reqnctapercluster");
    Test { target: "sm80", ..pair }.fails_with("not of 1 to 1 blocks");
    let error = test("").launch(&simulator("sm100"), vec![]).unwrap_err().to_string();
    assert!(error.contains("takes 3 parameters, not 0"), "{error}");
}

#[test]
fn instructions_must_be_known_and_on_the_target() {
    test("frobnicate.b32 %r1;").fails_with("does not know the instruction `frobnicate.b32`");
    test("add.cc.u32 %r1, 1, 1;").fails_with("`.cc` is not modelled");
    test("add.u32 %r1, 1;").fails_with("too few operands");
    test("add.u32 %r64, 1, 1;").fails_with("`%r64` is not a declared register");
    test("bra NOWHERE;").fails_with("the label `NOWHERE` is not defined");
    Test { target: "sm80", ..test("elect.sync _|%p1, -1;") }.fails_with("sm_80 lacks `elect.sync`");
    Test { target: "sm100", ..test("wgmma.fence.sync.aligned;") }.fails_with("sm_100a lacks");
    test("tcgen05.wait::ld.sync.aligned;").fails_with("sm_90a lacks");
}

#[test]
fn text_that_is_cut_short_is_an_error_and_windows_text_is_not() {
    let (device, ptx) = (simulator("sm90"), test("/* é */ WAIT(%s+8, 1) // é\nmov.b64 {%r1, _}, -1;").ptx());
    device.load(&format!("\u{feff}{}", ptx.replace('\n', "\r\n").replace(' ', "\t")), "main").unwrap();
    for (end, _) in ptx.char_indices() {
        assert!(device.load(&ptx[..end], "main").is_err(), "{}", &ptx[..end]);
    }
}
