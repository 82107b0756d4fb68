use warploom_types::{Element::*, *};

/// `(a: f16[M, K], b: f16[2 * M, K], bias?: f16[N], step: i32 = 4)`, where `K % step == 0`.
fn signature() -> Signature {
    let [m, k, n] = [0, 1, 2].map(|id| SizeExpr::Size(SizeId(id)));
    let tensor = |name: &str, shape, presence| Param {
        name: name.into(),
        element: F16,
        kind: ParamKind::Tensor { shape, access: Access::In, presence },
    };
    let remainder = SizeExpr::binary(SizeOp::Rem, k.clone(), SizeExpr::Scalar(ParamId(3)));
    let condition = SizeExpr::binary(SizeOp::Equal, remainder, SizeExpr::Constant(0));
    Signature {
        sizes: vec!["M".into(), "K".into(), "N".into()],
        params: vec![
            tensor("a", vec![m.clone(), k.clone()], Presence::Required),
            tensor("b", vec![SizeExpr::binary(SizeOp::Mul, SizeExpr::Constant(2), m), k], Presence::Required),
            tensor("bias", vec![n], Presence::Optional),
            Param {
                name: "step".into(),
                element: I32,
                kind: ParamKind::Scalar { fixed: None, default: Some(Literal(4)) },
            },
        ],
        requirements: vec![Requirement { condition, text: "K % step == 0".into() }],
    }
}

fn f16(shape: &[usize]) -> Given<'_> {
    Given::Tensor { element: F16, shape }
}

#[test]
fn sizes_come_from_tensors_and_scalars_from_defaults() {
    let bindings = signature().bind(&[f16(&[3, 8]), f16(&[6, 8]), Given::Nothing, Given::Nothing]).unwrap();
    assert_eq!((bindings.sizes(), bindings.scalar(ParamId(3))), (&[3, 8, 0][..], Literal(4)));
}

#[test]
fn errors_name_the_argument_the_axis_and_what_it_conflicts_with() {
    let error = |a, b| signature().bind(&[a, b, Given::Nothing, Given::Nothing]).unwrap_err().to_string();
    let a = f16(&[3, 8]);
    assert_eq!(error(a, f16(&[6, 12])), "axis 1 of `b` has size 12, but must be K = 8 (axis 1 of `a`)");
    assert_eq!(error(a, f16(&[5, 8])), "axis 0 of `b` has size 5, but must be 2 * M = 6, as M = 3 (axis 0 of `a`)");
    assert_eq!(error(a, f16(&[6])), "`b` has shape [6], but must have the axes [2 * M, K]");
    assert_eq!(error(a, Given::Tensor { element: F32, shape: &[6, 8] }), "`b` is f32, but must be f16");
    assert_eq!(error(a, Given::Nothing), "argument `b` is missing");
    assert_eq!(error(a, Given::Scalar(Literal(1))), "`b` must be a tensor");
    assert_eq!(error(f16(&[3, 6]), f16(&[6, 6])), "`K % step == 0` must hold, but K = 6 (axis 1 of `a`) and step = 4");
    assert!(
        error(f16(&[MAX_SIZE + 1, 8]), a).starts_with("axis 0 of `a` has size 1073741825, but the limit is 1073741824")
    );
}
