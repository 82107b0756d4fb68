//! Times calls of the stock operators through `Operators::run`. `python -m bench.interfaces` describes them.
//!
//! Its arguments are the device and the milliseconds for each call. It answers each line of its input with a time.

mod arguments;
mod operators;

use anyhow::{Context, Result, ensure};
use arguments::Arguments;
use serde::Deserialize;
use std::{collections::BTreeSet, env, io, path::PathBuf, sync::Arc, time::Duration};
use warploom_ops::{Operator, Operators};
use warploom_runtime::tuning::{Call, Recording, read_calls};
use warploom_runtime::{Cuda, Device, Stream, Tensor, Timer};
use warploom_simulator::Simulator;

#[derive(Deserialize)]
struct Request {
    operator: String,
    arguments: serde_json::Map<String, serde_json::Value>,
    /// The launches that the call made from Python.
    log: PathBuf,
}

struct Bench {
    device: Arc<dyn Device>,
    operators: Operators,
    /// The simulator has no clock, so there a call is only checked.
    timer: Option<Timer>,
}

fn main() -> Result<()> {
    let [_, device, time] = &env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: operator-bench cuda:0|sim:sm90 MILLISECONDS < REQUESTS")
    };
    let device: Arc<dyn Device> = match device.strip_prefix("sim:") {
        Some(target) => Arc::new(Simulator::new(warploom_targets::by_name(target)?)),
        None => Arc::new(Cuda::open(device.trim_start_matches("cuda:").parse()?)?),
    };
    let (mut timer, time) =
        (device.has_clock().then(|| Timer::new(&device, Stream::DEFAULT)).transpose()?, time.parse()?);
    if let Some(timer) = &mut timer {
        timer.measure = Duration::from_millis(time);
        timer.warm_up = timer.measure / 4;
    }
    let bench = Bench { operators: Operators::new(&device), device, timer };
    for line in io::stdin().lines() {
        let Request { operator, arguments, log } = serde_json::from_str(&line?)?;
        let arguments = Arguments::new(&bench.device, arguments)?;
        let time = operators::build(&operator, &arguments).and_then(|call| bench.time(&*call, &read_calls(&log)?));
        println!("{}", time.with_context(|| format!("in {operator}"))?.as_secs_f64() * 1e3);
    }
    Ok(())
}

impl Bench {
    fn time(&self, call: &dyn Operator, expected: &[Call]) -> Result<Duration> {
        let wanted = call.outputs()?;
        let outputs = wanted.iter().map(|output| Tensor::uninitialized(&self.device, output.element, &output.shape));
        let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        let views: Vec<_> = outputs.iter().map(Tensor::view).collect();

        let recording = Recording::start();
        self.operators.run(call, &views, Stream::DEFAULT)?;
        let identities = |calls: &[Call]| calls.iter().map(Call::identity).collect::<BTreeSet<_>>();
        let (ours, theirs) = (identities(&recording.finish()), identities(expected));
        ensure!(ours == theirs, "Python launches otherwise: {:#?}", ours.symmetric_difference(&theirs));

        let Some(timer) = &self.timer else { return Ok(Duration::ZERO) };
        let run = |stream| match self.operators.run(call, &views, stream) {
            Err(warploom_ops::Error::Runtime(cause)) => Err(cause),
            outcome => Ok(outcome.expect("the same call was accepted before")),
        };
        Ok(timer.time(run)?.median)
    }
}
