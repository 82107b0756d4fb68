//! Merges operations that compute the same value.

use super::is_pure;
use rustc_hash::FxHashMap;
use warploom_dsl::ir::{Block, Kernel, Op, Type};
use warploom_dsl::ssa::Value;
use warploom_types::Signature;

pub fn merge(kernel: &mut Kernel) {
    let types = &kernel.program.types;
    let merged = (0..types.len() as u32).map(Value).collect();
    Merger { signature: &kernel.signature, types, merged, scopes: Vec::new() }.block(&mut kernel.program.body);
}

type Expression<'a> = (Op, Vec<Value>, &'a Type);

struct Merger<'a> {
    signature: &'a Signature,
    types: &'a [Type],
    merged: Vec<Value>,
    scopes: Vec<FxHashMap<Expression<'a>, Value>>,
}

impl Merger<'_> {
    fn block(&mut self, block: &mut Block) {
        self.scopes.push(FxHashMap::default());
        for inst in &mut block.insts {
            inst.args.iter_mut().for_each(|arg| *arg = self.merged[arg.index()]);
            inst.blocks_mut().iter_mut().for_each(|inner| self.block(inner));
            let (Some(op), &[result]) = (inst.op(), &inst.results[..]) else { continue };
            let ty = &self.types[result.index()];
            // A tile that is read again from memory would otherwise hold its registers in between.
            let rereads_tile = matches!(op, Op::Load(_) | Op::Gather(_)) && !ty.shape.is_empty();
            if is_pure(self.signature, op) {
                let key = (op.clone(), inst.args.clone(), ty);
                let reach = if rereads_tile { 1 } else { self.scopes.len() };
                match self.scopes.iter().rev().take(reach).find_map(|scope| scope.get(&key)) {
                    Some(&earlier) => self.merged[result.index()] = earlier,
                    None => drop(self.scopes.last_mut().expect("a scope is open").insert(key, result)),
                }
            }
        }
        block.yields.iter_mut().for_each(|yielded| *yielded = self.merged[yielded.index()]);
        self.scopes.pop();
    }
}
