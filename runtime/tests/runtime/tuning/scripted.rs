//! A device with real memory, whose kernels compute `y = x` and take the times that their names say.

use crate::{fixture::*, recorder::Recorder};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};
use warploom_runtime::{
    device::*,
    manifest::{Argument, Variant},
};
use warploom_types::{Element::F16, Literal};

pub struct Scripted {
    pub description: Description,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    memory: BTreeMap<u64, Vec<u8>>,
    modules: Vec<String>,
    nanoseconds: usize,
    /// The module of each launch.
    pub launches: Vec<String>,
    /// Each launch makes all later ones slower by this share of their time.
    pub throttling: f64,
    /// The bytes of `x` at the latest launch.
    pub input: Vec<u8>,
}

/// `script` is the microseconds of a launch, and then perhaps a fault: `off` by a tenth in the last element, `lazy`
/// about writing it, `rounding` every element a step up, `unloadable`, or `faulting`. The fewest `rows` are the untuned
/// choice for a single wave.
pub fn scripted(script: &str, rows: i64) -> Variant {
    let arguments = vec![Argument::Address(X), Argument::Address(Y), Argument::Size(M), Argument::Size(N)];
    Variant { arguments, aligned: vec![X], ..variant(script, 90, rows) }
}

/// A correct variant that takes any view, and that the estimate ranks last.
pub fn baseline() -> Variant {
    Variant { aligned: vec![], ..scripted("5000", 10_000) }
}

impl Scripted {
    pub fn with_sms(sm_count: u32) -> Arc<Self> {
        let description =
            Description { name: "Scripted Ω".into(), sm_count, ..Recorder::hopper().description.clone() };
        Arc::new(Self { description, state: Mutex::default() })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn launches_of(&self, module: &str) -> usize {
        self.state().launches.iter().filter(|launched| *launched == module).count()
    }
}

impl State {
    fn bytes(&mut self, address: u64, length: usize) -> &mut [u8] {
        let (start, block) = self.memory.range_mut(..=address).next_back().unwrap();
        &mut block[(address - start) as usize..][..length]
    }
}

impl Device for Scripted {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, bytes: usize) -> Result<u64, DeviceError> {
        let memory = &mut self.state().memory;
        let address = memory.keys().last().unwrap_or(&0) + (1 << 32);
        memory.insert(address, vec![0; bytes]);
        Ok(address)
    }

    fn free(&self, address: u64) -> Result<(), DeviceError> {
        self.state().memory.remove(&address).map(drop).ok_or_else(|| DeviceError::failed("free", "not allocated"))
    }

    fn upload(&self, to: u64, bytes: &[u8], _: Stream) -> Result<(), DeviceError> {
        self.state().bytes(to, bytes.len()).copy_from_slice(bytes);
        Ok(())
    }

    fn download(&self, from: u64, bytes: &mut [u8], _: Stream) -> Result<(), DeviceError> {
        bytes.copy_from_slice(self.state().bytes(from, bytes.len()));
        Ok(())
    }

    fn fill(&self, to: u64, value: u8, bytes: usize, _: Stream) -> Result<(), DeviceError> {
        // Zeros are the timer's flush, which nothing reads.
        if value != 0 {
            self.state().bytes(to, bytes).fill(value);
        }
        Ok(())
    }

    fn load(&self, ptx: &str, entry: &str) -> Result<Function, DeviceError> {
        if ptx.ends_with("unloadable") {
            return Err(DeviceError::Load { entry: entry.into(), message: "too many registers".into() });
        }
        let modules = &mut self.state().modules;
        modules.push(ptx.into());
        Ok(Function(modules.len() - 1))
    }

    fn encode_tensor_map(&self, _: &TensorMapRequest) -> Result<TensorMap, DeviceError> {
        unreachable!("no scripted variant has a tensor map")
    }

    fn resident_blocks(&self, _: Function, _: BlockShape) -> Result<u32, DeviceError> {
        unreachable!("no scripted variant is persistent")
    }

    fn launch(&self, launch: &Launch, _: Stream) -> Result<(), DeviceError> {
        use Parameter::*;
        let [Bits64(x), Bits64(y), Bits32(rows), Bits32(columns)] = launch.parameters[..] else { unreachable!() };
        let mut state = self.state();
        let module = state.modules[launch.function.0].clone();
        let (time, fault) = module.split_once(' ').unwrap_or((&module, ""));
        let mut result = state.bytes(x, (2 * rows * columns) as usize).to_vec();
        state.input = result.clone();
        let last = result.len() - 2;
        match fault {
            "off" => {
                let value = F16.decode(Literal(u16::from_le_bytes([result[last], result[last + 1]]).into()));
                result[last..].copy_from_slice(&F16.encode(value + 0.1).0.to_le_bytes()[..2]);
            }
            "lazy" => result.truncate(last),
            "rounding" => result.iter_mut().step_by(2).for_each(|low| *low = low.saturating_add(1)),
            "faulting" => return Err(DeviceError::failed("launch", "illegal address")),
            _ => {}
        }
        state.bytes(y, result.len()).copy_from_slice(&result);
        let slowdown = 1.0 + state.throttling * state.launches.len() as f64;
        state.nanoseconds += (time.parse::<f64>().unwrap() * 1e3 * slowdown) as usize;
        state.launches.push(module);
        Ok(())
    }

    fn synchronize(&self, _: Stream) -> Result<(), DeviceError> {
        Ok(())
    }

    fn record_event(&self, _: Stream) -> Result<Event, DeviceError> {
        Ok(Event(self.state().nanoseconds))
    }

    fn elapsed(&self, start: Event, end: Event) -> Result<Duration, DeviceError> {
        Ok(Duration::from_nanos((end.0 - start.0) as u64))
    }
}
