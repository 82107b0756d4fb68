//! Everything but dots.

use crate::harness::{Case, ptx, small_integers};
use warploom_types::{Element, HostTensor, Literal};

fn tiles<'a>(kernel: &'a str, settings: &'a str) -> Case<'a> {
    Case { source: include_str!("kernels/tiles.tile"), kernel, settings, targets: "sm80,sm90", ..Case::default() }
}

/// Every pattern of up to 16 bits; of wider types, every pattern of the top 16 with a few below.
fn bit_patterns(name: &str, element: Element, shape: &[usize]) -> HostTensor {
    let (mut tensor, bits) = (HostTensor::zeros(element, shape), element.bits());
    for at in 0..tensor.len() as u64 {
        let counted = if name == "y" { at.wrapping_mul(40503) >> 3 } else { at };
        let pattern = if bits > 16 { counted << (bits - 16) | [0, 1, 0x8000, 0][at as usize % 7 % 4] } else { counted };
        tensor
            .set(at as usize, Literal(pattern & (u64::MAX >> (64 - if element == Element::Bool { 1 } else { bits }))));
    }
    tensor
}

#[test]
fn any_width_is_computed() {
    tiles("widths", "R=7 C=1300").check();
    Case { variants: Some("(schedule: (warps: 4))"), ..tiles("widths", "R=7 C=1024") }.check();
}

#[test]
fn unaligned_rows_come_in_words_unless_a_run_straddles_their_end() {
    let fill = |_: &str, element, shape: &[usize]| HostTensor::from_fn(element, shape, |at| (at % 2039) as f64);
    for settings in ["R=19 C=1101 shift=0", "R=3 C=1024 shift=3", "R=3 C=1025 shift=-8", "R=3 C=513 shift=1"] {
        let bundle = Case { fill, variants: Some("(schedule: (warps: 4))"), ..tiles("long_rows", settings) }.check();
        assert!(ptx(&bundle, "sm80").contains("ld.global.nc.u32"));
    }
}

#[test]
fn a_short_kernel_has_a_body_for_aligned_calls_and_one_for_others() {
    for settings in ["R=11 C=200", "R=11 C=201"] {
        let bundle = Case { variants: Some("(schedule: (warps: 4))"), ..tiles("optional_sum", settings) }.check();
        // Each body stores a thread's eight elements as two vectors.
        assert_eq!(ptx(&bundle, "sm80").matches("st.global.v4").count(), 4);
    }
}

#[test]
fn every_type_widens_to_f32() {
    Case { fill: bit_patterns, ..tiles("widen", "N=65536") }.check();
}

#[test]
fn f32_narrows_to_every_type() {
    Case { fill: bit_patterns, ..tiles("narrow", "N=65536") }.check();
}

#[test]
fn rounded_floats_saturate_to_bytes() {
    Case { fill: bit_patterns, ..tiles("rounded_bytes", "N=65536") }.check();
}

/// sm75 converts all of these in software, sm90 all but fp8, and sm120 none.
#[test]
fn every_16_bit_float_narrows_to_every_small_float() {
    Case { fill: bit_patterns, targets: "sm75,sm90,sm120", ..tiles("small_floats", "N=65536") }.check();
}

#[test]
fn four_bit_types_pack_and_unpack() {
    Case { fill: bit_patterns, ..tiles("nibbles", "N=65536") }.check();
}

#[test]
fn integer_arithmetic_is_defined_everywhere() {
    Case { fill: bit_patterns, ..tiles("integers", "N=40000") }.check();
}

#[test]
fn reductions_and_prefix_sums_run_along_every_axis() {
    tiles("folds", "").check();
    tiles("sums_by_threes", "").check();
}

#[test]
fn tiles_are_cut_and_joined_anywhere() {
    tiles("rearranged", "").check();
}

#[test]
fn indices_may_point_anywhere() {
    let fill = |name: &str, element, shape: &[usize]| match name {
        "index" => HostTensor::from_fn(element, shape, |at| {
            if at % 9 == 0 { f64::from(i32::MIN + at as i32) } else { (at * 37 % 211) as f64 - 5.0 }
        }),
        _ => small_integers(name, element, shape),
    };
    Case { fill, ..tiles("indexed", "N=200 L=190") }.check();
    for columns in ["C=96 shift=0", "C=96 shift=-16", "C=96 shift=3", "C=77 shift=0"] {
        Case { fill, ..tiles("indexed_rows", &format!("N=70 L=190 {columns}")) }.check();
    }
}

#[test]
fn program_order_holds_within_an_instance() {
    tiles("in_place", "N=3").check();
}

#[test]
fn threads_wait_for_each_other_only_where_elements_change_hands() {
    for (stride, waits) in [("stride=8", true), ("stride=64", false)] {
        let bundle = tiles("overlapping", &format!("M=70 N=180 {stride}")).check();
        assert_eq!(ptx(&bundle, "sm90").contains("bar.sync"), waits, "{stride}");
    }
}

#[test]
fn a_guarded_mask_is_the_mask_even_where_indices_wrap() {
    for shift in ["shift=0", "shift=-70", "shift=2147483600"] {
        tiles("banded", &format!("S=256 {shift}")).check();
    }
}

#[test]
fn a_type_that_no_argument_shows_is_refused() {
    let source = "kernel round<T: i4 | u4>(inout x: f32[N]) { grid n in tiles(N, 64) { x[n] = x[n] as T as f32; } }";
    let message = warploom_dsl::Module::parse("test.tile", source).err().unwrap().to_string();
    assert!(message.contains("no parameter has the type `T`"), "{message}");
}
