use warploom_types::{Element, HostTensor};

#[test]
fn values_are_stored_little_endian_and_must_fill_the_shape() {
    let tensor = HostTensor::from_f64(Element::F16, &[1, 2], &[1.0, -2.0]).unwrap();
    assert_eq!((tensor.bytes(), tensor.to_f64()), (&[0x00, 0x3c, 0x00, 0xc0][..], vec![1.0, -2.0]));
    assert!(HostTensor::from_f64(Element::F16, &[3], &[1.0]).is_err());
    assert!(HostTensor::from_bytes(Element::F32, &[usize::MAX, 2], vec![]).is_err());
}

#[test]
fn random_floats_are_standard_normal_and_follow_the_seed() {
    for length in [20_000, 200_003] {
        let tensor = HostTensor::random(Element::Bf16, &[length], 1);
        let moment = |power| tensor.to_f64().iter().map(|value| value.powi(power)).sum::<f64>() / length as f64;
        assert!(moment(1).abs() < 0.03 && (moment(2) - 1.0).abs() < 0.05 && (moment(4) - 3.0).abs() < 0.3);
        assert!(tensor == HostTensor::random(Element::Bf16, &[length], 1));
        assert!(tensor != HostTensor::random(Element::Bf16, &[length], 2));
    }
}

#[test]
fn permuting_moves_the_elements() {
    let permuted = HostTensor::from_fn(Element::I32, &[2, 1, 3], |index| index as f64).permute(&[2, 0, 1]);
    assert_eq!((permuted.shape(), permuted.to_f64()), (&[3, 2, 1][..], vec![0.0, 3.0, 1.0, 4.0, 2.0, 5.0]));
}
