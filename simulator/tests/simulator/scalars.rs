//! Scalar instructions, against answers worked from the ISA's definitions and against other libraries.

use crate::harness::{Test, test};
use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

/// Each line leaves its result in `%r1`, `%h1`, `%d1` or `%p1`, whichever it names last as a destination.
#[track_caller]
fn check(cases: &[(&str, u64)]) {
    for &(code, want) in cases {
        let last = code.rsplit(';').next().unwrap().split_whitespace().nth(1).unwrap();
        let widen = match &last[..2] {
            "%r" => "cvt.u64.u32 %d1, %r1;",
            "%h" => "cvt.u64.u16 %d1, %h1;",
            "%p" => "selp.b64 %d1, 1, 0, %p1;",
            _ => "",
        };
        let output = Test { threads: 1, ..test(format!("{code}; {widen} st.global.b64 [%out], %d1;")) }.output();
        let got = u64::from(output[1]) << 32 | u64::from(output[0]);
        assert_eq!(got, want, "`{code}` gives {got:#x}, not {want:#x}");
    }
}

#[test]
fn integer_arithmetic() {
    check(&[
        ("add.s16 %h1, 0xffff, 3", 2),
        ("add.sat.s32 %r1, 0x7fffffff, 5", 0x7fff_ffff),
        ("sub.s64 %d1, 0, 1", u64::MAX),
        ("mul.hi.s32 %r1, -2, 0x40000000", 0xffff_ffff),
        ("mul.hi.u64 %d1, -1, -1", u64::MAX - 1),
        ("mul.wide.s16 %r1, -3, 1000", 0xffff_f448),
        ("mad.wide.u32 %d1, -1, 2, 5", 0x2_0000_0003),
        ("div.s32 %r1, -7, 2", 0xffff_fffd),
        ("rem.s32 %r1, -7, 2", 0xffff_ffff),
        ("div.u16 %h1, -7, 2", 0x7ffc),
        ("min.s32 %r1, -1, 1", 0xffff_ffff),
        ("min.u32 %r1, -1, 1", 1),
        ("mov.b32 %r2, 0x0001ffff; mov.b32 %r3, 0x00010002; add.s16x2 %r1, %r2, %r3", 0x2_0001),
        ("mov.b32 %r2, 0x0001ffff; mov.b32 %r3, 0xffff0002; max.s16x2 %r1, %r2, %r3", 0x1_0002),
        ("abs.s16 %h1, -5", 5),
        ("dp4a.s32.u32 %r1, 0xff020304, 0xff010101, 1000", 754),
    ]);
}

#[test]
fn bits() {
    check(&[
        ("shl.b32 %r1, 1, 32", 0),
        ("shr.s16 %h1, 0x8000, 40", 0xffff),
        ("shr.u32 %r1, -1, 28", 15),
        ("shf.l.wrap.b32 %r1, 0x80000000, 1, 33", 3),
        ("shf.r.clamp.b32 %r1, 5, 7, 40", 7),
        ("bfe.s32 %r1, 0xf00, 8, 4", 0xffff_ffff),
        ("bfe.s32 %r1, 0x80000000, 30, 8", 0xffff_fffe),
        ("bfe.u32 %r1, 0xabcd, 4, 0", 0),
        ("bfi.b32 %r1, 0xff5, 0xaaaa, 4, 4", 0xaa5a),
        ("prmt.b32 %r1, 0x33221180, 0x77665544, 0x8740U", 0xff77_4480),
        ("clz.b64 %r1, 1", 63),
        ("clz.b32 %r1, 0", 32),
        ("popc.b32 %r1, -1", 32),
        ("brev.b32 %r1, 3", 0xc000_0000),
        ("bfind.s32 %r1, -5", 2),
        ("lop3.b32 %r1, 0xf0, 0xcc, 0xaa, 0xea", 0xea),
        ("mov.b32 %r1, {0x1234, 0xabcd}", 0xabcd_1234),
        ("mov.b64 {_, %r2}, 0x500000007; mov.b32 %r1, %r2", 5),
    ]);
}

#[test]
fn comparisons() {
    check(&[
        ("setp.lt.s16 %p1, 0xffff, 0", 1),
        ("setp.lo.u32 %p1, -1, 0", 0),
        ("setp.ne.f32 %p1, 0f7fc00000, 0f00000000", 0),
        ("setp.neu.f32 %p1, 0f7fc00000, 0f00000000", 1),
        ("setp.eq.f32 %p1, 0f80000000, 0f00000000", 1),
        ("mov.pred %p2, 0; setp.gt.and.s32 %p1, 2, 1, !%p2", 1),
        ("setp.gt.s32 %p2|%p3, 2, 1; not.pred %p1, %p3", 1),
        ("set.le.u32.s32 %r1, 1, 1", 0xffff_ffff),
        ("set.le.f32.s32 %r1, 1, 1", 0x3f80_0000),
    ]);
}

#[test]
fn float_arithmetic() {
    check(&[
        // (1 + 2^-23)^2 - (1 + 2^-22) is 2^-46 only when fused.
        ("fma.rn.f32 %r1, 0f3f800001, 0f3f800001, 0fbf800002", 0x2880_0000),
        ("add.rp.f32 %r1, 0f3f800000, 0f00000001", 0x3f80_0001),
        ("add.rz.f32 %r1, 0f3f800000, 0f80000001", 0x3f7f_ffff),
        ("mul.ftz.f32 %r1, 0f00000001, 0f7f000000", 0),
        ("add.sat.f32 %r1, 1.5, 2.0", 0x3f80_0000),
        ("max.f32 %r1, 0f7fc00000, -2.0", 0xc000_0000),
        ("max.NaN.f32 %r1, 0f7fc00000, -2.0", 0x7fff_ffff),
        ("min.f32 %r1, 0f00000000, 0f80000000", 0x8000_0000),
        ("max.f32 %r1, 0f00000000, 0f80000000", 0),
        ("copysign.f32 %r1, -1.0, 2.0", 0xc000_0000),
        ("ex2.approx.ftz.f32 %r1, -130.0", 0),
        ("ex2.approx.f32 %r1, -130.0", 0x8_0000),
        ("rsqrt.approx.f32 %r1, 4.0", 0x3f00_0000),
        ("mov.b32 %r2, 0x40003c00; mov.b32 %r3, 0x42004200; fma.rn.f16x2 %r1, %r2, %r3, %r2", 0x4800_4400),
    ]);
}

#[test]
fn conversions() {
    check(&[
        ("cvt.s32.s8 %r1, 0x180", 0xffff_ff80),
        ("cvt.sat.u8.s32 %h1, -4", 0),
        ("cvt.sat.s8.s32 %h1, -400", 0xff80),
        ("cvt.rni.s32.f32 %r1, 2.5", 2),
        ("cvt.rmi.s32.f32 %r1, -0.5", 0xffff_ffff),
        ("cvt.rzi.u32.f32 %r1, -3.0", 0),
        ("cvt.rzi.s32.f32 %r1, 0f7fc00000", 0),
        ("cvt.rni.sat.s8.f32 %r1, 300.0", 127),
        ("cvt.rpi.f32.f32 %r1, 1.25", 0x4000_0000),
        ("cvt.rz.f32.s32 %r1, 0x7fffffff", 0x4eff_ffff),
        // Just above a tie, by a bit that f64 cannot hold.
        ("cvt.rn.f32.u64 %r1, 0x8000008000000001", 0x5f00_0001),
        ("cvt.rn.f16x2.f32 %r1, 1.0, 2.0", 0x3c00_4000),
        ("cvt.rn.relu.bf16x2.f32 %r1, -1.0, 2.0", 0x4000),
        ("cvt.rz.f16.f32 %h1, 100000.0", 0x7bff),
        ("cvt.rn.satfinite.e4m3x2.f32 %h1, 1000.0, 0fff800000", 0x7efe),
        ("mov.b16 %h2, 0x7c3c; cvt.rn.f16x2.e5m2x2 %r1, %h2", 0x7c00_3c00),
        ("cvt.pack.sat.s8.s32.b32 %r1, 200, -3, 0x1234", 0x1234_7ffd),
    ]);
}

/// Applies `code`, from `%r1` to `%h1`, to each input.
fn map(code: &str, input: &[u32]) -> Vec<u32> {
    let body = format!(
        "sub.s64 %d1, %mine, %out; add.s64 %d1, %d1, %in; ld.global.b32 %r1, [%d1]; {code};
        cvt.u32.u16 %r2, %h1; st.global.b32 [%mine], %r2;"
    );
    let blocks = input.len() as u32 / 1024;
    Test { input: input.to_vec(), output_words: input.len(), threads: 1024, blocks, shared_bytes: 0, ..test(body) }
        .run(0)
        .unwrap()
}

#[test]
fn narrowing_agrees_with_other_libraries() {
    // Every sign, exponent and top of a mantissa, on and beside the ties.
    let all =
        (0..1 << 16).flat_map(|high: u32| [0, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000].map(|low| high << 16 | low));
    let input: Vec<u32> = all.map(|bits| if f32::from_bits(bits).is_finite() { bits } else { 0 }).collect();
    let agrees = |code: &str, reference: fn(f32) -> u16| {
        for (&bits, got) in input.iter().zip(map(code, &input)) {
            assert_eq!(got, u32::from(reference(f32::from_bits(bits))), "`{code}` of {bits:#x}");
        }
    };
    agrees("cvt.rn.f16.f32 %h1, %r1", |value| f16::from_f32(value).to_bits());
    agrees("cvt.rn.bf16.f32 %h1, %r1", |value| bf16::from_f32(value).to_bits());
    agrees("cvt.rn.satfinite.e4m3x2.f32 %h1, 0.0, %r1", |value| F8E4M3::from_f32(value).to_bits().into());
    agrees("cvt.rn.satfinite.e5m2x2.f32 %h1, 0.0, %r1", |value| F8E5M2::from_f32(value).to_bits().into());
}

#[test]
fn every_half_survives_widening() {
    let input: Vec<u32> =
        (0..1 << 16).map(|bits| if f16::from_bits(bits as u16).is_nan() { 0x7fff } else { bits }).collect();
    assert_eq!(map("cvt.u16.u32 %h1, %r1; cvt.f32.f16 %r1, %h1; cvt.rn.f16.f32 %h1, %r1", &input), input);
}

#[test]
fn loads_extend_by_their_type() {
    check(&[
        ("st.shared.b32 [%s], 0x80ff; ld.shared.s8 %r1, [%s+1]", 0xffff_ff80),
        ("st.shared.b32 [smem+4], 0x80ff; cvta.shared.u64 %d2, smem; ld.u16 %r1, [%d2+4]", 0x80ff),
        ("ld.global.nc.v2.b64 {%d2, %d3}, [%in+16]; mov.b64 %d1, %d3", 0x7_0000_0006),
    ]);
}
