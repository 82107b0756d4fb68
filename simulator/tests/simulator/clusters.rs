//! A pipeline across a cluster: one lane of each block loads half of every tile for both.

use crate::harness::{Map, PAIRED, Test, test};

/// Two stages of 256 bytes, with their "full" barriers at 1024 and their "empty" ones at 1040.
fn pipeline() -> Test {
    let body = "mov.u32 %r1, %cluster_ctarank;
        @%first mbarrier.init.shared::cta.b64 [%s+1024], 1; @%first mbarrier.init.shared::cta.b64 [%s+1032], 1;
        @%first mbarrier.init.shared::cta.b64 [%s+1040], 4; @%first mbarrier.init.shared::cta.b64 [%s+1048], 4;
        fence.mbarrier_init.release.cluster; barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;
        mov.b32 %r2, 0; mov.b32 %r10, 0; setp.eq.u32 %p1, %w, 2; elect.sync _|%p2, -1;
        not.pred %p2, %p2; and.pred %p3, %p1, %p2; @%p3 bra END;
    STEP:
        and.b32 %r3, %r2, 1; bfe.u32 %r4, %r2, 1, 1; mad.lo.u32 %r5, %r3, 8, %s; mad.lo.u32 %r6, %r3, 256, %s;
        @%p1 bra PRODUCE;
        WAIT(%r5+1024, %r4) mad.lo.u32 %r7, %t, 4, %r6; ld.shared.b32 %r8, [%r7]; add.u32 %r10, %r10, %r8;
        fence.proxy.async; bar.warp.sync -1;
        mov.u32 %r7, %laneid; setp.lt.u32 %p4, %r7, 2; @%p4 mapa.shared::cluster.u32 %r8, %r5, %r7;
        @%p4 mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r8+1040];
        bra NEXT;
    PRODUCE:
        xor.b32 %r4, %r4, 1; WAIT(%r5+1040, %r4) mbarrier.arrive.expect_tx.shared::cta.b64 _, [%r5+1024], 256;
        mad.lo.u32 %r6, %r1, 128, %r6; mad.lo.u32 %r7, %r2, 2, %r1; shl.b32 %r7, %r7, 5; mov.b16 %h1, 3;
        cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
            [%r6], [%map, {%r7}], [%r5+1024], %h1;
    NEXT:
        add.u32 %r2, %r2, 1; setp.lt.u32 %p5, %r2, 7; @%p5 bra STEP;
    END:
        st.global.b32 [%mine], %r10; barrier.cluster.arrive; barrier.cluster.wait;";
    let map = Map { over_output: false, sizes: vec![1024], byte_strides: vec![], tile: vec![32], swizzle_bytes: 0 };
    Test { threads: 96, blocks: 4, cluster: 2, directives: PAIRED, output_words: 384, map: Some(map), ..test(body) }
}

#[test]
fn both_blocks_receive_every_tile() {
    let sum = |thread: u32| if thread < 64 { (0..7).map(|step| 64 * step + thread).sum() } else { 0 };
    assert_eq!(pipeline().output(), (0..384).map(|thread| sum(thread % 96)).collect::<Vec<u32>>());
}

#[test]
fn a_stage_is_free_only_when_the_readers_of_both_blocks_say_so() {
    pipeline().without("WAIT(%r5+1040, %r4)").fails_with("a race|more arrivals");
    let local = pipeline()
        .with("], 4;", "], 2;")
        .with("%r7, 2; @%p4 mapa.shared::cluster.u32 %r8, %r5, %r7", "%r7, 1; mov.b32 %r8, %r5");
    local.fails_with("a race");
    pipeline().without("bar.warp.sync -1;").fails_with("a race");
    pipeline().without("fence.proxy.async;").fails_with("no fence.proxy.async");
}

#[test]
fn a_block_outlives_its_peers_arrivals() {
    pipeline()
        .without("barrier.cluster.arrive; barrier.cluster.wait;")
        .fails_with("touch its shared memory|touches its shared memory");
}

#[test]
fn a_peers_barriers_are_ready_only_after_a_cluster_barrier() {
    let local = pipeline().with("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;", "bar.sync 0;");
    local.fails_with("no mbarrier is initialised|is initialised by");
    pipeline().without("fence.mbarrier_init.release.cluster;").fails_with("no fence.mbarrier_init");
}

#[test]
fn special_registers_place_a_block_in_its_cluster() {
    let body = "mov.u32 %r1, %nclusterid.x; mov.u32 %r2, %clusterid.x; mov.u32 %r3, %cluster_ctarank;
        mad.lo.u32 %r1, %r1, 10, %r2; mad.lo.u32 %r1, %r1, 10, %r3; st.global.b32 [%mine], %r1;";
    let kernel = Test { threads: 1, blocks: 6, cluster: 2, directives: PAIRED, ..test(body) };
    assert_eq!(kernel.output()[..6], [300, 301, 310, 311, 320, 321]);
}
