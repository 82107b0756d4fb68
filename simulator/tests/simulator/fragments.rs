//! `mma.sync`, `ldmatrix` and `stmatrix` against the layouts of CUTLASS and the ISA's rules for scale selectors.

use crate::cute::{Layout, sample, scramble, word};
use crate::harness::{Test, registers, test};

/// The layouts of A and B, which give `m + M * k` and `n + 8 * k`.
fn operands(m: usize, k: usize, bits: usize) -> [Layout; 2] {
    match (m, k, bits) {
        (16, 8, 16) => [Layout(&[(4, 32), (8, 1)], &[(2, 16), (2, 8)]), Layout(&[(4, 16), (8, 1)], &[(2, 8)])],
        (16, 16, 16) => {
            [Layout(&[(4, 32), (8, 1)], &[(2, 16), (2, 8), (2, 128)]), Layout(&[(4, 16), (8, 1)], &[(2, 8), (2, 64)])]
        }
        (8, 16, 8) => [Layout(&[(4, 32), (8, 1)], &[(4, 8)]); 2],
        (16, 32, 8) => {
            [Layout(&[(4, 64), (8, 1)], &[(4, 16), (2, 8), (2, 256)]), Layout(&[(4, 32), (8, 1)], &[(4, 8), (2, 128)])]
        }
        (8, 32, 4) => [Layout(&[(4, 64), (8, 1)], &[(8, 8)]); 2],
        (16, 64, 4) => {
            [Layout(&[(4, 128), (8, 1)], &[(8, 16), (2, 8), (2, 512)]), Layout(&[(4, 64), (8, 1)], &[(8, 8), (2, 256)])]
        }
        _ => panic!("no layout is listed for m{m}k{k}"),
    }
}

/// Block scales, and the selectors `{byte, thread}` of A and B.
#[derive(Clone, Copy)]
struct Scales {
    ty: &'static str,
    per_row: usize,
    selectors: [[usize; 2]; 2],
}

impl Scales {
    /// Every byte of every lane differs, so only the right one gives the right answer.
    fn of(self, side: usize, x: usize, block: usize) -> f32 {
        let [byte, thread] = self.selectors[side];
        let lane = if side == 0 { 4 * (x % 8) + 2 * thread + x / 8 } else { 4 * x + thread };
        sample(self.ty, [2 + side, lane, byte + block]).1
    }
}

#[track_caller]
fn check(target: &'static str, [m, k]: [usize; 2], kind: &str, types: [&str; 2], scales: Option<Scales>) {
    let (bits, is_float) = (
        if m == 8 {
            128 / k
        } else if k == 8 {
            16
        } else {
            256 / k
        },
        !types[0].starts_with(['s', 'u']),
    );
    let (layouts, extents) = (operands(m, k, bits), [m, 8]);
    let element = |side: usize, x: usize, at: usize| sample(types[side], [side, x, at]);
    let fragment = |side: usize, thread: usize, register: usize| {
        // In a byte of its own, an e2m1 takes bits 2 to 5.
        let shift = if types[side] == "e2m1" && bits == 8 { 2 } else { 0 };
        let place = |index| layouts[side].at(thread, register * 32 / bits + index);
        word(bits, |index| element(side, place(index) % extents[side], place(index) / extents[side]).0 << shift)
    };
    let input = |thread, slot: usize| match slot {
        0..4 => fragment(0, thread, slot),
        4..6 => fragment(1, thread, slot - 4),
        _ => scales.map_or(0, |scales| word(8, |byte| sample(scales.ty, [slot - 4, thread, byte]).0)),
    };
    let (sum, (d, zeros)) = (if is_float { "f32" } else { "s32" }, (registers(20, m / 4), registers(30, m / 4)));
    let (a, b) = (registers(10, m * k * bits / 1024), registers(14, k * bits / 128));
    let (scale_type, tail) =
        scales.map_or_else(Default::default, |Scales { ty, selectors: [[a, b], [c, d]], .. }| {
            (format!(".{ty}"), format!(", %r16, {{{a}, {b}}}, %r17, {{{c}, {d}}}"))
        });
    let body = format!(
        "mad.wide.u32 %d1, %t, 32, %in; ld.global.v4.b32 {}, [%d1]; ld.global.v4.b32 {}, [%d1+16];
        mov.b32 %r30, 0; mov.b32 %r31, 0; mov.b32 %r32, 0; mov.b32 %r33, 0;
        mma.sync.aligned.m{m}n8k{k}.row.col{kind}.{sum}.{}.{}.{sum}{scale_type} {d}, {a}, {b}, {zeros}{tail};
        mad.wide.u32 %d1, %t, {m}, %out; st.global.v{}.b32 [%d1], {d};",
        registers(10, 4),
        registers(14, 4),
        types[0],
        types[1],
        m / 4
    );
    let input = (0..256).map(|index| input(index / 8, index % 8)).collect();
    let sums =
        if m == 8 { Layout(&[(4, 16), (8, 1)], &[(2, 8)]) } else { Layout(&[(4, 32), (8, 1)], &[(2, 16), (2, 8)]) };
    let scaled = |side, x, at| element(side, x, at).1 * scales.map_or(1.0, |own| own.of(side, x, at * own.per_row / k));
    for (index, got) in (Test { target, input, output_words: 8 * m, ..test(&body) }).output().into_iter().enumerate() {
        let place = sums.at(index / (m / 4), index % (m / 4));
        let want: f32 = (0..k).map(|at| scaled(0, place % m, at) * scaled(1, place / m, at)).sum();
        assert_eq!(
            if is_float { f32::from_bits(got) } else { got.cast_signed() as f32 },
            want,
            "sum {place} of {body}"
        );
    }
}

#[test]
fn the_forms_of_sm75() {
    check("sm75", [16, 8], "", ["f16", "f16"], None);
    for (k, types) in [(16, ["s8", "s8"]), (16, ["u8", "s8"]), (32, ["s4", "s4"]), (32, ["s4", "u4"])] {
        check("sm75", [8, k], "", types, None);
    }
}

#[test]
fn the_forms_of_sm80_and_sm89() {
    for (k, types) in [(8, ["bf16"; 2]), (16, ["bf16"; 2]), (32, ["s8", "u8"]), (64, ["s4"; 2]), (64, ["u4", "s4"])] {
        check("sm80", [16, k], "", types, None);
    }
    check("sm89", [16, 32], "", ["e4m3", "e5m2"], None);
}

#[test]
fn an_e2m1_among_bytes_takes_the_middle_of_its_own() {
    check("sm120", [16, 32], ".kind::f8f6f4", ["e4m3", "e2m1"], None);
}

#[test]
fn every_selector_picks_its_own_lane_and_byte() {
    for (k, kind, types, ty, per_row) in [
        (32, "mxf8f6f4", ["e4m3", "e5m2"], "ue8m0", 1),
        (32, "mxf8f6f4", ["e2m1", "e4m3"], "ue8m0", 1),
        (64, "mxf4", ["e2m1"; 2], "ue8m0", 2),
        (64, "mxf4nvf4", ["e2m1"; 2], "ue4m3", 4),
    ] {
        for choice in 0..4 {
            let selectors = [[choice / per_row * per_row, choice % 2], [(3 - choice) / per_row * per_row, choice]];
            let kind = format!(".kind::{kind}.block_scale.scale_vec::{per_row}X");
            check("sm120", [16, k], &kind, types, Some(Scales { ty, per_row, selectors }));
        }
    }
}

#[test]
fn the_first_of_two_e2m1_lies_in_the_low_bits() {
    // The conversion puts its first operand high, so each byte of A is 1, 6. Each byte of B is 1, 0.
    let body = "{ .reg .b8 pair; cvt.rn.satfinite.e2m1x2.f32 pair, 6.0, 1.0; mov.b32 %r1, {pair, pair, pair, pair}; }
        mov.b32 %r2, 0x02020202; mov.b32 %r3, 0x7f7f7f7f; mov.b32 %r4, 0;
        mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0 {%r5, %r6, %r7, %r8},
            {%r1, %r1, %r1, %r1}, {%r2, %r2}, {%r4, %r4, %r4, %r4}, %r3, {0, 0}, %r3, {0, 0};
        st.global.v2.b32 [%out], {%r1, %r5};";
    let kernel = Test { target: "sm120", ..test(body) };
    assert_eq!(kernel.output()[..2], [0x7272_7272, 32f32.to_bits()]);
    kernel.with("%r3, {0, 0};", "%r3, {1, 0};").fails_with("selectors {1, 0} are out of range");
    kernel.with("ue8m0", "ue4m3").fails_with("ue4m3 scales need blocks of 16");
}

fn byte_at(place: usize) -> u32 {
    scramble([place, 0, 0], 256) as u32
}

/// Lane `i` addresses row `i` of 32, which hold [`byte_at`] and are in `%r10` to `%r13` too. Gives those four.
fn moved(target: &'static str, code: &str) -> Vec<u8> {
    let all = registers(10, 4);
    let body = format!(
        "mad.wide.u32 %d1, %t, 16, %in; ld.global.v4.b32 {all}, [%d1]; mad.lo.u32 %r2, %t, 16, %s;
        st.shared.v4.b32 [%r2], {all}; bar.warp.sync -1; {code}; mad.wide.u32 %d1, %t, 16, %out; st.global.v4.b32 [%d1], {all};"
    );
    let input = (0..128).map(|at| word(8, |byte| byte_at(4 * at + byte))).collect();
    crate::harness::bytes(&Test { target, input, output_words: 128, ..test(body) }.output())
}

/// CUTLASS's layouts of the transposing moves of bytes: which row a lane addresses, and which byte a lane holds.
const ROWS: Layout = Layout(&[(2, 16), (2, 128), (4, 32), (2, 256)], &[(16, 1)]);
const BYTES: Layout = Layout(&[(4, 32), (8, 1)], &[(2, 16), (2, 8), (4, 128)]);

#[test]
fn ldmatrix_transposes_bytes() {
    let got = moved("sm120", &format!("ldmatrix.sync.aligned.m16n16.x2.trans.shared.b8 {}, [%r2]", registers(10, 4)));
    for (lane, value) in (0..32).flat_map(|lane| (0..16).map(move |value| (lane, value))) {
        // CUTLASS swaps the middle halves of each pair of registers after the load.
        let raw = value / 8 * 8 + [0, 1, 4, 5, 2, 3, 6, 7][value % 8];
        let source = (0..512).find(|&place| ROWS.at(place / 16, place % 16) == BYTES.at(lane, value)).unwrap();
        assert_eq!(u32::from(got[16 * lane + raw]), byte_at(source), "lane {lane}, value {value}");
    }
}

#[test]
fn stmatrix_transposes_bytes() {
    let all = registers(10, 4);
    let code = format!(
        "stmatrix.sync.aligned.m16n8.x4.trans.shared.b8 [%r2], {all}; bar.sync 0; ld.shared.v4.b32 {all}, [%r2]"
    );
    let got = moved("sm100", &code);
    (0..512).for_each(|held| assert_eq!(u32::from(got[BYTES.at(held / 16, held % 16)]), byte_at(held), "{held}"));
}

#[test]
fn ldmatrix_spreads_nibbles_over_bytes() {
    let got =
        moved("sm120", &format!("ldmatrix.sync.aligned.m8n16.x4.shared.b8x16.b4x16_p64 {}, [%r2]", registers(10, 4)));
    for (held, &byte) in got.iter().enumerate() {
        let place = Layout(&[(32, 4)], &[(4, 1), (4, 128)]).at(held / 16, held % 16);
        assert_eq!(u32::from(byte), byte_at(place / 16 * 16 + place % 16 / 2) >> (place % 2 * 4) & 15, "{held}");
    }
}

#[test]
fn movmatrix_transposes_as_ldmatrix_does() {
    let load = |form| format!("ldmatrix.sync.aligned.m8n8.x1{form}.shared.b16 {{%r10}}, [%r2]");
    let in_registers = load("") + "; movmatrix.sync.aligned.m8n8.trans.b16 %r10, %r10";
    assert_eq!(moved("sm75", &in_registers), moved("sm75", &load(".trans")));
}

#[test]
fn sm75_needs_an_address_from_every_lane() {
    let body =
        "st.shared.v4.b32 [%s], {0, 0, 0, 0}; bar.warp.sync -1; setp.lt.u32 %p1, %t, 8; selp.b32 %r2, %s, 0x80000, %p1;
        ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r1}, [%r2]; st.global.b32 [%mine], %r1;";
    assert_eq!(Test { target: "sm80", ..test(body) }.output()[0], 0);
    Test { target: "sm75", ..test(body) }.fails_with("out of bounds");
}
