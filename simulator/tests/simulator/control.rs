//! Divergence, warp-wide instructions, barriers and atomics.

use crate::harness::{Test, UNWRITTEN, simulator, test};
use warploom_runtime::device::{Device, Parameter, Stream, TensorMap};

fn per_lane(code: &str, want: impl Fn(u32) -> u32) {
    let output = test(format!("{code} st.global.b32 [%mine], %r1;")).output();
    assert_eq!(output[..32], (0..32).map(want).collect::<Vec<_>>(), "{code}");
}

#[test]
fn shuffles_and_votes() {
    per_lane("shfl.sync.bfly.b32 %r1, %t, 5, 31, -1;", |lane| lane ^ 5);
    per_lane("shfl.sync.up.b32 %r1, %t, 2, 0, -1;", |lane| lane.checked_sub(2).unwrap_or(lane));
    per_lane("shfl.sync.down.b32 %r1, %t, 3, 0x181f, -1;", |lane| if lane % 8 < 5 { lane + 3 } else { lane });
    per_lane("shfl.sync.idx.b32 %r1, %t, 1, 0x1c1f, -1;", |lane| lane / 4 * 4 + 1);
    per_lane("setp.lt.u32 %p1, %t, 3; vote.sync.ballot.b32 %r1, !%p1, -1;", |_| !7);
    per_lane("elect.sync _|%p1, -1; selp.b32 %r1, 1, 0, %p1;", |lane| (lane == 0).into());
    per_lane("redux.sync.add.u32 %r1, %t, -1;", |_| 496);
}

#[test]
fn lanes_meet_again_after_a_loop_of_their_own_length() {
    let code = "mov.b32 %r2, 0; mov.b32 %r3, %t;
        LOOP: setp.eq.u32 %p1, %r3, 0; @%p1 bra DONE; add.u32 %r2, %r2, %r3; sub.u32 %r3, %r3, 1; bra LOOP;
        DONE: shfl.sync.bfly.b32 %r1, %r2, 31, 31, -1;";
    per_lane(code, |lane| (31 - lane) * (32 - lane) / 2);
}

#[test]
fn lanes_wait_for_a_branch_that_is_laid_out_after_the_join() {
    let code = "mov.b32 %r2, 1; @%first bra COLD; JOIN: shfl.sync.idx.b32 %r1, %r2, 0, 31, -1; bra END;
        COLD: mov.b32 %r2, 7; bra JOIN; END:";
    per_lane(code, |_| 7);
}

#[test]
fn inner_scopes_hide_outer_names() {
    per_lane("mov.b32 %r1, 1; { .reg .b32 %r1; mov.b32 %r1, 2; bra L; L: } { bra L; mov.b32 %r1, 3; L: }", |_| 1);
}

#[test]
fn a_whole_warp_instruction_refuses_part_of_a_warp() {
    test("@%first bar.sync 0;").fails_with("only lanes 0x00000001 run");
    test("@%first bra OTHER; bar.sync 0; ret; OTHER: bar.sync 0;").fails_with("for its lanes");
}

/// Warp 0 writes a word, and warp 1 reads it.
fn handover() -> Test {
    let body = "setp.eq.u32 %p1, %w, 0; mov.b32 %r3, 3; @!%p1 bra READ;
        @%first st.shared.b32 [%s], 42; bar.arrive %r3, 64; ret;
        READ: bar.sync %r3, 64; ld.shared.b32 %r1, [%s]; st.global.b32 [%mine], %r1;";
    Test { threads: 64, ..test(body) }
}

#[test]
fn a_named_barrier_hands_data_over() {
    assert_eq!(handover().output()[31..33], [UNWRITTEN, 42]);
    handover().without("bar.arrive %r3, 64;").without("bar.sync %r3, 64;").fails_with("a race|is uninitialised");
    handover().without("bar.arrive %r3, 64;").fails_with("barrier 3, which 1 of 2 warps have reached");
    handover().with("bar.sync %r3, 64", "bar.sync %r3, 96").fails_with("different thread counts");
}

#[test]
fn an_overwrite_must_wait_for_readers() {
    let body = "@%first st.shared.b32 [%s], 1; bar.sync 0; ld.shared.b32 %r1, [%s]; bar.sync 1;
        @%first st.shared.b32 [%s], 2; st.global.b32 [%mine], %r1;";
    let kernel = Test { threads: 64, ..test(body) };
    assert_eq!(kernel.output()[..64], [1; 64]);
    kernel.without("bar.sync 1;").fails_with("a race");
}

#[test]
fn warps_may_write_neighbouring_bytes_or_the_same_value() {
    let body = "add.u32 %r2, %s, %w; st.shared.b8 [%r2], %w; st.shared.b32 [%s+4], 9; bar.sync 0;
        ld.shared.v2.b32 {%r1, %r2}, [%s]; st.global.v2.b32 [%out], {%r1, %r2};";
    let kernel = Test { threads: 128, ..test(body) };
    assert_eq!(kernel.output()[..2], [0x0302_0100, 9]);
    kernel.with("[%s+4], 9", "[%s+4], %w").fails_with("a race");
}

#[test]
fn a_block_barrier_does_not_wait_for_warps_that_have_exited() {
    let body = "setp.eq.u32 %p1, %w, 1; @%p1 ret; bar.sync 0; st.global.b32 [%mine], %w;";
    let output = Test { threads: 80, ..test(body) }.output();
    assert_eq!([output[0], output[32], output[79], output[80]], [0, UNWRITTEN, 2, UNWRITTEN]);
}

#[test]
fn atomics_of_many_blocks_come_in_one_order() {
    let body = "@!%first ret; atom.global.add.u32 %r1, [%in], 1; st.global.b32 [%mine], %r1;";
    assert_eq!(Test { threads: 1, blocks: 256, ..test(body) }.simulated_output(), (0..256).collect::<Vec<_>>());
}

#[test]
fn registers_are_traded_within_the_pool() {
    let body = "setp.lt.u32 %p1, %w, 4; @%p1 setmaxnreg.dec.sync.aligned.u32 40;
        @!%p1 setmaxnreg.inc.sync.aligned.u32 232; st.global.b32 [%out], 1;";
    let kernel = Test { threads: 384, directives: ".maxntid 384, 1, 1 .minnctapersm 1", ..test(body) };
    assert_eq!(kernel.output()[0], 1);
    kernel.with("232", "240").fails_with("72 more registers");
    kernel.with("40", "176").fails_with("the wrong way|more registers");
    Test { directives: ".maxntid 384, 1, 1", ..kernel.clone() }.fails_with("ptxas drops setmaxnreg");
    Test { directives: ".maxnreg 176", ..kernel }.fails_with("67584 registers");
}

#[test]
fn a_buffer_of_many_gibibytes_costs_only_the_pages_written() {
    let (device, stride) = (simulator("sm90"), 1 << 30);
    let buffer = device.allocate(32 * stride).unwrap();
    device.fill(buffer, 0, 32 * stride, Stream::DEFAULT).unwrap();
    let kernel = test("mad.wide.u32 %d1, %t, 0x40000000, %out; st.global.b8 [%d1], %t;");
    let map = Parameter::TensorMap(TensorMap([0; 128]));
    kernel.launch(&device, vec![Parameter::Bits64(0), Parameter::Bits64(buffer), map]).unwrap();
    let mut around = [9; 3];
    device.download(buffer + 31 * stride as u64 - 1, &mut around, Stream::DEFAULT).unwrap();
    assert_eq!(around, [0, 31, 0]);
}
