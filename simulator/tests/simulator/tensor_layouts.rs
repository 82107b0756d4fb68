//! The shapes of `tcgen05.ld`, `st` and `cp`, and block-scaled products, against the layouts of CUTLASS.

use crate::cute::{Layout, Modes, offset, sample, word};
use crate::harness::{Test, registers, test};
use crate::matrices::STAGE;

/// Runs code with 64 columns at `%r10`, of which the warp's lanes start at `%r11`. Gives each thread's `%r20` to `%r27`.
fn run(code: &str, input: Vec<u32>) -> Vec<u32> {
    let body = format!(
        "{STAGE} setp.eq.u32 %p7, %w, 0; @%first mbarrier.init.shared::cta.b64 [%s+16392], 1; fence.proxy.async;
        @%p7 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%s+16384], 64; bar.sync 0;
        ld.shared.b32 %r10, [%s+16384]; mad.lo.u32 %r11, %w, 0x200000, %r10; bfe.u32 %r12, %s, 4, 14; {code}
        tcgen05.wait::ld.sync.aligned; mad.wide.u32 %d1, %t, 32, %out; st.global.v8.b32 [%d1], {};
        tcgen05.fence::before_thread_sync; bar.sync 0; @%p7 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r10, 64;",
        registers(20, 8)
    );
    Test { target: "sm100", threads: 128, shared_bytes: 16400, input, output_words: 1024, ..test(body) }.output()
}

const FINISH: &str = "@%first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%s+16392];
    WAIT(%s+16392, 0) tcgen05.fence::after_thread_sync;";

/// Puts in `%d<register>` the descriptor of unswizzled rows at `start`: eight of 16 bytes, then the next 16 of those
/// rows `leading` bytes on, and the next eight rows `stride` bytes on.
fn descriptor(register: usize, [start, leading, stride]: [usize; 3]) -> String {
    format!(
        "add.u32 %r2, %r12, {}; mov.b64 %d{register}, {{%r2, {}}};",
        start / 16 + (leading << 12),
        0x4000 + stride / 16
    )
}

fn load(shape: &str, count: usize, column: usize) -> String {
    let half = if shape.starts_with("16x32bx2") { ", 2" } else { "" };
    format!("tcgen05.ld.sync.aligned.{shape}.b32 {}, [%r11+{column}]{half};", registers(20, count))
}

#[test]
fn loads_give_each_thread_the_words_of_their_shape() {
    let numbers: String = (0..16).map(|column| format!("mad.lo.u32 %r{}, %t, 100, {column};", 30 + column)).collect();
    let fill = format!(
        "{numbers} tcgen05.st.sync.aligned.32x32b.x16.b32 [%r11], {}; tcgen05.wait::st.sync.aligned;",
        registers(30, 16)
    );
    // Each layout gives `column + columns * lane`.
    for (shape, count, columns, layout) in [
        ("32x32b.x2", 2, 2, Layout(&[(32, 2)], &[(2, 1)])),
        ("16x32bx2.x2", 2, 4, Layout(&[(16, 4), (2, 2)], &[(2, 1)])),
        ("16x64b.x2", 2, 4, Layout(&[(2, 32), (2, 1), (8, 4)], &[(2, 2)])),
        ("16x128b.x2", 4, 8, Layout(&[(4, 1), (8, 8)], &[(2, 64), (2, 4)])),
        ("16x256b.x2", 8, 16, Layout(&[(4, 2), (8, 16)], &[(2, 1), (2, 128), (2, 8)])),
    ] {
        let got = run(&(fill.clone() + &load(shape, count, 0)), vec![0; 4096]);
        for (thread, value) in (0..128).flat_map(|thread| (0..count).map(move |value| (thread, value))) {
            let place = layout.at(thread % 32, value);
            let want = 100 * (thread / 32 * 32 + place / columns) + place % columns;
            assert_eq!(got[8 * thread + value] as usize, want, "{shape}: thread {thread}, value {value}");
        }
    }
}

#[test]
fn copies_give_each_lane_the_row_of_their_shape() {
    let shapes: [(&str, usize, Modes); 5] = [
        ("128x256b", 8, &[(128, 1)]),
        ("128x128b", 4, &[(128, 1)]),
        ("64x128b.warpx2::02_13", 4, &[(64, 1), (2, 0)]),
        ("64x128b.warpx2::01_23", 4, &[(32, 1), (2, 0), (2, 32)]),
        ("32x128b.warpx4", 4, &[(32, 1), (4, 0)]),
    ];
    for (shape, columns, rows) in shapes {
        let copy = format!("{} @%first tcgen05.cp.cta_group::1.{shape} [%r10], %d2;", descriptor(2, [0, 4096, 128]));
        let got =
            run(&format!("{copy} {FINISH} {}", load(&format!("32x32b.x{columns}"), columns, 0)), (0..4096).collect());
        for (lane, column) in (0..128).flat_map(|lane| (0..columns).map(move |column| (lane, column))) {
            let want = 4 * offset(rows, lane) + column % 4 + column / 4 * 1024;
            assert_eq!(got[8 * lane + column] as usize, want, "{shape}: lane {lane}, column {column}");
        }
    }
}

/// The byte of a row's first scale in a chunk of the 128 by 4 tiling.
const SCALE_ROWS: Modes = &[(32, 16), (4, 4)];

#[test]
fn each_block_takes_the_scale_that_the_descriptor_names() {
    // The kind, its values and their code, its scales and how many a row has, and the first scale bytes of A and B.
    for (kind, ty, code, scale, per_row, bytes) in [
        ("mxf8f6f4.block_scale", "e5m2", 1, "ue8m0", 1, [3, 1]),
        ("mxf4.block_scale", "e2m1", 1, "ue8m0", 2, [2, 0]),
        ("mxf4nvf4.block_scale.block32", "e2m1", 1, "ue8m0", 2, [0, 2]),
        ("mxf4nvf4.block_scale.scale_vec::4X", "e2m1", 1, "ue4m3", 4, [0, 0]),
    ] {
        let bits = if ty == "e2m1" { 4 } else { 8 };
        let (depth, per_word) = (256 / bits, 32 / bits);
        // Each operand has 4 KiB, in two halves along k, and then each has a chunk of scales.
        let input = (0..4096).map(|at: usize| match at {
            0..2048 => {
                let first = (at % 4 + at % 1024 / 512 * 4) * per_word;
                word(bits, |index| sample(ty, [at / 1024, at % 512 / 4, first + index]).0)
            }
            _ => word(8, |byte| sample(scale, [2, 4 * (at - 2048) + byte, 0]).0),
        });
        let form = bytes[1] << 4
            | code << 7
            | code << 10
            | 8 << 17
            | usize::from(scale == "ue8m0") << 23
            | 8 << 24
            | bytes[0] << 29;
        let places = [[0, 2048, 128], [4096, 2048, 128], [8192, 0, 128], [8704, 0, 128]];
        let descriptors: String = (2..).zip(places).map(|(register, place)| descriptor(register, place)).collect();
        // The scales need columns of their own, beside the 64 of the sums.
        let code = format!(
            "{descriptors} @%p7 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%s+16388], 32; bar.sync 0;
            ld.shared.b32 %r13, [%s+16388];
            @%first tcgen05.cp.cta_group::1.32x128b.warpx4 [%r13], %d4; @%first tcgen05.cp.cta_group::1.32x128b.warpx4 [%r13+4], %d5;
            @%first tcgen05.mma.cta_group::1.kind::{kind} [%r10], %d2, %d3, {form}, [%r13], [%r13+4], 0; {FINISH}
            @%p7 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r13, 32; {}",
            load("32x32b.x8", 8, 28)
        );
        let scaled = |side: usize, x: usize, k: usize| {
            let byte = 512 * side + offset(SCALE_ROWS, x) + bytes[side] + k * per_row / depth;
            sample(ty, [side, x, k]).1 * sample(scale, [2, byte, 0]).1
        };
        for (index, got) in run(&code, input.collect()).into_iter().enumerate() {
            let (m, n) = (index / 8, 28 + index % 8);
            let want: f32 = (0..depth).map(|k| scaled(0, m, k) * scaled(1, n, k)).sum();
            assert_eq!(f32::from_bits(got), want, "{kind}: row {m}, column {n}");
        }
    }
}
