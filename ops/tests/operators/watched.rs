//! A device that notes what is asked of it, and can pretend to be small or to have an old driver.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use warploom_ops::runtime::device::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Launch(Stream),
    /// An allocation, copy, fill, wait or event.
    Other,
}

pub struct Watched {
    inner: Arc<dyn Device>,
    description: Description,
    requests: Mutex<Vec<Request>>,
    loaded: Mutex<BTreeSet<String>>,
    holds_one_cluster: AtomicBool,
}

impl Watched {
    pub fn new(inner: Arc<dyn Device>) -> Self {
        let (requests, loaded, holds_one_cluster) = Default::default();
        Self { description: inner.description().clone(), inner, requests, loaded, holds_one_cluster }
    }

    pub fn with_driver(mut self, ptx_version: u32) -> Self {
        self.description.ptx_version = ptx_version;
        self
    }

    pub fn loaded_entries(&self) -> BTreeSet<String> {
        self.loaded.lock().unwrap().clone()
    }

    /// Makes one cluster of a persistent kernel run all the instances, as blocks do on a large problem.
    pub fn hold_one_cluster(&self) {
        self.holds_one_cluster.store(true, Relaxed);
    }

    pub fn requests_during(&self, work: impl FnOnce()) -> Vec<Request> {
        self.requests.lock().unwrap().clear();
        work();
        self.requests.lock().unwrap().clone()
    }

    fn note(&self, request: Request) -> &dyn Device {
        self.requests.lock().unwrap().push(request);
        &*self.inner
    }
}

impl Device for Watched {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, bytes: usize) -> Result<u64, DeviceError> {
        self.note(Request::Other).allocate(bytes)
    }

    fn free(&self, address: u64) -> Result<(), DeviceError> {
        self.note(Request::Other).free(address)
    }

    fn upload(&self, to: u64, bytes: &[u8], stream: Stream) -> Result<(), DeviceError> {
        self.note(Request::Other).upload(to, bytes, stream)
    }

    fn download(&self, from: u64, bytes: &mut [u8], stream: Stream) -> Result<(), DeviceError> {
        self.note(Request::Other).download(from, bytes, stream)
    }

    fn fill(&self, to: u64, value: u8, bytes: usize, stream: Stream) -> Result<(), DeviceError> {
        self.note(Request::Other).fill(to, value, bytes, stream)
    }

    fn load(&self, ptx: &str, entry: &str) -> Result<Function, DeviceError> {
        self.loaded.lock().unwrap().insert(entry.to_owned());
        self.inner.load(ptx, entry)
    }

    fn encode_tensor_map(&self, request: &TensorMapRequest) -> Result<TensorMap, DeviceError> {
        self.inner.encode_tensor_map(request)
    }

    fn resident_blocks(&self, function: Function, block: BlockShape) -> Result<u32, DeviceError> {
        let blocks = self.inner.resident_blocks(function, block)?;
        Ok(if self.holds_one_cluster.load(Relaxed) { blocks.min(block.cluster) } else { blocks })
    }

    fn launch(&self, launch: &Launch, stream: Stream) -> Result<(), DeviceError> {
        self.note(Request::Launch(stream)).launch(launch, stream)
    }

    fn synchronize(&self, stream: Stream) -> Result<(), DeviceError> {
        self.note(Request::Other).synchronize(stream)
    }

    fn record_event(&self, stream: Stream) -> Result<Event, DeviceError> {
        self.note(Request::Other).record_event(stream)
    }

    fn elapsed(&self, start: Event, end: Event) -> Result<Duration, DeviceError> {
        self.note(Request::Other).elapsed(start, end)
    }
}
