//! Which instances of the grid a block runs, and in what order.

use super::Context;
use crate::machine::{Emitter, Register};
use crate::plan::Plan;
use crate::schedule::Cluster;
use warploom_dsl::ssa::Value;
use warploom_types::{SizeExpr, SizeOp};

/// The grid in clusters, each of which takes neighbours along its axis.
fn cluster_extents(plan: &Plan) -> Vec<SizeExpr> {
    let mut extents = plan.source.kernel.grid.clone();
    if let Cluster::Along(axis) = plan.schedule.cluster {
        let extent = &mut extents[axis as usize];
        *extent = SizeExpr::binary(SizeOp::CeilDiv, extent.clone(), SizeExpr::Constant(Cluster::BLOCKS.into()));
    }
    extents
}

/// The grid in what a cluster takes on at once.
fn dealt_extents(plan: &Plan) -> Vec<SizeExpr> {
    let mut extents = cluster_extents(plan);
    if let Some(last) = extents.last_mut().filter(|_| plan.schedule.pairs_instances()) {
        *last = SizeExpr::binary(SizeOp::CeilDiv, last.clone(), SizeExpr::Constant(2));
    }
    extents
}

/// Factors of the number of instances, or of pairs, that the host launches.
pub fn grid_extents(plan: &Plan) -> Vec<SizeExpr> {
    let mut extents = dealt_extents(plan);
    extents.extend((plan.cluster_blocks() > 1).then(|| SizeExpr::Constant(plan.cluster_blocks().into())));
    extents
}

impl Context<'_> {
    /// `body` gets each instance's position, and whether that lies in the grid.
    pub fn for_each_instance(&self, body: impl FnOnce(Vec<Value>, Value)) {
        let (m, schedule) = (self.m, &self.plan.schedule);
        let extents = dealt_extents(self.plan);
        let [own, clusters] = ["ctaid.x", "nctaid.x"].map(|name| m.div(m.special(name), self.plan.cluster_blocks()));
        let run = |mut position: Vec<Value>| {
            let mut exists = m.truth(true);
            if let Cluster::Along(axis) = schedule.cluster {
                let along = &mut position[axis as usize];
                *along = m.add(m.mul(*along, Cluster::BLOCKS), m.special("cluster_ctarank"));
                exists = m.below(*along, self.size(&self.plan.source.kernel.grid[axis as usize]));
            }
            body(position, exists);
        };
        let take = |number| {
            let mut position = self.position(number, &extents);
            let Some(near) = position.pop_if(|_| schedule.longest_first) else { return run(position) };
            let far = m.sub(m.sub(self.size(&cluster_extents(self.plan)[position.len()]), 1), near);
            if !schedule.pairs_instances() {
                return run([position, vec![far]].concat());
            }
            m.repeat(m.int(0), m.select(m.equal(near, far), m.int(1), 2), &[], |half, _| {
                run([position, vec![m.select(m.nonzero(half), near, far)]].concat());
                Vec::new()
            });
        };
        if !schedule.persistent {
            return take(own);
        }
        // The host launches no more clusters than there are things to take.
        let total = extents.iter().fold(m.int(1), |total, extent| m.mul(total, self.size(extent)));
        m.repeat(m.int(0), m.add(m.div(m.sub(m.sub(total, own), 1), clusters), 1), &[], |round, _| {
            take(m.add(m.mul(round, clusters), own));
            Vec::new()
        });
    }

    /// The last axis runs fastest, but in bands of `group` along the one before, so that neighbours in time share data.
    fn position(&self, mut number: Value, extents: &[SizeExpr]) -> Vec<Value> {
        let (m, group) = (self.m, self.plan.schedule.group);
        let mut position = vec![number; extents.len()];
        for axis in (1..extents.len()).rev() {
            (number, position[axis]) = self.divisor(&extents[axis]).divide(m, number);
            position[axis - 1] = number;
        }
        if let ([.., row, column], [.., rows, columns], 2..) = (&mut position[..], extents, group) {
            let first_row = m.sub(*row, m.rem(*row, group));
            let within = m.add(m.mul(m.sub(*row, first_row), self.size(columns)), *column);
            let full = SizeExpr::Constant(group.into());
            let last = self.divisor(&SizeExpr::binary(SizeOp::Rem, rows.clone(), full.clone()));
            let (is_last, full) = (m.below(m.sub(self.size(rows), first_row), group), self.divisor(&full));
            let height = Divisor {
                value: m.select(is_last, last.value, full.value),
                inverse: m.select(is_last, last.inverse, full.inverse),
            };
            let (across, down) = height.divide(m, within);
            (*row, *column) = (m.add(first_row, down), across);
        }
        position
    }

    fn divisor(&self, size: &SizeExpr) -> Divisor {
        let inverse = SizeExpr::binary(SizeOp::Div, SizeExpr::Constant(i32::MAX.into()), size.clone());
        let inverse = inverse.evaluate(&[], &[]).map_or(inverse, SizeExpr::Constant);
        Divisor { value: self.size(size), inverse: self.size(&inverse) }
    }
}

/// A size and, from the host, (2³¹ - 1) / size. A GPU's own division takes some 200 cycles, and each instance starts with several.
struct Divisor {
    value: Value,
    inverse: Value,
}

impl Divisor {
    /// The quotient and remainder of a number under 2³¹. The product falls short by one at most.
    fn divide(&self, m: &Emitter, number: Value) -> (Value, Value) {
        let [wide, inverse] = [number, self.inverse].map(|factor| m.resize(factor, Register::I64, false));
        let quotient = m.resize(m.shr(m.mul(wide, inverse), 31), Register::I32, false);
        let rest = m.sub(number, m.mul(quotient, self.value));
        let is_right = m.below(rest, self.value);
        (m.select(is_right, quotient, m.add(quotient, 1)), m.select(is_right, rest, m.sub(rest, self.value)))
    }
}
