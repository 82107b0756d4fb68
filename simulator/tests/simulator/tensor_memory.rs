//! The rules of tensor memory and tcgen05.

use crate::harness::{Test, test};
use crate::matrices::STAGE;

/// Runs code with 32 columns at `%r10`, of which the warp's own lanes start at `%r11`.
fn allocated(code: &str) -> Test {
    let body = format!(
        "{STAGE} setp.eq.u32 %p7, %w, 0; @%first mbarrier.init.shared::cta.b64 [%s+8200], 1;
        fence.mbarrier_init.release.cluster;
        @%p7 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%s+8192], 32; bar.sync 0;
        ld.shared.b32 %r10, [%s+8192]; mad.lo.u32 %r11, %w, 0x200000, %r10; {code}
        st.global.b32 [%mine], %r1; tcgen05.fence::before_thread_sync; bar.sync 1;
        @%p7 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r10, 32;"
    );
    Test { target: "sm100", threads: 128, input: vec![0x3c00_3c00; 4096], ..test(body) }
}

/// m128n16k16 on matrices of ones.
fn product() -> Test {
    allocated(
        "bfe.u32 %r2, %s, 4, 14; mov.b64 %d2, {%r2, 0x4010};
        @%first tcgen05.mma.cta_group::1.kind::f16 [%r10], %d2, %d2, 0x08040010, 0;
        @%first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%s+8200];
        WAIT(%s+8200, 0) tcgen05.fence::after_thread_sync;
        tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [%r11+15]; tcgen05.wait::ld.sync.aligned;",
    )
}

#[test]
fn a_product_is_read_only_after_its_commit() {
    assert_eq!(product().output()[..128], [16f32.to_bits(); 128]);
    product().without("WAIT(%s+8200, 0)").fails_with("written by the asynchronous MMA|uninitialised");
    product().without("tcgen05.wait::ld.sync.aligned;").fails_with("a register is in flight");
    product().with("WAIT(", "@%first st.shared.b32 [%s], 0; WAIT(").fails_with("read by the asynchronous MMA");
    product().without("tcgen05.fence::after_thread_sync;").fails_with("no tcgen05.fence::after_thread_sync");
    product().without("tcgen05.fence::before_thread_sync;").fails_with("read by the tcgen05.ld");
    product().without("bar.sync 1;").fails_with("read by the tcgen05.ld|out of bounds");
}

#[test]
fn accesses_keep_to_allocated_columns_and_the_warps_own_lanes() {
    product().with("%r11+15", "%r11+16").fails_with("is uninitialised");
    product().with("%r11+15", "%r11+-1").fails_with("out of bounds");
    product().with("%r11+15", "%r10+15").fails_with("this warp reaches lanes");
    product().with("0x08040010, 0", "0x08040010, 1").fails_with("is uninitialised");
    product().with("8192], 32", "8192], 48").fails_with("only a power of two");
    product()
        .without("@%p7 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r10, 32;")
        .fails_with("without deallocating");
}

#[test]
fn descriptors_are_checked() {
    product().with("0x4010", "0x10").fails_with("bits 46 to 48 must hold 1");
    product().with("0x08040010", "0x06040010").fails_with("no shape m96n16");
    product().with("0x08040010", "0x08040090").fails_with("mixes f16 and bf16");
}

#[test]
fn the_wide_shape_gives_the_accumulator_layout_of_mma() {
    let columns: String = (0..8).map(|column| format!("mad.lo.u32 %r2{column}, %t, 10, {column};")).collect();
    let kernel = allocated(&format!(
        "{columns} tcgen05.st.sync.aligned.32x32b.x8.b32 [%r11], {{%r20, %r21, %r22, %r23, %r24, %r25, %r26, %r27}};
        tcgen05.wait::st.sync.aligned;
        tcgen05.ld.sync.aligned.16x256b.x1.b32 {{%r2, %r3, %r4, %r1}}, [%r11+0x100000]; tcgen05.wait::ld.sync.aligned;"
    ));
    let last_value = |thread: u32| 10 * (thread / 32 * 32 + 16 + thread % 32 / 4 + 8) + thread % 4 * 2 + 1;
    assert_eq!(kernel.output()[..128], (0..128).map(last_value).collect::<Vec<_>>());
    kernel.without("tcgen05.wait::st.sync.aligned;").fails_with("written by the tcgen05.st");
}
