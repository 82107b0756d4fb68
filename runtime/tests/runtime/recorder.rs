//! A device that runs nothing, and notes what it was asked to do.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use warploom_runtime::{Bundle, Kernel, device::*};

pub struct Recorder {
    pub description: Description,
    /// One line for each call that queues, loads or waits.
    pub log: Mutex<Vec<String>>,
    pub launches: Mutex<Vec<Launch>>,
}

impl Recorder {
    /// A GPU with 10 SMs, of which 8 can form clusters.
    pub fn new(capability: u32, shared_kib: u32, ptx_version: u32) -> Arc<Self> {
        let description = Description {
            name: "Recorder".into(),
            capability,
            sm_count: 10,
            shared_bytes_per_block: shared_kib << 10,
            shared_bytes_per_sm: (shared_kib + 1) << 10,
            ptx_version,
        };
        Arc::new(Self { description, log: Mutex::default(), launches: Mutex::default() })
    }

    pub fn hopper() -> Arc<Self> {
        Self::new(90, 227, 80)
    }

    pub fn kernel(self: &Arc<Self>, bundle: &Bundle) -> Kernel {
        bundle.kernel("scale", &(self.clone() as _)).unwrap()
    }

    pub fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock().unwrap())
    }

    pub fn last_launch(&self) -> Launch {
        self.launches.lock().unwrap().last().unwrap().clone()
    }

    fn note(&self, line: String) -> Result<(), DeviceError> {
        self.log.lock().unwrap().push(line);
        Ok(())
    }
}

impl Device for Recorder {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, bytes: usize) -> Result<u64, DeviceError> {
        self.note(format!("allocate {bytes}")).map(|()| 1 << 40)
    }

    fn free(&self, _: u64) -> Result<(), DeviceError> {
        self.note("free".into())
    }

    fn upload(&self, _: u64, _: &[u8], Stream(stream): Stream) -> Result<(), DeviceError> {
        self.note(format!("upload on {stream}"))
    }

    fn download(&self, _: u64, _: &mut [u8], Stream(stream): Stream) -> Result<(), DeviceError> {
        self.note(format!("download on {stream}"))
    }

    fn fill(&self, _: u64, _: u8, bytes: usize, Stream(stream): Stream) -> Result<(), DeviceError> {
        self.note(format!("fill {bytes} on {stream}"))
    }

    fn load(&self, ptx: &str, _: &str) -> Result<Function, DeviceError> {
        self.note(format!("load {ptx}")).map(|()| Function(1))
    }

    fn encode_tensor_map(&self, request: &TensorMapRequest) -> Result<TensorMap, DeviceError> {
        let TensorMapRequest { element_bytes, address, sizes, byte_strides, tile, swizzle_bytes, .. } = request;
        self.note(format!("map {address:#x} {element_bytes} {sizes:?} {byte_strides:?} {tile:?} {swizzle_bytes}"))?;
        Ok(TensorMap([1; 128]))
    }

    fn resident_blocks(&self, _: Function, block: BlockShape) -> Result<u32, DeviceError> {
        self.note("occupancy".into()).map(|()| if block.cluster > 1 { 8 } else { 10 })
    }

    fn launch(&self, launch: &Launch, Stream(stream): Stream) -> Result<(), DeviceError> {
        self.launches.lock().unwrap().push(launch.clone());
        self.note(format!("launch {} on {stream}", launch.blocks))
    }

    fn synchronize(&self, Stream(stream): Stream) -> Result<(), DeviceError> {
        self.note(format!("synchronize {stream}"))
    }

    /// Time is the number of launches so far, in tens of milliseconds.
    fn record_event(&self, Stream(stream): Stream) -> Result<Event, DeviceError> {
        self.note(format!("event on {stream}")).map(|()| Event(self.launches.lock().unwrap().len()))
    }

    fn elapsed(&self, start: Event, end: Event) -> Result<Duration, DeviceError> {
        Ok(Duration::from_millis(10 * (end.0 - start.0) as u64))
    }
}
