//! Asks the cache, before the main loop, for what the code after it will load. The matrix unit idles during those loads.

use super::{Builder, Inst, Op, Program, Source};
use crate::tile::{is_input, is_pure};
use rustc_hash::{FxHashMap, FxHashSet};
use warploom_dsl::ir;
use warploom_dsl::ssa::{Kind, Value};

pub fn apply(source: &Source, program: &mut Program) {
    let streams = |inst: &Inst| {
        inst.blocks().iter().flat_map(|block| &block.insts).any(|inner| matches!(inner.op(), Some(Op::Stream(_))))
    };
    let Some(at) = program.body.insts.iter().rposition(|inst| matches!(inst.kind, Kind::For(_)) && streams(inst))
    else {
        return;
    };
    let known = program.body.insts[..at].iter().flat_map(|inst| &inst.results).copied().collect();
    let mut warmer =
        Warmer { source, builder: Builder::new(program.types.clone()), known, renamed: FxHashMap::default() };
    warmer.insts(&program.body.insts[at + 1..]);
    let requests = warmer.builder.finish();
    program.types = requests.types;
    program.body.insts.splice(at..at, requests.body.insts);
    program.prune();
}

struct Warmer<'a> {
    source: &'a Source<'a>,
    builder: Builder,
    /// What can be had before the loop.
    known: FxHashSet<Value>,
    renamed: FxHashMap<Value, Value>,
}

impl Warmer<'_> {
    fn insts(&mut self, insts: &[Inst]) {
        let signature = &self.source.kernel.signature;
        for inst in insts {
            if !inst.args.iter().all(|arg| self.known.contains(arg)) {
                continue;
            }
            let gives_scalar = inst.results.first().is_some_and(|&result| self.builder.type_of(result).is_scalar());
            match &inst.kind {
                Kind::Op(Op::Tile(op)) if gives_scalar && is_pure(signature, op) => {
                    self.builder.copy(inst, &mut self.renamed);
                    self.known.extend(&inst.results);
                }
                Kind::Op(Op::Tile(ir::Op::Load(window))) if is_input(signature, window.tensor) => {
                    let request =
                        Inst { kind: Kind::Op(Op::Warm(window.clone())), results: Vec::new(), ..inst.clone() };
                    self.builder.copy(&request, &mut self.renamed);
                }
                Kind::If(arms) => {
                    let [then, otherwise] = arms.each_ref().map(|arm| {
                        self.builder.open(Vec::new());
                        self.insts(&arm.insts);
                        self.builder.close(Vec::new())
                    });
                    self.builder.append_if(*self.renamed.get(&inst.args[0]).unwrap_or(&inst.args[0]), then, otherwise);
                }
                _ => {}
            }
        }
    }
}
