//! Copying a program, with changes.

use super::{Builder, Inst, Program};

/// A pass that writes a program anew, one block at a time. What it copies keeps its values.
pub trait Rewriter<Op: Clone, Type: Clone> {
    fn builder(&mut self) -> &mut Builder<Op, Type>;

    /// Appends what takes the place of a block's instructions.
    fn insts(&mut self, insts: &[Inst<Op>]);

    /// `inst`, with the blocks in it rewritten.
    fn rewritten(&mut self, inst: &Inst<Op>) -> Inst<Op> {
        let mut copy = inst.clone();
        for inner in copy.blocks_mut() {
            self.builder().open(inner.params.clone());
            self.insts(&inner.insts);
            *inner = self.builder().close(inner.yields.clone());
        }
        copy
    }

    /// Appends `inst`, with the blocks in it rewritten.
    fn keep(&mut self, inst: &Inst<Op>) {
        let copy = self.rewritten(inst);
        self.builder().push(copy);
    }
}

impl<Op: Clone, Type: Clone> Program<Op, Type> {
    /// A copy in which `replace` may emit something else for an instruction, with the same results, and say so.
    pub fn rewrite(&self, replace: impl FnMut(&mut Builder<Op, Type>, &Inst<Op>) -> bool) -> Self {
        let mut replacer = Replacer { builder: Builder::new(self.types.clone()), replace };
        replacer.insts(&self.body.insts);
        replacer.builder.finish()
    }
}

struct Replacer<Op, Type, F> {
    builder: Builder<Op, Type>,
    replace: F,
}

impl<Op: Clone, Type: Clone, F> Rewriter<Op, Type> for Replacer<Op, Type, F>
where
    F: FnMut(&mut Builder<Op, Type>, &Inst<Op>) -> bool,
{
    fn builder(&mut self) -> &mut Builder<Op, Type> {
        &mut self.builder
    }

    fn insts(&mut self, insts: &[Inst<Op>]) {
        for inst in insts {
            self.builder.span = inst.span;
            if !(self.replace)(&mut self.builder, inst) {
                self.keep(inst);
            }
        }
    }
}
