//! The tuner's own tensors for a call.

use super::{
    Argument, Call, Contents, bad_call,
    call::{ALLOCATION_ALIGNMENT, Span, is_contiguous},
    is_index,
};
use crate::{Buffer, Device, Error, HostTensor, Stream, TensorView, Value};
use std::{collections::BTreeSet, fs::File, io::Read, iter, sync::Arc};
use warploom_types::{Access, Param, ParamKind, Signature};

/// Random contents repeat after so many elements: a prime, so that no two rows or tiles are alike.
const RANDOM_PERIOD: usize = 4_194_301;
/// A NaN in every float type, so that an element which a candidate fails to write stands out.
const UNWRITTEN: u8 = 0xff;

pub(super) struct Workload {
    device: Arc<dyn Device>,
    stream: Stream,
    /// One for each parameter. The views point into `tensors`.
    pub values: Vec<Value<'static>>,
    tensors: Vec<Storage>,
}

pub(super) struct Storage {
    pub param: Param,
    pub bytes: usize,
    start: u64,
    /// What it holds before a launch, repeated to its end. `None` for an `out` tensor.
    pattern: Option<Arc<Vec<u8>>>,
    _buffer: Buffer,
}

impl Workload {
    /// `values` are the call's placeholders, which `signature` accepts.
    pub fn new(
        device: &Arc<dyn Device>,
        stream: Stream,
        call: &Call,
        signature: &Signature,
        mut values: Vec<Value<'static>>,
    ) -> Result<Self, Error> {
        let mut tensors = Vec::new();
        for (param, value) in signature.params.iter().zip(&mut values) {
            let (Value::Tensor(view), Some(Argument::Tensor { contents, .. })) =
                (value, call.arguments.get(&param.name))
            else {
                continue;
            };
            let refuse = |cause| bad_call(&call.kernel, format!("`{}` {cause}", param.name));
            let span = Span::of(view).map_err(refuse)?;
            let buffer = Buffer::new(device, span.bytes + ALLOCATION_ALIGNMENT as usize)?;
            let start = buffer.address() + view.address().wrapping_sub(span.bytes_before) % ALLOCATION_ALIGNMENT;
            *view = TensorView::from_raw(start + span.bytes_before, view.element(), view.shape(), view.strides())?;
            let is_read = !matches!(param.kind, ParamKind::Tensor { access: Access::Out, .. }) && !view.is_empty();
            let pattern = is_read.then(|| pattern(param, view, span.bytes, contents, tensors.len() as u64));
            let pattern = pattern.transpose().map_err(refuse)?;
            tensors.push(Storage { param: param.clone(), bytes: span.bytes, start, pattern, _buffer: buffer });
        }
        tensors.retain(|tensor| tensor.bytes > 0);
        let workload = Self { device: device.clone(), stream, values, tensors };
        workload.tensors.iter().try_for_each(|tensor| workload.fill(tensor))?;
        Ok(workload)
    }

    /// The tensors that the kernel writes.
    pub fn outputs(&self) -> impl Iterator<Item = &Storage> {
        self.tensors.iter().filter(|tensor| !matches!(tensor.param.kind, ParamKind::Tensor { access: Access::In, .. }))
    }

    /// Undoes every launch so far.
    pub fn reset(&self) -> Result<(), Error> {
        self.outputs().try_for_each(|tensor| self.fill(tensor))
    }

    /// Waits, and copies each output to its place in `copies`.
    pub fn download(&self, copies: &mut Vec<Vec<u8>>) -> Result<(), Error> {
        copies.resize(self.outputs().count(), Vec::new());
        for (tensor, copy) in self.outputs().zip(copies) {
            copy.resize(tensor.bytes, 0);
            self.device.download(tensor.start, copy, self.stream)?;
        }
        Ok(())
    }

    fn fill(&self, &Storage { start, bytes, ref pattern, .. }: &Storage) -> Result<(), Error> {
        let Some(pattern) = pattern else { return Ok(self.device.fill(start, UNWRITTEN, bytes, self.stream)?) };
        for offset in (0..bytes).step_by(pattern.len()) {
            self.device.upload(start + offset as u64, &pattern[..pattern.len().min(bytes - offset)], self.stream)?;
        }
        Ok(())
    }
}

/// The error goes on from the tensor's name.
fn pattern(
    param: &Param,
    view: &TensorView,
    bytes: usize,
    contents: &Contents,
    seed: u64,
) -> Result<Arc<Vec<u8>>, String> {
    let (element, mut random) = (param.element, fastrand::Rng::with_seed(seed));
    let length = (bytes / element.bytes()).min(RANDOM_PERIOD);
    let whole = |found: Arc<Vec<u8>>| match found.len() == bytes {
        true => Ok(found),
        false => Err(format!("spans {bytes} bytes, and its contents have another length")),
    };
    let generated = match *contents {
        Contents::Bytes(ref found) => return whole(found.clone()),
        Contents::File(ref path) => {
            let mut found = Vec::new();
            let frame = File::open(path).and_then(zstd::Decoder::new);
            let read = frame.and_then(|frame| frame.take(bytes as u64 + 1).read_to_end(&mut found));
            read.map_err(|cause| format!("has its contents in {}: {cause}", path.display()))?;
            return whole(found.into());
        }
        Contents::Random if is_index(param) => {
            return Err(
                "holds indices or counts, which cannot be random; give its contents, or record a real call".into()
            );
        }
        Contents::Random => HostTensor::random(element, &[length], seed),
        Contents::Between(least, most) if least > most => return Err(format!("cannot lie between {least} and {most}")),
        Contents::Between(least, most) => HostTensor::from_fn(element, &[length], |_| random.i64(least..=most) as f64),
        Contents::Lists { count, below } => {
            let row = view.shape().last().copied().unwrap_or(1);
            if count > below || count as usize > row {
                return Err(format!("cannot have {count} different integers under {below} in a row of {row}"));
            } else if !is_contiguous(view) {
                return Err("must be contiguous to hold lists".into());
            }
            let list = || rising(count, below, &mut random).chain(iter::repeat(0)).take(row);
            let mut entries = iter::repeat_with(list).flatten();
            HostTensor::from_fn(element, &[length.next_multiple_of(row)], |_| entries.next().map_or(0.0, f64::from))
        }
    };
    Ok(generated.bytes().to_vec().into())
}

/// `count` different numbers under `below`, in order.
fn rising(count: u32, below: u32, random: &mut fastrand::Rng) -> impl Iterator<Item = u32> + use<> {
    let mut chosen = BTreeSet::new();
    // Floyd's sampling: each step adds one number, and every subset is as likely.
    for most in below - count..below {
        if !chosen.insert(random.u32(..=most)) {
            chosen.insert(most);
        }
    }
    chosen.into_iter()
}
