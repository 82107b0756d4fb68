//! Which instances of the grid a block runs, and in what order.

use super::Context;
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
        let extents: Vec<Value> = dealt_extents(self.plan).iter().map(|extent| self.size(extent)).collect();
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
            let (Some(near), true) = (position.pop(), schedule.longest_first) else {
                return run(self.position(number, &extents));
            };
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
        let total = extents.iter().fold(m.int(1), |total, &extent| m.mul(total, extent));
        m.repeat(m.int(0), m.add(m.div(m.sub(m.sub(total, own), 1), clusters), 1), &[], |round, _| {
            take(m.add(m.mul(round, clusters), own));
            Vec::new()
        });
    }

    /// The last axis runs fastest, but in bands of `group` along the one before, so that neighbours in time share data.
    fn position(&self, mut number: Value, extents: &[Value]) -> Vec<Value> {
        let (m, schedule) = (self.m, &self.plan.schedule);
        let mut position = extents.to_vec();
        for axis in (0..extents.len()).rev() {
            position[axis] = if axis == 0 { number } else { m.rem(number, extents[axis]) };
            number = m.div(number, extents[axis]);
        }
        if let ([.., row, column], &[.., rows, columns], 2..) = (&mut position[..], extents, schedule.group) {
            let first_row = m.sub(*row, m.rem(*row, schedule.group));
            let (within, height) =
                (m.add(m.mul(m.sub(*row, first_row), columns), *column), m.min(m.sub(rows, first_row), schedule.group));
            (*row, *column) = (m.add(first_row, m.rem(within, height)), m.div(within, height));
        }
        position
    }
}
