//! Runs calls that take scratch, and measures how far they are from full precision.

use crate::memory::{Layout, View};
use crate::reference::Reference;
use crate::rig::Rig;
use warploom_ops::Operator;
use warploom_ops::runtime::Stream;

impl Rig {
    /// The values of each output but the scratch, in row-major order.
    #[track_caller]
    pub fn compute(&self, call: &impl Operator) -> Vec<Vec<f64>> {
        self.compute_into(call, &self.results(call, Layout::Padded))
    }

    /// Also checks that the call wrote all of `results` and nothing round them.
    #[track_caller]
    pub fn compute_into(&self, call: &impl Operator, results: &[View]) -> Vec<Vec<f64>> {
        self.launch_into(call, results);
        let values = results.iter().map(|view| self.values(view)).collect();
        self.retire(results).unwrap();
        values
    }

    /// Runs the call, and brings `results` to the host.
    #[track_caller]
    pub fn launch_into(&self, call: &impl Operator, results: &[View]) {
        // The scratch has just the size that was asked for, and starts as NaN.
        let scratch = call.outputs().unwrap().into_iter().filter(|output| output.is_scratch());
        let scratch = scratch.map(|output| self.tensor(output.element, &output.shape, |_| 255.0));
        let outputs: Vec<_> = results.iter().copied().chain(scratch).collect();
        self.operators.run(call, &outputs, Stream::DEFAULT).unwrap_or_else(|error| panic!("{}: {error}", self.name));
        self.fetch(Stream::DEFAULT).unwrap();
    }

    /// What `compute` should give for a call that takes no scratch, with the first output shaped as `shape`.
    pub fn expected(&self, call: &impl Reference, shape: &[usize]) -> Vec<Vec<f64>> {
        let (&columns, leading) = shape.split_last().unwrap();
        let rows = call.expect(self, &crate::memory::indices(leading).collect::<Vec<_>>());
        let first = rows.iter().flat_map(|row| &row[..columns]).map(|expected| expected.value).collect();
        let others = (columns..rows[0].len()).map(|at| rows.iter().map(|row| row[at].value).collect());
        [first].into_iter().chain(others).collect()
    }
}

/// Holds the relative L2 error to `limit`, and gives it. A NaN fails, and where zeros are expected so does all else.
#[track_caller]
pub fn assert_near(found: &[f64], expected: &[f64], limit: f64, what: impl std::fmt::Debug) -> f64 {
    assert_eq!(found.len(), expected.len());
    let off = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2)).sum::<f64>().sqrt();
    let size = expected.iter().map(|value| value * value).sum::<f64>().sqrt();
    assert!(off <= limit * size, "the relative error is {}, and at most {limit} is allowed, in {what:?}", off / size);
    off / size
}
