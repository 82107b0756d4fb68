//! The tensors of a call, and which instances have touched the elements of those that are written.

use super::{Argument, Operand, Tile, unflatten};
use crate::ir::{AtomicOp, BinaryOp, Index, Window, arithmetic};
use rustc_hash::FxHashMap;
use warploom_types::{Access, Element, HostTensor, Literal, ParamId, ParamKind, Signature};

pub struct Memory<'a> {
    /// The one that is running.
    pub instance: u32,
    tensors: Vec<Option<Tracked<'a>>>,
}

struct Tracked<'a> {
    tensor: &'a mut HostTensor,
    /// For each element and kind of [`Touch`], the first instance to touch it so. Empty for an input.
    first: Vec<[u32; 3]>,
}

const NOBODY: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
pub enum Touch {
    Read,
    Write,
    Atomic,
}

pub struct Clash {
    pub tensor: ParamId,
    pub element: Vec<usize>,
    pub touch: Touch,
    /// The other instance and what it did, unless a store clashes with itself.
    pub earlier: Option<(u32, Touch)>,
}

/// For each element of a tile, its row-major index in the tensor, unless it is outside or masked.
type Places = Vec<Option<usize>>;

impl Touch {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Read => "reads",
            Self::Write => "writes",
            Self::Atomic => "updates atomically",
        }
    }
}

impl<'a> Memory<'a> {
    pub fn new(signature: &Signature, arguments: &'a mut [Argument]) -> Self {
        let tensors = signature.params.iter().zip(arguments).map(|(param, argument)| {
            let Argument::Tensor(tensor) = argument else { return None };
            let is_input = matches!(param.kind, ParamKind::Tensor { access: Access::In, .. });
            Some(Tracked { first: vec![[NOBODY; 3]; if is_input { 0 } else { tensor.len() }], tensor })
        });
        Self { instance: 0, tensors: tensors.collect() }
    }

    pub fn has(&self, tensor: ParamId) -> bool {
        self.tensors[tensor.0 as usize].is_some()
    }

    fn shape(&self, tensor: ParamId) -> &[usize] {
        self.tensors[tensor.0 as usize].as_ref().expect("only given tensors are accessed").tensor.shape()
    }

    pub fn window(&self, window: &Window, args: &[Operand]) -> Places {
        window.split(args).zip(self.shape(window.tensor)).fold(vec![Some(0)], |outer, ((index, starts), &size)| {
            let length = if let Index::Span { length, .. } = index { length.into() } else { 1 };
            let starts = starts.iter().map(|start| Element::I32.decode_integer(start.data[0]));
            let along: Vec<_> = starts.flat_map(|start| start..start + length).collect();
            outer.iter().flat_map(|&base| along.iter().map(move |&at| descend(base, at, size))).collect()
        })
    }

    pub fn gathered(&self, tensor: ParamId, args: &[Operand]) -> Places {
        let axes = args.iter().zip(self.shape(tensor));
        let place = |at: usize| {
            axes.clone()
                .try_fold(0, |base, (own, &size)| descend(Some(base), Element::I32.decode_integer(own.data[at]), size))
        };
        (0..args[0].data.len()).map(place).collect()
    }

    /// The last of `args` is the mask.
    pub fn scattered(&self, tensor: ParamId, args: &[Operand]) -> Places {
        let places = self.gathered(tensor, args).into_iter().zip(args[args.len() - 1].data);
        places.map(|(place, mask)| place.filter(|_| mask.0 != 0)).collect()
    }

    fn touch(&mut self, id: ParamId, places: &Places, touch: Touch) -> Result<&mut HostTensor, Clash> {
        let Tracked { tensor, first } = self.tensors[id.0 as usize].as_mut().expect("only given tensors are accessed");
        for &place in places.iter().flatten() {
            let Some(first) = first.get_mut(place) else { break };
            for earlier in [Touch::Write, Touch::Atomic, Touch::Read] {
                let other = first[earlier as usize];
                if other < self.instance && (touch != earlier || touch == Touch::Write) {
                    let element = unflatten(place, tensor.shape());
                    return Err(Clash { tensor: id, element, touch, earlier: Some((other, earlier)) });
                }
            }
            first[touch as usize] = first[touch as usize].min(self.instance);
        }
        Ok(tensor)
    }

    pub fn load(&mut self, id: ParamId, places: &Places) -> Result<Tile, Clash> {
        let tensor = self.touch(id, places, Touch::Read)?;
        let most = if tensor.element() == Element::Bool { 1 } else { u64::MAX };
        Ok(places.iter().map(|place| Literal(place.map_or(0, |place| tensor.get(place).0.min(most)))).collect())
    }

    pub fn store(&mut self, id: ParamId, places: &Places, values: &[Literal]) -> Result<Tile, Clash> {
        let tensor = self.touch(id, places, Touch::Write)?;
        let may_repeat = !places.iter().flatten().is_sorted_by(|a, b| a < b);
        let mut written = FxHashMap::default();
        for (place, value) in places.iter().zip(values).filter_map(|(&place, &value)| Some((place?, value))) {
            if may_repeat && written.insert(place, value).is_some_and(|earlier| earlier != value) {
                let element = unflatten(place, tensor.shape());
                return Err(Clash { tensor: id, element, touch: Touch::Write, earlier: None });
            }
            tensor.set(place, value);
        }
        Ok(Tile::default())
    }

    /// Gives the old values.
    pub fn update(&mut self, id: ParamId, op: AtomicOp, places: &Places, values: &[Literal]) -> Result<Tile, Clash> {
        let tensor = self.touch(id, places, Touch::Atomic)?;
        let combine = match op {
            AtomicOp::Add => Some(BinaryOp::Add),
            AtomicOp::Min => Some(BinaryOp::Min),
            AtomicOp::Max => Some(BinaryOp::Max),
            AtomicOp::And => Some(BinaryOp::And),
            AtomicOp::Or => Some(BinaryOp::Or),
            AtomicOp::Xor => Some(BinaryOp::Xor),
            AtomicOp::Exchange => None,
        };
        let old = places.iter().zip(values).map(|(&place, &value)| {
            let Some(place) = place else { return Literal(0) };
            let old = tensor.get(place);
            tensor.set(place, combine.map_or(value, |op| arithmetic::binary(op, tensor.element(), old, value)));
            old
        });
        Ok(old.collect())
    }
}

/// Takes a row-major index one axis further in.
fn descend(base: Option<usize>, at: i64, size: usize) -> Option<usize> {
    // Only an empty tensor can overflow this, and its empty axis then rules the place out.
    Some(base?.wrapping_mul(size).wrapping_add(usize::try_from(at).ok().filter(|&at| at < size)?))
}
