//! Forms of the matrix instructions that the golden cases leave out, and the rules of wgmma.

use crate::harness::{Test, registers, test};
use half::f16;

/// Copies the 16 KiB of input to shared memory with 128 threads, ready for a matrix unit.
pub const STAGE: &str = "mad.wide.u32 %d1, %t, 128, %in; mad.lo.u32 %r2, %t, 128, %s; add.u32 %r3, %r2, 128;
    COPY: ld.global.b64 %d2, [%d1]; st.shared.b64 [%r2], %d2; add.s64 %d1, %d1, 8; add.u32 %r2, %r2, 8;
    setp.lt.u32 %p1, %r2, %r3; @%p1 bra COPY; fence.proxy.async; bar.sync 0;";

#[test]
fn stmatrix_and_ldmatrix_transpose() {
    let body = "mad.lo.u32 %r2, %t, 16, %s; mad.lo.u32 %r3, %t, 0x20002, 0x10000; add.u32 %r4, %r3, 0x400040;
        stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%r2], {%r3, %r4}; bar.warp.sync -1;
        ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r5, %r6}, [%r2]; st.global.b32 [%mine], %r6;";
    // Element (row, column) of the second matrix began as 64 + 8 * row + column.
    let transposed = |row: u32, column: u32| 64 + 8 * column + row;
    let pair = |lane: u32| transposed(lane / 4, lane % 4 * 2) | transposed(lane / 4, lane % 4 * 2 + 1) << 16;
    assert_eq!(test(body).output()[..32], (0..32).map(pair).collect::<Vec<_>>());
    assert_eq!(test(body).with("x2.shared", "x2.trans.shared").output()[1], 66 | 67 << 16);
}

#[test]
fn integer_mma_mixes_signs_and_saturates() {
    let body = "mov.b32 %r1, -1; mov.b32 %r2, 0x80000010;
        mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%r4, %r5, %r6, %r7}, {%r1, %r1, %r1, %r1}, {%r1, %r1}, {0, %r2, 0, 0};
        st.global.v2.b32 [%out], {%r4, %r5};";
    assert_eq!(test(body).output()[..2], [-255 * 32, i32::MAX - 255 * 32 + 17].map(i32::cast_unsigned));
    assert_eq!(test(body).with("col.s32", "col.satfinite.s32").output()[1], i32::MIN.cast_unsigned());
}

fn a(m: usize, k: usize) -> f32 {
    ((m * 7 + k * 3) % 11) as f32 - 5.0
}

fn b(n: usize, k: usize) -> f32 {
    ((n * 5 + k * k) % 13) as f32 - 6.0
}

/// A layout of 16-bit elements: the high half of its descriptor, its leading offset and the place of (x, k).
struct Layout {
    high: u32,
    leading: u32,
    transposed: u32,
    place: fn(usize, usize) -> usize,
}

/// Core matrices of 8 by 8, side by side along k.
const PLAIN: Layout =
    Layout { high: 16, leading: 8, transposed: 0, place: |x, k| x / 8 * 128 + k / 8 * 64 + x % 8 * 8 + k % 8 };
const PLAIN_TRANSPOSED: Layout =
    Layout { high: 16, leading: 8, transposed: 1, place: |x, k| x / 8 * 128 + k / 8 * 64 + k % 8 * 8 + x % 8 };
/// Rows of 32 bytes, whose halves change places in rows 4 to 7 of every 8.
const SWIZZLED: Layout =
    Layout { high: 3 << 30 | 16, leading: 1, transposed: 0, place: |x, k| x * 16 + (k ^ (x / 4 % 2 * 8)) };

/// m64n24k16, whose output is each thread's 12 sums.
fn wgmma(layout: &Layout) -> Test {
    let mut halves = vec![0u32; 8192];
    for (x, k) in (0..64).flat_map(|x| (0..16).map(move |k| (x, k))) {
        halves[(layout.place)(x, k)] = f16::from_f32(a(x, k)).to_bits().into();
        halves[2048 + (layout.place)(x, k)] = f16::from_f32(b(x, k)).to_bits().into();
    }
    let Layout { high, leading, transposed, .. } = layout;
    let stores: String =
        (0..3).map(|quad| format!("st.global.v4.b32 [%d1+{}], {};", 16 * quad, registers(20 + 4 * quad, 4))).collect();
    let body = format!(
        "{STAGE} bfe.u32 %r2, %s, 4, 14; add.u32 %r2, %r2, {}; mov.b64 %d2, {{%r2, {high}}}; add.s64 %d3, %d2, 256;
        mad.wide.u32 %d1, %t, 48, %out; mov.pred %p2, 0; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n24k16.f32.f16.f16 {}, %d2, %d3, %p2, 1, -1, {transposed}, {transposed};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {stores}",
        leading << 16,
        registers(20, 12)
    );
    let input = halves.chunks(2).map(|pair| pair[0] | pair[1] << 16).collect();
    Test { threads: 128, input, output_words: 128 * 12, ..test(body) }
}

#[test]
fn wgmma_reads_unswizzled_and_narrowly_swizzled_operands() {
    for layout in [PLAIN, PLAIN_TRANSPOSED, SWIZZLED] {
        for (index, got) in wgmma(&layout).output().into_iter().enumerate() {
            let (thread, value) = (index / 12, index % 12);
            let (m, n) =
                (thread / 32 * 16 + thread % 32 / 4 + value / 2 % 2 * 8, value / 4 * 8 + thread % 4 * 2 + value % 2);
            assert_eq!(f32::from_bits(got), -(0..16).map(|k| a(m, k) * b(n, k)).sum::<f32>(), "row {m}, column {n}");
        }
    }
}

#[test]
fn a_wgmma_in_flight_owns_its_registers_and_its_stage() {
    let (kernel, wait) = (wgmma(&PLAIN), "wgmma.wait_group.sync.aligned 0;");
    let before_wait = |code: &str| kernel.with(wait, &format!("{code} {wait}"));
    kernel.with("aligned 0;", "aligned 1;").fails_with("a register is in flight");
    kernel.without("wgmma.commit_group.sync.aligned;").fails_with("a register is in flight");
    before_wait("mov.b32 %r20, 0;").fails_with("a register is in flight");
    before_wait("mov.b32 %r5, %r20; add.f32 %r5, %r5, %r5;").fails_with("a register is in flight");
    before_wait("bar.sync 0; @%first st.shared.b32 [%s+4096], 1;").fails_with("read by the asynchronous MMA");
    assert_eq!(before_wait("mov.b32 %r5, %r20;").simulated_output(), kernel.output(), "a copy alone is harmless");
    let refilled = kernel.with(wait, &format!("{wait} @%first st.shared.b32 [%s+4096], 1;"));
    assert_eq!(refilled.output(), kernel.output(), "one warp's wait covers its warpgroup");
}

#[test]
fn wgmma_needs_its_fences_and_a_sound_descriptor() {
    let kernel = wgmma(&PLAIN);
    kernel.without("fence.proxy.async;").fails_with("no fence.proxy.async");
    kernel.without("wgmma.fence.sync.aligned;").fails_with("no wgmma.fence");
    kernel
        .with("%p2, 0; wgmma.fence.sync.aligned;", "%p2, 1; wgmma.fence.sync.aligned; add.f32 %r20, %t, %t;")
        .fails_with("after the last wgmma.fence");
    let fence = "wgmma.fence.sync.aligned;";
    kernel.with(fence, &format!("{fence} add.f32 %r5, %r20, %r20;")).fails_with("read after the last wgmma.fence");
    kernel.with("{%r2, 16}", "{%r2, 0x4010}").fails_with("bits 46 to 48 must hold 0");
    kernel.with("%d2, 256", "%d2, 1024").fails_with("out of bounds");
    kernel.with("m64n24k16", "m64n20k16").fails_with("no shape m64n20k16");
}

#[test]
fn fp8_sums_are_short_in_wgmma_and_in_the_mma_of_sm89_alone() {
    // 32 products of 1 by 1 are added to 2^13, which keeps each of them, and to 2^14, which keeps none.
    let setup = "mov.b32 %r1, 0x38383838; mov.f32 %r4, 8192.0; mov.f32 %r5, 16384.0; mov.b32 %r6, 0; mov.b32 %r7, 0;";
    let run = |target, product: &str| {
        let stage = if target == "sm90" { STAGE } else { "" };
        let body = format!("{stage} {setup} {product} st.global.v2.b32 [%out], {{%r4, %r5}};");
        let output = Test { target, threads: 128, input: vec![0x3838_3838; 4096], ..test(body) }.output();
        [f32::from_bits(output[0]), f32::from_bits(output[1])]
    };
    let short = "bfe.u32 %r2, %s, 4, 14; cvt.u64.u32 %d2, %r2; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3 {%r4, %r5, %r6, %r7}, {%r1, %r1, %r1, %r1}, %d2, 1, 1, 1;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;";
    let full = "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32
        {%r4, %r5, %r6, %r7}, {%r1, %r1, %r1, %r1}, {%r1, %r1}, {%r4, %r5, %r6, %r7};";
    assert_eq!(run("sm90", short), [8224.0, 16384.0]);
    assert_eq!(run("sm90", full), [8224.0, 16416.0]);
    assert_eq!(run("sm89", full), [8224.0, 16384.0]);
    assert_eq!(run("sm120", full), [8224.0, 16416.0]);
}
