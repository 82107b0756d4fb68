//! The lanes of one warp need barriers between them too, and each has its own waits and fences.

use crate::harness::{Map, Test, test};

/// Each lane writes a word, and reads its neighbour's.
fn exchange() -> Test {
    test(
        "mad.lo.u32 %r2, %t, 4, %s; xor.b32 %r3, %r2, 4; st.shared.b32 [%r2], %t; bar.warp.sync -1;
        ld.shared.b32 %r1, [%r3]; bar.warp.sync 0xffffffff; st.shared.b32 [%r2], 99; st.global.b32 [%mine], %r1;",
    )
}

#[test]
fn lanes_meet_between_a_write_and_another_lanes_access() {
    assert_eq!(exchange().output()[..4], [1, 0, 3, 2]);
    exchange()
        .without("bar.warp.sync -1;")
        .fails_with("written by the instruction at line 11 (warp 0, lanes 0x00000002");
    exchange().without("bar.warp.sync 0xffffffff;").fails_with("is read by");
    exchange().with("bar.warp.sync -1;", "shfl.sync.bfly.b32 %r4, %t, 1, 31, -1;").fails_with("a race");
    test("st.shared.b32 [%s], %t;").fails_with("a race");
}

#[test]
fn a_lane_needs_no_barrier_for_its_own_words() {
    let alone = exchange().with("%r2, 4;", "%r2, 0;").without("bar.warp.sync -1;").without("bar.warp.sync 0xffffffff;");
    assert_eq!(alone.output()[..4], [0, 1, 2, 3]);
}

#[test]
fn a_barrier_orders_only_the_lanes_of_its_mask() {
    let halves =
        exchange().with("bar.warp.sync -1;", "and.b32 %r4, %t, 16; shl.b32 %r4, 0xffff, %r4; bar.warp.sync %r4;");
    assert_eq!(halves.output()[16..18], [17, 16]);
    halves.with("%r2, 4;", "%r2, 64;").fails_with("a race");
}

#[test]
fn one_lanes_arrival_or_wait_speaks_for_that_lane_alone() {
    let body = "@%first mbarrier.init.shared::cta.b64 [%s+512], 1; bar.sync 0;
        and.b32 %r2, %t, 31; setp.eq.u32 %p1, %r2, 0; mad.lo.u32 %r2, %r2, 4, %s; setp.eq.u32 %p2, %w, 1; @%p2 bra READ;
        st.shared.b32 [%r2], %t; bar.warp.sync -1; @%p1 mbarrier.arrive.shared::cta.b64 _, [%s+512]; ret;
        READ: @!%p1 bra MEET; WAIT(%s+512, 0) MEET: bar.warp.sync 0xffffffff;
        ld.shared.b32 %r1, [%r2]; st.global.b32 [%mine], %r1;";
    let kernel = Test { threads: 64, ..test(body) };
    assert_eq!(kernel.output()[32..36], [0, 1, 2, 3]);
    kernel.without("bar.warp.sync -1;").fails_with("a race");
    kernel.without("bar.warp.sync 0xffffffff;").fails_with("a race|is uninitialised");
}

#[test]
fn a_lane_waits_for_its_own_copies_alone() {
    let kernel = test(
        "mad.lo.u32 %r2, %t, 16, %s; mad.wide.u32 %d1, %t, 16, %in; cp.async.cg.shared.global [%r2], [%d1], 16;
        cp.async.wait_all; ld.shared.b32 %r1, [%r2]; bar.warp.sync -1; ld.shared.b32 %r3, [%s+16];
        add.u32 %r1, %r1, %r3; st.global.b32 [%mine], %r1;",
    );
    assert_eq!(kernel.output()[..3], [4, 8, 12]);
    kernel.without("bar.warp.sync -1;").fails_with("written by the cp.async");
    kernel.with("cp.async.wait_all;", "@%first cp.async.wait_all; bar.sync 0;").fails_with("written by the cp.async");
}

#[test]
fn a_proxy_fence_covers_what_its_own_lane_has_seen() {
    let body = "mad.lo.u32 %r2, %t, 4, %s; st.shared.b32 [%r2], %t; fence.proxy.async; bar.warp.sync -1;
        @%first cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%map, {0}], [%s];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0; bar.sync 0; st.shared.b32 [%r2], 99;";
    let map = Map { over_output: true, sizes: vec![32], byte_strides: vec![], tile: vec![32], swizzle_bytes: 0 };
    let kernel = Test { map: Some(map), ..test(body) };
    assert_eq!(kernel.output()[..3], [0, 1, 2]);
    kernel.with("fence.proxy", "@%first fence.proxy").fails_with("no fence.proxy.async");
    kernel.without("bar.warp.sync -1;").fails_with("a race");
    kernel.without("bar.sync 0;").fails_with("read by the TMA store");
    let late = kernel.with("fence.proxy.async; bar.warp.sync -1;", "bar.warp.sync -1; @%first fence.proxy.async;");
    assert_eq!(late.output(), kernel.output());
}
