//! Times work on a device, from a cold L2 cache.

use crate::{Buffer, Device, Error, Stream};
use std::{sync::Arc, time::Duration};

/// Several times the largest L2 cache.
const FLUSH_BYTES: usize = 256 << 20;
const ESTIMATE_RUNS: u32 = 5;
const MAX_RUNS: u32 = 10_000;

/// Measures as `triton.testing.do_bench` does, so that the figures compare.
pub struct Timer {
    device: Arc<dyn Device>,
    stream: Stream,
    flush: Buffer,
    /// About how long to run before measuring.
    pub warm_up: Duration,
    /// About how long to measure, flushes included.
    pub measure: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub median: Duration,
    pub fastest: Duration,
    pub slowest: Duration,
    pub repeats: usize,
}

impl Timer {
    pub fn new(device: &Arc<dyn Device>, stream: Stream) -> Result<Self, Error> {
        let (warm_up, measure) = (Duration::from_millis(60), Duration::from_millis(300));
        Ok(Self { device: device.clone(), stream, flush: Buffer::new(device, FLUSH_BYTES)?, warm_up, measure })
    }

    /// Times what `work` queues on the stream that it is given. It is called many times.
    pub fn time(&self, mut work: impl FnMut(Stream) -> Result<(), Error>) -> Result<Timing, Error> {
        let Self { device, stream, .. } = self;
        work(*stream)?;
        device.synchronize(*stream)?;

        let start = device.record_event(*stream)?;
        let queued = (0..ESTIMATE_RUNS).try_for_each(|_| self.flush().and_then(|()| work(*stream)));
        // Reading events frees them, so it happens after a failure too.
        let elapsed = device.record_event(*stream).and_then(|end| device.elapsed(start, end));
        let estimate = queued.and(elapsed.map_err(Error::from))? / ESTIMATE_RUNS;
        let runs_in = |time: Duration| (time.div_duration_f64(estimate) as u32).clamp(1, MAX_RUNS);

        (0..runs_in(self.warm_up)).try_for_each(|_| work(*stream))?;
        let mut times = self.sample(runs_in(self.measure) as usize, |_, stream| work(stream))?;
        times.sort_unstable();
        let repeats = times.len();
        Ok(Timing { median: times[repeats / 2], fastest: times[0], slowest: times[repeats - 1], repeats })
    }

    /// The time of each of so many runs of `work`, which is given the number of the run.
    pub(crate) fn sample(
        &self,
        runs: usize,
        mut work: impl FnMut(usize, Stream) -> Result<(), Error>,
    ) -> Result<Vec<Duration>, Error> {
        let Self { device, stream, .. } = self;
        // Everything is queued before anything is read, so the host's launch cost hides behind the flushes.
        let mut intervals = Vec::new();
        let queued = (0..runs).try_for_each(|run| {
            self.flush()?;
            let start = device.record_event(*stream)?;
            let outcome = work(run, *stream);
            intervals.push((start, device.record_event(*stream)?));
            outcome
        });
        let finished = queued.and(device.synchronize(*stream).map_err(Error::from));
        let times: Vec<_> = intervals.into_iter().map(|(start, end)| device.elapsed(start, end)).collect();
        finished?;
        Ok(times.into_iter().collect::<Result<_, _>>()?)
    }

    fn flush(&self) -> Result<(), Error> {
        Ok(self.device.fill(self.flush.address(), 0, FLUSH_BYTES, self.stream)?)
    }
}
