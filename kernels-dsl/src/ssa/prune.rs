//! Dead code removal, through loops and branches.

use super::{Block, Kind, Operation, Program, Value};

impl<Op: Operation, Type> Program<Op, Type> {
    /// Drops every instruction, carried value and branch result on which no effect depends.
    pub fn prune(&mut self) {
        let mut liveness = Liveness { live: vec![false; self.types.len()], changed: true };
        while std::mem::take(&mut liveness.changed) {
            liveness.mark_block(&self.body);
        }
        sweep(&mut self.body, &liveness.live);
    }
}

struct Liveness {
    live: Vec<bool>,
    changed: bool,
}

impl Liveness {
    fn mark(&mut self, value: Value) {
        self.changed |= !std::mem::replace(&mut self.live[value.index()], true);
    }

    /// Returns whether anything in the block is needed.
    fn mark_block<Op: Operation>(&mut self, block: &Block<Op>) -> bool {
        let mut any_needed = false;
        for inst in block.insts.iter().rev() {
            let mut needed = inst.results.iter().any(|result| self.live[result.index()]);
            let inputs = match &inst.kind {
                Kind::Op(op) => {
                    needed |= op.has_effect();
                    &inst.args[..]
                }
                Kind::For(body) => {
                    for (slot, &result) in inst.results.iter().enumerate() {
                        let param = body.params[slot + 1];
                        if self.live[result.index()] || self.live[param.index()] {
                            for value in [result, param, body.yields[slot], inst.args[slot + 2]] {
                                self.mark(value);
                            }
                        }
                    }
                    needed |= self.mark_block(body);
                    &inst.args[..2]
                }
                Kind::If(arms) => {
                    for arm in arms.iter() {
                        for (result, &yielded) in inst.results.iter().zip(&arm.yields) {
                            if self.live[result.index()] {
                                self.mark(yielded);
                            }
                        }
                        needed |= self.mark_block(arm);
                    }
                    &inst.args[..]
                }
            };
            if needed {
                inputs.iter().for_each(|&input| self.mark(input));
            }
            any_needed |= needed;
        }
        any_needed
    }
}

fn sweep<Op: Operation>(block: &mut Block<Op>, live: &[bool]) {
    block.insts.retain_mut(|inst| {
        if let Kind::Op(op) = &inst.kind {
            return op.has_effect() || inst.results.iter().any(|result| live[result.index()]);
        }
        let kept: Vec<bool> = inst.results.iter().map(|result| live[result.index()]).collect();
        // Carried values come last in every list that has them.
        let filter = |values: &mut Vec<Value>| {
            let mut keep = std::iter::repeat_n(&true, values.len() - kept.len()).chain(&kept);
            values.retain(|_| keep.next() == Some(&true));
        };
        filter(&mut inst.results);
        if let Kind::For(body) = &mut inst.kind {
            filter(&mut inst.args);
            filter(&mut body.params);
        }
        for inner in inst.blocks_mut() {
            filter(&mut inner.yields);
            sweep(inner, live);
        }
        !inst.results.is_empty() || inst.blocks().iter().any(|inner| !inner.insts.is_empty())
    });
}
