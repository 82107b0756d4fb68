use crate::{fixture::*, recorder::Recorder};
use std::collections::HashSet;
use warploom_runtime::{CallError, Element, Error, Kernel, Stream, TensorView, Value};
use warploom_types::ParamKind;

fn kernel() -> Kernel {
    Recorder::hopper().kernel(&bundle(&[variant("any", 80, 64)]))
}

#[test]
fn bad_calls_are_refused_before_the_device_hears_of_them() {
    let device = Recorder::hopper();
    let kernel = device.kernel(&bundle(&[variant("any", 80, 64)]));
    let (x, y) = (("x", tensor(1, &[4, 8]).into()), ("y", tensor(2, &[4, 8]).into()));
    let refused = |named: &[(&str, Value)], expected| {
        assert_refused(kernel.arguments(named.to_vec()).and_then(|all| kernel.launch(&all, Stream::DEFAULT)), expected);
    };
    let x_at = |address, element| ("x", TensorView::contiguous(address, element, &[4, 8]).unwrap().into());
    refused(&[x], "cannot launch `scale`: argument `y` is missing");
    refused(&[x, y, x], "`x` is given twice");
    refused(&[x, y, ("z", 1.into())], "no parameter `z`; the parameters are x, bias, y, factor, offset");
    refused(&[x, y, ("offset", 0.5.into())], "`offset` is 0.5, which is not a value of type i64");
    refused(&[x, y, ("bias", 0.5.into())], "`bias` must be a tensor");
    refused(
        &[x, y, ("bias", tensor(3, &[9]).into())],
        "axis 0 of `bias` has size 9, but must be N = 8 (axis 1 of `x`)",
    );
    refused(&[x_at(0x1001, Element::F16), y], "`x` starts at 0x1001");
    refused(&[x_at(0, Element::F16), y], "non-null");
    refused(&[x_at(0x1000, Element::Bf16), y], "`scale`: `y` is f16, but must be bf16");
    refused(&[x_at(0x1000, Element::F32), y], "with T = f16: `x` is f32, but must be f16\n  with T = bf16: `x` is f32");
    assert_refused(kernel.launch(&[x.1], Stream::DEFAULT), "1 arguments were given for 5 parameters");
    assert!(device.take_log().is_empty());
}

#[test]
fn a_static_scalar_picks_its_specialisation() {
    let mut manifest = manifest(&[variant("any", 80, 64)]);
    let specializations = &mut manifest.kernels[0].specializations;
    specializations[1] = specializations[0].clone();
    for (specialization, factor) in specializations.iter_mut().zip([1.0, 2.0]) {
        specialization.signature.params[3].kind =
            ParamKind::Scalar { fixed: Some(Element::F32.encode(factor)), default: None };
    }
    let kernel = Recorder::hopper().kernel(&bundle_of(manifest));
    let specialization = |factor: f32| {
        let mut arguments = call_with_rows(1);
        arguments[3] = factor.into();
        kernel.prepare(&arguments).map(|prepared| prepared.variant().specialization)
    };
    assert_eq!([1.0, 2.0].map(|factor| specialization(factor).unwrap()), [0, 1]);
    assert_refused(specialization(3.0), "`factor` is 3.0, but must be 2.0");
}

#[test]
fn views_cut_from_one_buffer_pass_unless_they_share_an_element() {
    let kernel = kernel();
    let packed = tensor(1, &[1 << 20, 3 * 512]);
    let columns = |start| packed.slice(1, start..start + 512).unwrap();
    kernel.prepare(&call(columns(0), columns(512))).unwrap();
    kernel.prepare(&call(columns(1024), columns(512))).unwrap();
    assert_refused(kernel.prepare(&call(columns(8), columns(512))), "`y` is written, but may share memory with `x`");
    assert_refused(kernel.prepare(&call(columns(512), columns(512))), "may share memory");

    let interleaved = |lane| packed.reshape(&[1 << 20, 768, 2]).unwrap().index(2, lane).unwrap();
    kernel.prepare(&call(interleaved(0), interleaved(1))).unwrap();

    let repeated = tensor(2, &[512]).broadcast(&[1 << 20, 512]).unwrap();
    kernel.prepare(&call(repeated, columns(0))).unwrap();
    assert_refused(
        kernel.prepare(&call(columns(0), repeated)),
        "`y` is written, but its strides may reach an element twice",
    );
}

#[test]
fn overlap_agrees_with_listing_every_element() {
    let kernel = kernel();
    let mut random = fastrand::Rng::with_seed(1);
    let mut seen = HashSet::new();
    for _ in 0..20_000 {
        let shape = [random.usize(1..5), random.usize(1..5)];
        let [(x, x_offsets), (y, y_offsets)] = [(); 2].map(|()| {
            let (start, strides) = (random.i64(200..220), [random.i64(-9..10), random.i64(-9..10)]);
            let offset =
                |index| start + (index / shape[1]) as i64 * strides[0] + (index % shape[1]) as i64 * strides[1];
            let offsets: HashSet<_> = (0..shape[0] * shape[1]).map(offset).collect();
            (TensorView::from_raw(2 * start as u64, Element::F16, &shape, &strides).unwrap(), offsets)
        });
        let expected = if y_offsets.len() < shape[0] * shape[1] {
            "itself"
        } else if x_offsets.is_disjoint(&y_offsets) {
            "nothing"
        } else {
            "the other"
        };
        let found = match kernel.prepare(&call(x, y)).map(drop) {
            Ok(()) => "nothing",
            Err(Error::Call { cause: CallError::SelfOverlap(_), .. }) => "itself",
            Err(Error::Call { cause: CallError::Overlap { .. }, .. }) => "the other",
            Err(error) => panic!("{error}"),
        };
        assert_eq!(found, expected, "{x:?} and {y:?}");
        seen.insert(found);
    }
    assert_eq!(seen.len(), 3);
}
