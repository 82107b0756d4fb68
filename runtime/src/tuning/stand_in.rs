//! A tensor to measure on, in place of a caller's.

use super::{
    Contents,
    call::{ALLOCATION_ALIGNMENT, Span, is_contiguous},
};
use crate::{Buffer, Device, Error, HostTensor, Stream, TensorView};
use std::{collections::BTreeSet, fs::File, io::Read, iter, sync::Arc};

/// Random contents repeat after so many elements: a prime, so that no two rows or tiles are alike.
const RANDOM_PERIOD: usize = 4_194_301;
/// A NaN in every float type, so that an element which a candidate fails to write stands out.
const UNWRITTEN: u8 = 0xff;

/// Memory of its own, laid out and aligned as a view is.
pub struct StandIn {
    device: Arc<dyn Device>,
    stream: Stream,
    view: TensorView<'static>,
    start: u64,
    bytes: usize,
    /// What it holds before a launch, repeated to its end.
    pattern: Option<Arc<Vec<u8>>>,
    _buffer: Buffer,
}

impl StandIn {
    /// The address of `like` gives only the alignment. A tensor that is not read needs no `contents`.
    pub fn new(
        device: &Arc<dyn Device>,
        stream: Stream,
        like: &TensorView,
        contents: Option<&Contents>,
        seed: u64,
    ) -> Result<Self, Error> {
        let Span { bytes, bytes_before } = Span::of(like).map_err(Error::View)?;
        let buffer = Buffer::new(device, bytes + ALLOCATION_ALIGNMENT as usize)?;
        let start = buffer.address() + like.address().wrapping_sub(bytes_before) % ALLOCATION_ALIGNMENT;
        let view = TensorView::from_raw(start + bytes_before, like.element(), like.shape(), like.strides())?;
        let pattern = contents.filter(|_| bytes > 0).map(|contents| pattern(like, bytes, contents, seed));
        let pattern = pattern.transpose().map_err(Error::View)?;
        let made = Self { device: device.clone(), stream, view, start, bytes, pattern, _buffer: buffer };
        made.reset()?;
        Ok(made)
    }

    /// It is valid for as long as the stand-in lives.
    pub fn view(&self) -> TensorView<'static> {
        self.view
    }

    pub(super) fn reset(&self) -> Result<(), Error> {
        let &Self { ref device, stream, start, bytes, .. } = self;
        match &self.pattern {
            Some(pattern) => {
                for offset in (0..bytes).step_by(pattern.len()) {
                    device.upload(start + offset as u64, &pattern[..pattern.len().min(bytes - offset)], stream)?;
                }
            }
            None if bytes > 0 => device.fill(start, UNWRITTEN, bytes, stream)?,
            None => {}
        }
        Ok(())
    }

    /// Waits, and copies the memory from its lowest element to its highest.
    pub(super) fn download(&self, copy: &mut Vec<u8>) -> Result<(), Error> {
        copy.resize(self.bytes, 0);
        Ok(self.device.download(self.start, copy, self.stream)?)
    }
}

/// The error goes on from the tensor's name.
fn pattern(view: &TensorView, bytes: usize, contents: &Contents, seed: u64) -> Result<Arc<Vec<u8>>, String> {
    let (element, mut random) = (view.element(), fastrand::Rng::with_seed(seed));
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
