//! The verifier notices IR that a pass has broken.

use crate::support::*;
use warploom_dsl::ir::{self, Kernel};
use warploom_types::{Access, Element, ParamKind, Presence};

fn linear() -> Kernel {
    let module = fixture("linear");
    let info = &module.kernels()[0];
    let (specialization, tiling) = info.configurations().next().unwrap();
    module.instantiate(info, specialization, tiling).unwrap()
}

#[test]
fn any_value_of_the_wrong_shape_is_noticed() {
    let kernel = linear();
    kernel.program.body.walk(&mut |inst| {
        for result in &inst.results {
            let mut broken = kernel.clone();
            broken.program.types[result.index()].shape.push(3);
            assert!(ir::verify(&broken).is_err(), "{inst:?}");
        }
    });
}

#[test]
fn accesses_must_agree_with_the_signature() {
    let changes: [(Element, Access, Presence); 3] = [
        (Element::F32, Access::In, Presence::Required),
        (Element::F16, Access::Out, Presence::Required),
        (Element::F16, Access::In, Presence::Optional),
    ];
    for (element, access, presence) in changes {
        let mut kernel = linear();
        let x = &mut kernel.signature.params[0];
        let ParamKind::Tensor { shape, .. } = x.kind.clone() else { panic!("x is a tensor") };
        (x.element, x.kind) = (element, ParamKind::Tensor { shape, access, presence });
        assert!(ir::verify(&kernel).unwrap_err()[0].starts_with("Load"));
    }
}
