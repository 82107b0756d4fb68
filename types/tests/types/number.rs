use warploom_types::{Element, Element::*, Literal, cast};

/// The finite, non-negative values of a small float format in the order of their codes, from its definition.
fn magnitudes(mantissa_bits: i32, bias: i32, codes: i32) -> Vec<f64> {
    let value = |code: i32| {
        let (exponent, fraction) =
            (code >> mantissa_bits, f64::from(code % (1 << mantissa_bits)) / 2f64.powi(mantissa_bits));
        if exponent == 0 { fraction * 2f64.powi(1 - bias) } else { (1.0 + fraction) * 2f64.powi(exponent - bias) }
    };
    (0..codes).map(value).collect()
}

#[test]
fn floats_decode_by_their_definition_and_round_to_nearest_even() {
    let formats = [
        (E2m1, magnitudes(1, 1, 8)),
        (E4m3, magnitudes(3, 7, 0x7f)),
        (E5m2, magnitudes(2, 15, 0x7c)),
        (F16, magnitudes(10, 15, 0x7c00)),
        (Bf16, magnitudes(7, 127, 0x7f80)),
    ];
    for (element, values) in formats {
        let sign = 1 << (element.bits() - 1);
        for (code, &value) in (0..).zip(&values) {
            assert_eq!(element.decode(Literal(code)), value, "{element} {code}");
            assert_eq!(element.decode(Literal(code | sign)).to_bits(), (-value).to_bits(), "{element} {code}");
            assert_eq!(element.encode(-value), Literal(code | sign), "{element} {value}");
        }
        for (code, pair) in (0..).zip(values.windows(2)) {
            let midpoint = ((pair[0] + pair[1]) / 2.0) as f32;
            assert_eq!(element.encode_f32(midpoint.next_down()), Literal(code), "{element} {midpoint}");
            assert_eq!(element.encode_f32(midpoint), Literal(code + code % 2), "{element} {midpoint}");
            assert_eq!(element.encode_f32(midpoint.next_up()), Literal(code + 1), "{element} {midpoint}");
        }
    }
}

#[test]
fn only_the_small_floats_saturate() {
    let round = |element: Element, value: f64| element.decode(element.encode(value));
    for (element, most) in [(E2m1, 6.0), (E4m3, 448.0), (E5m2, 57344.0), (F16, f64::INFINITY)] {
        for value in [1e9, f64::INFINITY] {
            assert_eq!((round(element, value), round(element, -value)), (most, -most), "{element}");
        }
    }
    assert!([E4m3, E5m2, E8m0, F16, Bf16, F32].iter().all(|&element| round(element, f64::NAN).is_nan()));
    assert_eq!(round(E2m1, f64::NAN), 6.0);
    assert!(E4m3.decode(Literal(0xff)).is_nan() && E5m2.decode(Literal(0x7d)).is_nan());
    assert_eq!(E5m2.decode(Literal(0xfc)), f64::NEG_INFINITY);
}

#[test]
fn e8m0_rounds_up() {
    for code in 0..254 {
        let value = 2f64.powi(code as i32 - 127);
        assert_eq!(E8m0.decode(Literal(code)), value);
        assert_eq!(E8m0.encode(value), Literal(code));
        assert_eq!(E8m0.encode_f32((value as f32).next_up()), Literal(code + 1));
    }
    assert_eq!([0.0, f64::INFINITY].map(|value| E8m0.encode(value).0), [0, 254]);
}

#[test]
fn casts_to_integers_truncate_saturate_or_wrap() {
    let from_float = |value: f32, to: Element| to.decode_integer(cast(Literal(value.to_bits().into()), F32, to));
    assert_eq!([-2.9, 300.0, -300.0, f32::NAN].map(|value| from_float(value, I8)), [-2, 127, -128, 0]);
    assert_eq!([-1.0, 15.9, 16.0].map(|value| from_float(value, U4)), [0, 15, 15]);
    assert_eq!([from_float(1e30, I64), from_float(1e30, U32)], [i64::MAX, u32::MAX.into()]);
    assert_eq!([0.0, -0.0, 0.25, f32::NAN].map(|value| from_float(value, Bool)), [0, 0, 1, 1]);
    assert_eq!(cast(Literal(0xf), I4, U32), Literal(0xffff_ffff));
    assert_eq!(cast(Literal(0x1234), I32, I8), Literal(0x34));
    assert_eq!(cast(Literal(0x100), I32, Bool), Literal(1));
    assert_eq!(cast(Literal(7), Bool, I32), Literal(1));
    // Rounding through f64 first would land on the tie, and go down.
    let above_a_tie = (1 << 60) + (1 << 36) + 1;
    assert_eq!(F32.decode(cast(Literal(above_a_tie), I64, F32)), ((1u64 << 60) + (1 << 37)) as f64);
}

#[test]
fn types_and_values_parse_as_they_print() {
    assert!(Element::ALL.iter().all(|element| element.to_string().parse::<Element>().unwrap() == *element));
    assert!("fp16".parse::<Element>().unwrap_err().to_string().contains("f16, bf16"));
    for (element, text) in [(Bool, "true"), (I32, "-7"), (U32, "4294967295"), (I64, "-9007199254740993"), (F32, "0.1")]
    {
        assert_eq!(element.show_literal(element.parse_literal(text).unwrap()), text);
    }
    for (element, text) in [(Bool, "yes"), (I32, "2147483648"), (U32, "-1"), (I32, "1.5"), (F32, "")] {
        assert!(element.parse_literal(text).is_err(), "{element} {text}");
    }
}
