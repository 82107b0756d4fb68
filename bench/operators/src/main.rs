//! Times calls of the stock operators through `Operators::run`. `python -m bench.interfaces` describes them.
//!
//! Its arguments are the device and the milliseconds for each call. Requests and answers are lines of JSON.

mod arguments;
mod operators;

use anyhow::{Context, Result, ensure};
use arguments::Arguments;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, env, io, path::PathBuf, sync::Arc, time::Duration};
use warploom_ops::{Operator, Operators};
use warploom_runtime::tuning::{Call, read_calls};
use warploom_runtime::{Cuda, Device, Stream, Tensor, Timer};
use warploom_simulator::Simulator;

#[derive(Deserialize)]
struct Request {
    operator: String,
    arguments: serde_json::Map<String, serde_json::Value>,
    /// The launches that the call made from Python.
    log: PathBuf,
}

#[derive(Serialize)]
struct Answer {
    milliseconds: Option<f64>,
    /// How often the call makes each launch of the log.
    counts: Vec<usize>,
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
        let answer = operators::build(&operator, &arguments).and_then(|call| bench.time(&*call, &read_calls(&log)?));
        println!("{}", serde_json::to_string(&answer.with_context(|| format!("in {operator}"))?)?);
    }
    Ok(())
}

impl Bench {
    fn time(&self, call: &dyn Operator, logged: &[Call]) -> Result<Answer> {
        let wanted = call.outputs()?;
        let outputs = wanted.iter().map(|output| Tensor::uninitialized(&self.device, output.element, &output.shape));
        let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        let views: Vec<_> = outputs.iter().map(Tensor::view).collect();

        let mut launches = Vec::new();
        call.launches_on(&self.operators, &views, &mut |kernel, arguments| {
            launches.push(Call::outline(self.operators.kernel(kernel)?, arguments).identity());
            Ok(())
        })?;
        let logged: Vec<_> = logged.iter().map(Call::identity).collect();
        let [ours, theirs] = [&launches, &logged].map(BTreeSet::from_iter);
        ensure!(ours == theirs, "Python launches otherwise: {:#?}", ours.symmetric_difference(&theirs));
        let counts = logged.iter().map(|own| launches.iter().filter(|&launch| launch == own).count()).collect();

        self.operators.run(call, &views, Stream::DEFAULT)?;
        let Some(timer) = &self.timer else { return Ok(Answer { milliseconds: None, counts }) };
        let run = |stream| {
            self.operators.run(call, &views, stream).map_err(|error| match error {
                warploom_ops::Error::Runtime(cause) => cause,
                refusal => unreachable!("{refusal}, but the same call was accepted before"),
            })
        };
        Ok(Answer { milliseconds: Some(timer.time(run)?.median.as_secs_f64() * 1e3), counts })
    }
}
