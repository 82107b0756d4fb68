//! Gives a short kernel a second body, for calls whose tensors are all aligned.
//!
//! Such a kernel mostly waits for its own instructions, and from a cold cache each jump over the code for an unaligned
//! view is a miss. ptxas cannot be told to put that code elsewhere.

use super::Context;
use crate::plan::{Op, Plan};
use warploom_dsl::ir;
use warploom_dsl::ssa::{Kind, Value};
use warploom_runtime::manifest::Argument;
use warploom_types::{ParamId, ParamKind, Presence};

/// Of a thread's part of a tile. Smaller tiles have little code, and are often of tensors too narrow to be aligned.
const LEAST_ELEMENTS: usize = 8;

impl Context<'_> {
    pub(super) fn with_aligned_copy(&self, body: impl Fn(&Context)) {
        let (m, tensors) = (self.m, tensors_to_test(self.plan));
        if tensors.is_empty() || self.all_aligned {
            return body(self);
        }
        let all = tensors.iter().fold(m.truth(true), |all, &tensor| m.and(all, self.is_aligned_or_left_out(tensor)));
        m.branch(all, |holds| {
            // What the two bodies have in common would be hoisted, and could spill.
            let token = m.token();
            let (known_aligned, thread) = (if holds { &tensors[..] } else { &[] }, self.thread.after(token));
            body(&Context { known_aligned, renewed: Some(token), thread, ..*self });
            Vec::new()
        });
    }

    fn is_aligned_or_left_out(&self, tensor: ParamId) -> Value {
        let (m, kind) = (self.m, &self.plan.source.kernel.signature.param(tensor).kind);
        let is_aligned = m.nonzero(self.argument(Argument::Aligned(tensor)));
        match kind {
            ParamKind::Tensor { presence: Presence::Optional, .. } => {
                m.or(is_aligned, m.equal(self.argument(Argument::Present(tensor)), 0))
            }
            _ => is_aligned,
        }
    }
}

/// Those that move in large tiles, or none if the kernel has a loop or a dot.
fn tensors_to_test(plan: &Plan) -> Vec<ParamId> {
    let (program, mut tensors) = (&plan.compute, Vec::new());
    if !plan.draft.products.is_empty() || program.body.any(&|inst| matches!(inst.kind, Kind::For(_))) {
        return tensors;
    }
    program.body.walk(&mut |inst| {
        if let Some(Op::Tile(ir::Op::Load(window) | ir::Op::Store(window))) = inst.op()
            && let Some(&tile) = inst.results.first().or(inst.args.last())
            && program.type_of(tile).layout().count() >= LEAST_ELEMENTS
            && program.type_of(tile).layout().run() > 1
            && !tensors.contains(&window.tensor)
        {
            tensors.push(window.tensor);
        }
    });
    tensors
}
