//! `cp.async` and TMA.

use crate::harness::{Map, Test, UNWRITTEN, test};

#[test]
fn cp_async_lands_at_the_wait_for_its_group() {
    let body = "mad.lo.u32 %r2, %t, 16, %s; mad.wide.u32 %d1, %t, 16, %in;
        cp.async.cg.shared.global [%r2], [%d1], 16, 8; cp.async.commit_group;
        cp.async.cg.shared.global [%r2+1024], [%d1+8192], 16, 0; cp.async.commit_group;
        cp.async.wait_group 1; bar.sync 0;
        ld.shared.v4.b32 {%r4, %r5, %r6, %r7}, [%s+528]; st.global.v4.b32 [%out], {%r4, %r5, %r6, %r7};";
    let kernel = Test { threads: 64, ..test(body) };
    assert_eq!(kernel.output()[..4], [132, 133, 0, 0]);
    kernel.with("wait_group 1", "wait_group 2").fails_with("written by the cp.async");
    kernel.without("bar.sync 0;").fails_with("written by the cp.async|uninitialised");
    kernel.with("16, 0", "16, 4").fails_with("out of bounds");
}

/// Loads the box at `origin`, and copies shared memory to the output as it lies.
fn load(map: Map, origin: &[i32]) -> Test {
    let (words, rank) = (map.tile.iter().product::<u32>(), origin.len());
    let origin = origin.iter().map(i32::to_string).collect::<Vec<_>>().join(", ");
    let body = format!(
        "@%first mbarrier.init.shared::cta.b64 [%s+8192], 1; fence.mbarrier_init.release.cluster;
        bar.sync 0; prefetch.tensormap [%map];
        @%first mbarrier.arrive.expect_tx.shared::cta.b64 _, [%s+8192], {};
        @%first cp.async.bulk.tensor.{rank}d.shared::cluster.global.tile.mbarrier::complete_tx::bytes
            [%s+0], [%map, {{{origin}}}], [%s+8192];
        WAIT(%s+8192, 0) mad.lo.u32 %r2, %t, 4, %s; ld.shared.b32 %r1, [%r2]; st.global.b32 [%mine], %r1;",
        4 * words
    );
    Test { threads: words, output_words: words as usize, map: Some(map), ..test(body) }
}

fn matrix(columns: u64, rows: u64, tile: [u32; 2], swizzle_bytes: u32) -> Map {
    Map { over_output: false, sizes: vec![columns, rows], byte_strides: vec![128], tile: tile.into(), swizzle_bytes }
}

#[test]
fn a_load_fills_what_is_outside_the_tensor_with_zeros() {
    let output = load(matrix(3, 2, [8, 4], 0), &[-4, -1]).output();
    let rows: [[u32; 8]; 4] = [[0; 8], [0, 0, 0, 0, 0, 1, 2, 0], [0, 0, 0, 0, 32, 33, 34, 0], [0; 8]];
    assert_eq!(output, rows.as_flattened());
}

#[test]
fn a_load_walks_five_axes() {
    let byte_strides = vec![16, 1024, 64, 256];
    let map = Map { sizes: vec![4, 2, 3, 2, 2], byte_strides, tile: vec![4, 1, 2, 2, 2], ..matrix(0, 0, [0; 2], 0) };
    let starts: Vec<u32> = load(map, &[0, 1, 1, 0, 1]).output().into_iter().step_by(4).collect();
    assert_eq!(starts, [324, 580, 340, 596, 0, 0, 0, 0]);
}

#[test]
fn swizzles_move_the_first_piece_of_each_row_as_the_isa_draws_them() {
    for (span, places) in
        [(32, [0, 0, 0, 0, 1, 1, 1, 1]), (64, [0, 0, 1, 1, 2, 2, 3, 3]), (128, [0, 1, 2, 3, 4, 5, 6, 7])]
    {
        let output = load(matrix(32, 8, [span / 4, 8], span), &[0, 0]).output();
        let found: Vec<_> =
            output.chunks(span as usize / 4).map(|row| row.iter().position(|word| word % 32 == 0)).collect();
        assert_eq!(found, places.map(|piece| Some(4 * piece)), "a span of {span}");
    }
}

#[test]
fn a_load_is_waited_for_in_full() {
    let kernel = load(matrix(32, 8, [4, 8], 0), &[0, 0]);
    kernel.without("WAIT(%s+8192, 0)").fails_with("written by the TMA load");
    kernel.with("WAIT(%s+8192, 0)", "WAIT(%s+8192, 1)").fails_with("written by the TMA load");
    kernel.with("WAIT(%s+8192, 0)", "ret;").fails_with("has exited, but the TMA load");
    kernel.with("], 128;", "], 256;").fails_with("0 of 1 arrivals and 128 bytes");
}

#[test]
fn maps_and_coordinates_follow_the_hardware_rules() {
    let fails = |map, origin: &[i32], message| load(map, origin).fails_with(message);
    fails(matrix(32, 8, [4, 8], 0), &[2, 0], "at byte 8, not at a multiple of 16");
    fails(matrix(32, 8, [4, 8], 0), &[0], "1 coordinates for a tensor map of rank 2");
    fails(matrix(32, 8, [2, 16], 0), &[0, 0], "8 bytes, which is not a multiple of 16");
    fails(matrix(32, 8, [32, 1], 64), &[0, 0], "exceeds the swizzle");
    fails(matrix(32, 8, [4, 257], 0), &[0, 0], "not from 1 to 256");
    fails(matrix(32, 0, [4, 8], 0), &[0, 0], "not all from 1 to 2^32");
    fails(Map { byte_strides: vec![136], ..matrix(32, 8, [4, 8], 0) }, &[0, 0], "multiples of 16");
    fails(matrix(32, 40, [4, 8], 0), &[0, 30], "out of bounds");
    let swizzled = load(matrix(32, 8, [32, 8], 128), &[0, 0]);
    swizzled.with("[%s+0]", "[%s+512]").fails_with("not a multiple of 1024");
    swizzled.with("[%map, ", "[%in, ").fails_with("does not hold a tensor map");
}

#[test]
fn a_store_drops_what_is_outside_and_needs_its_fence_and_wait() {
    let body = "mad.lo.u32 %r2, %t, 4, %s; st.shared.b32 [%r2], %t; fence.proxy.async.shared::cta; bar.sync 0;
        @%first cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group [%map, {4, 1}], [%s];
        @%first cp.async.bulk.commit_group; @%first cp.async.bulk.wait_group.read 0; bar.sync 1;
        st.shared.b32 [%r2], 99;";
    let kernel = Test { threads: 64, map: Some(Map { over_output: true, ..matrix(6, 3, [8, 8], 0) }), ..test(body) };
    let written: Vec<_> = kernel.output().into_iter().enumerate().filter(|(_, word)| *word != UNWRITTEN).collect();
    // A row ends two words into its last 16 bytes, which are stored whole.
    assert_eq!(written, [(36, 0), (37, 1), (38, 2), (39, 3), (68, 8), (69, 9), (70, 10), (71, 11)]);
    kernel.without("fence.proxy.async.shared::cta;").fails_with("no fence.proxy.async");
    kernel.with("{4, 1}", "{4, -1}").fails_with("negative coordinates");
    let unwaited = kernel.without("@%first cp.async.bulk.commit_group;");
    unwaited.fails_with("read by the TMA store");
    unwaited.without("st.shared.b32 [%r2], 99;").fails_with("the block exits while the TMA store");
}
