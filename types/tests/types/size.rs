use warploom_types::{Signature, SizeExpr, SizeExpr::Constant, SizeId, SizeOp::*};

#[test]
fn arithmetic_never_panics() {
    assert_eq!([Div, CeilDiv, Rem].map(|op| op.apply(7, 0)), [Some(0), Some(0), Some(7)]);
    assert_eq!([7, 8, -7, 0].map(|a| CeilDiv.apply(a, 4)), [2, 2, -1, 0].map(Some));
    assert_eq!([Div, CeilDiv, Mul, Add].map(|op| op.apply(i64::MIN, -1)), [None; 4]);
    assert_eq!(SizeExpr::Size(SizeId(1)).evaluate(&[5], &[]), None);
}

#[test]
fn expressions_print_with_the_brackets_they_need() {
    let signature = Signature { sizes: vec!["M".into()], params: vec![], requirements: vec![] };
    let less_one = SizeExpr::binary(Sub, SizeExpr::Size(SizeId(0)), Constant(1));
    let product = SizeExpr::binary(Mul, less_one.clone(), SizeExpr::binary(CeilDiv, less_one.clone(), Constant(4)));
    let expression = SizeExpr::binary(Sub, product, less_one);
    assert_eq!(expression.show(&signature), "(M - 1) * ceil_div(M - 1, 4) - (M - 1)");
    assert_eq!(expression.evaluate(&[10], &[]), Some(18));
}
