//! `wgmma`. Each warp computes its 16 rows at once, but they and the operands stay off limits until a wait covers them.

use super::accumulator::Accumulator;
use super::matrix::{Descriptor, Packing, SharedOperand, Sums, fragment, shape, whole_warp};
use super::{Decoded, effect, flow};
use crate::decoder::Decoder;
use crate::error::{Fault, ensure};
use crate::kernel::{Predicate, RegisterUse};
use crate::machine::{Agent, Context, Flow, Register, Role, Wait};
use crate::ptx::Operand;

pub fn wgmma(decoder: &mut Decoder) -> Decoded {
    decoder.specific_to(90..91)?;
    decoder.ignore(&["sync"]);
    match decoder.choice(&["fence", "commit_group", "wait_group", "mma_async"])? {
        "fence" => effect(|context| {
            context.warp.registers.fences += 1;
            Ok(())
        }),
        "commit_group" => effect(|context| {
            let warp = context.warp.index;
            context.block().matrix_groups[warp] += 1;
            Ok(())
        }),
        "wait_group" => {
            let pending = decoder.immediate()? as u32;
            flow(move |context| wait(context, pending))
        }
        _ => {
            let product = Product::decode(decoder)?;
            effect(move |context| product.issue(context))
        }
    }
}

/// A group is the work of the whole warpgroup, so one warp's wait covers all four.
fn wait(context: &mut Context, pending: u32) -> Result<Flow, Fault> {
    let (warp, groups) = (context.warp.index, &context.cluster.blocks[context.warp.rank].matrix_groups);
    let completed = groups[warp].saturating_sub(pending);
    let warpgroup = groups.get(warp / 4 * 4..warp / 4 * 4 + 4).ok_or("wgmma needs a warpgroup of four warps")?;
    if warpgroup.iter().any(|&committed| committed < completed) {
        return Ok(Flow::Blocked(Wait::Warpgroup));
    }
    let first = context.warp.index_in_cluster - warp % 4;
    (first..first + 4).for_each(|warp| context.warp.knowledge.learn(Agent::of_warp(warp, Role::Matrix), completed));
    Ok(Flow::Next)
}

struct Factor {
    /// A fragment of four registers, or a descriptor.
    registers: Vec<Register>,
    packing: Packing,
    transposed: bool,
}

struct Product {
    sums: Sums,
    a: Factor,
    b: Factor,
    accumulates: Predicate,
    negated: bool,
}

impl Product {
    fn decode(decoder: &mut Decoder) -> Result<Product, Fault> {
        decoder.traits.register_use = RegisterUse::Asynchronous;
        let [m, n, k] = decoder.modifier(shape).ok_or_else(|| decoder.unknown())?;
        let (sum_type, a_type, b_type) = (decoder.ty()?, decoder.ty()?, decoder.ty()?);
        let (a_packing, b_packing, is_float) =
            (Packing::dense(a_type)?, Packing::dense(b_type)?, a_type.format().is_some());
        let step = if is_float || n <= 32 { 8 } else { 16 };
        let fits = m == 64 && (8..=256).contains(&n) && n.is_multiple_of(step) && k == 8 * a_packing.per_word();
        ensure!(
            fits && a_type.bits >= 8 && a_type.bits == b_type.bits,
            "wgmma has no shape m{m}n{n}k{k} for these types"
        );
        let accumulator = Accumulator::new(sum_type, a_type, decoder.flag("satfinite"), Some(32))?;
        let registers = decoder.destination_vector(Sums::register_count(16, n, accumulator))?;
        let a_is_fragment = matches!(decoder.peek(), Some(Operand::List(_)));
        let (a, b) = (decoder.source_vector(if a_is_fragment { 4 } else { 1 })?, decoder.source_vector(1)?);
        let accumulates = decoder.predicate()?;
        let mut literal = |present: bool, value: i64| Ok::<_, Fault>(present && decoder.immediate()? as i64 == value);
        let negated = literal(is_float, -1)? != literal(is_float, -1)?;
        let a = Factor { registers: a, packing: a_packing, transposed: literal(k == 16 && !a_is_fragment, 1)? };
        let b = Factor { registers: b, packing: b_packing, transposed: literal(k == 16, 1)? };
        Ok(Product { sums: Sums { registers, rows: 16, columns: n, accumulator }, a, b, accumulates, negated })
    }

    fn issue(&self, context: &mut Context) -> Result<(), Fault> {
        whole_warp(context)?;
        let accumulates = (context.uniform(self.accumulates.register)? != 0) != self.accumulates.negated;
        let a_fragment = if self.a.registers.len() == 4 { &self.a.registers[..] } else { &[] };
        self.check_registers(context, a_fragment, accumulates)?;
        let (rank, warp) = (context.warp.rank, context.warp.index);
        let stamp = context.stamp(Role::Matrix, context.cluster.blocks[rank].matrix_groups[warp] + 1, context.lanes);
        let from_shared = |context: &mut Context, factor: &Factor, first, width| {
            let descriptor = Descriptor::decode(context.uniform(factor.registers[0])?, 0)?;
            let operand =
                SharedOperand { descriptor, packing: factor.packing, transposed: factor.transposed, first, width };
            operand.read(context, stamp)
        };
        let mut a = match a_fragment {
            [] => from_shared(context, &self.a, 16 * (warp % 4), 16)?,
            registers => fragment(context, registers, self.a.packing, 16),
        };
        let b = from_shared(context, &self.b, 0, self.sums.columns)?;
        if self.negated {
            a.negate();
        }
        let mut sums = if accumulates { self.sums.gather(context) } else { vec![0; 16 * self.sums.columns] };
        self.sums.accumulator.add_product(&a, &b, &mut sums);
        self.sums.scatter(context, &sums);
        context.warp.registers.claim(a_fragment, stamp, false);
        context.warp.registers.claim(&self.sums.registers, stamp, true);
        Ok(())
    }

    fn check_registers(&self, context: &Context, a_fragment: &[Register], accumulates: bool) -> Result<(), Fault> {
        let registers = &context.warp.registers;
        registers.check_settled(a_fragment, false, context.lanes, &context.warp.knowledge)?;
        ensure!(registers.fences > 0, "no wgmma.fence comes before the first wgmma");
        let mut read = a_fragment.iter().chain(self.sums.registers.iter().filter(|_| accumulates));
        ensure!(
            !read.any(|&register| registers.written_since_fence(register)),
            "a register that this wgmma reads was written after the last wgmma.fence"
        );
        ensure!(
            !self.sums.registers.iter().any(|&register| registers.read_since_fence(register)),
            "a register that this wgmma writes was read after the last wgmma.fence"
        );
        Ok(())
    }
}
