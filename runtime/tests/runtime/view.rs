use crate::fixture::{assert_refused, tensor};
use warploom_runtime::{Element, TensorView};

#[test]
fn heads_are_cut_from_a_packed_projection() {
    let packed = tensor(1, &[77, 3 * 4 * 128]);
    let k = packed.reshape(&[1, 77, 3, 4, 128]).unwrap().index(2, 1).unwrap().permute(&[0, 2, 1, 3]).unwrap();
    assert_eq!((k.shape(), k.strides()), (&[1, 4, 77, 128][..], &[0, 128, 1536, 1][..]));
    assert_eq!(k.address() - packed.address(), 1024);
    assert!(k.is_aligned());
    assert_eq!(k.transpose(1, 2).unwrap().reshape(&[7, 11, 512]).unwrap().strides(), [11 * 1536, 1536, 1]);
    assert_refused(k.reshape(&[4 * 77, 128]), "without a copy");
}

#[test]
fn broadcasting_gives_zero_strides() {
    let mask = tensor(1, &[3, 1, 8]).broadcast(&[2, 3, 5, 8]).unwrap();
    assert_eq!(mask.strides(), [0, 8, 0, 1]);
    assert!(mask.is_aligned());
    assert_eq!(tensor(1, &[0, 4]).reshape(&[2, 0]).unwrap().shape(), [2, 0]);
}

#[test]
fn impossible_views_are_refused() {
    let view = tensor(1, &[3, 4]);
    assert_refused(view.slice(1, 2..5), "cannot take 2..5 along axis 1 of f16[3, 4]");
    assert_refused(view.index(2, 0), "along axis 2");
    assert_refused(view.permute(&[0, 0]), "not an order");
    assert_refused(view.transpose(0, 2), "cannot swap");
    assert_refused(view.broadcast(&[6, 4]), "cannot broadcast");
    assert_refused(view.reshape(&[13]), "cannot reshape");
    assert_refused(TensorView::from_raw(16, Element::F16, &[2, 2], &[1]), "differ in length");
    assert_refused(TensorView::from_raw(16, Element::F16, &[2], &[i64::MIN]), "beyond any memory");
    assert_refused(TensorView::contiguous(16, Element::F16, &[usize::MAX; 3]), "beyond any memory");
    assert_refused(TensorView::contiguous(16, Element::F16, &[1; 9]), "the limit is 8");
    assert_refused(TensorView::contiguous(16, Element::U4, &[2]), "pass it packed");
}
