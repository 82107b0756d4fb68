//! Rotary position embedding, with or without RMSNorm before it.

mod forms;
mod turn;

use crate::check::{self, ensure, refusal};
use crate::floats::{check_float, copy_to_f32};
use crate::operator::check_outputs;
use crate::scratch::Scratch;
use crate::{Error, Launcher, Operator, Output, Outputs};
use arrayvec::ArrayVec;
pub use forms::*;
use turn::{Turn, Turned};
use warploom_runtime::Element::F32;
use warploom_runtime::TensorView;

/// Multiplies each pair of columns by its 2×2 matrix. [`apply_rope`] and its fifteen relatives make these.
///
/// The outputs are like `q` and `k`, unless it works in place. It needs scratch only for a table whose last three axes
/// no one stride steps through.
#[derive(Clone, Copy, Debug)]
pub struct Rope<'a> {
    /// `[B, heads, positions, D]` or `[B, positions, heads, D]`, with `D` even: f16, bf16 or f32.
    pub q: TensorView<'a>,
    /// Likewise, with heads and strides of its own.
    pub k: Option<TensorView<'a>>,
    /// `[.., pairs, 2, 2]` in any of those types. Its first three axes broadcast to those of `q` and `k`.
    pub freqs_cis: TensorView<'a>,
    /// Whether column `i` pairs with `i + pairs`. Otherwise neighbours do.
    pub split_half: bool,
    /// `[D]` in any of those types. With it, each row first goes through RMSNorm with these weights.
    pub q_scale: Option<TensorView<'a>>,
    /// By default `q_scale`.
    pub k_scale: Option<TensorView<'a>>,
    pub epsilon: f32,
    /// How many columns turn, with a norm and `split_half`. 0 stands for all.
    pub rot_dim: usize,
    /// Whether `q` and `k` are overwritten. They may interleave, but not share an element.
    pub in_place: bool,
}

/// `q` or `k`, and what it goes by in the form that was called.
#[derive(Clone, Copy)]
struct Side<'a> {
    name: &'static str,
    x: TensorView<'a>,
    weight_name: &'static str,
    weight: Option<TensorView<'a>>,
}

impl<'a> Rope<'a> {
    /// What `q`, `k`, `q_scale` and `k_scale` are called in the form with these arguments.
    pub fn names(has_k: bool, has_norm: bool) -> [&'static str; 4] {
        match (has_k, has_norm) {
            (false, _) => ["x", "k", "scale", "k_scale"],
            (true, false) => ["xq", "xk", "q_scale", "k_scale"],
            (true, true) => ["q", "k", "q_scale", "k_scale"],
        }
    }

    fn sides(&self) -> ArrayVec<Side<'a>, 2> {
        let [q, k, q_scale, k_scale] = Self::names(self.k.is_some(), self.q_scale.is_some());
        let first = Side { name: q, x: self.q, weight_name: q_scale, weight: self.q_scale };
        let second = self.k.map(|x| match self.k_scale {
            Some(weight) => Side { name: k, x, weight_name: k_scale, weight: Some(weight) },
            None => Side { name: k, x, ..first },
        });
        [first].into_iter().chain(second).collect()
    }

    fn check(&self, Side { name, x, weight_name, weight }: &Side) -> Result<(), Error> {
        check_float(name, x)?;
        let [.., size] = check::sizes(name, x, ["batch", "heads or positions", "positions or heads", "D"])?;
        ensure!(size.is_multiple_of(2), name, "has rows of {size}, but pairs need an even number");
        if let Some(weight) = weight {
            check_float(weight_name, weight)?;
            let shape = weight.shape();
            ensure!(
                shape == [size],
                weight_name,
                "has shape {shape:?}, but must be [{size}], as the rows of `{name}` are"
            );
        }
        let rot_dim = self.rot_dim;
        ensure!(
            rot_dim.is_multiple_of(2) && rot_dim <= size,
            "rot_dim",
            "is {rot_dim}, but must be even and at most {size}"
        );
        ensure!(
            rot_dim == 0 || self.split_half && weight.is_some(),
            "rot_dim",
            "must be 0 but for split halves with a norm"
        );
        let (given, pairs) = (self.freqs_cis.shape(), if rot_dim == 0 { size } else { rot_dim } / 2);
        ensure!(
            given.len() == 6 && given[3..] == [pairs, 2, 2],
            "freqs_cis",
            "has shape {given:?}, but must be three axes and then [{pairs}, 2, 2]"
        );
        self.table_for(name, x, self.freqs_cis).map(drop)
    }

    /// The table over the first three axes of `x`.
    fn table_for<'t>(&self, name: &str, x: &TensorView, mut table: TensorView<'t>) -> Result<TensorView<'t>, Error> {
        let leading = &x.shape()[..3];
        if !self.split_half && leading[2] != 1 && table.shape()[2] > leading[2] {
            table = table.slice(2, 0..leading[2])?;
        }
        let shape: ArrayVec<_, 6> = leading.iter().chain(&table.shape()[3..]).copied().collect();
        table.broadcast(&shape).map_err(|_| {
            let given = self.freqs_cis.shape();
            refusal!(
                "freqs_cis",
                "has shape {given:?}, but its first three axes must broadcast to {leading:?}, those of `{name}`"
            )
        })
    }

    /// The table with the entries of a position along one axis, if its strides allow.
    fn flat_table(&self) -> Option<TensorView<'a>> {
        self.freqs_cis.reshape(&self.flat_shape()).ok()
    }

    fn flat_shape(&self) -> [usize; 4] {
        let shape = self.freqs_cis.shape();
        [shape[0], shape[1], shape[2], 4 * shape[3]]
    }

    fn copy_table(&self, outputs: &[TensorView], launch: Launcher) -> Result<TensorView<'a>, Error> {
        let copy = Scratch::within(Output::SCRATCH, &outputs[outputs.len() - 1])?.take(F32, self.freqs_cis.shape())?;
        copy_to_f32(self.freqs_cis, copy, launch)?;
        Ok(copy.reshape(&self.flat_shape())?)
    }
}

impl Operator for Rope<'_> {
    fn outputs(&self) -> Result<Outputs, Error> {
        let sides = self.sides();
        check_float("freqs_cis", &self.freqs_cis)?;
        ensure!(self.k_scale.is_none() || self.q_scale.is_some(), "k_scale", "is given, but `q_scale` is not");
        sides.iter().try_for_each(|side| self.check(side))?;
        let like = |(name, side): (_, &Side)| Output::like(name, &side.x);
        let mut outputs: Outputs =
            ["q_out", "k_out"].into_iter().zip(&sides).filter(|_| !self.in_place).map(like).collect();
        if self.flat_table().is_none() {
            outputs.push(Scratch::measure(|scratch| scratch.take(F32, self.freqs_cis.shape()))?);
        }
        Ok(outputs)
    }

    fn launches(&self, outputs: &[TensorView], launch: Launcher) -> Result<(), Error> {
        let (wanted, sides) = (self.outputs()?, self.sides());
        check_outputs(&wanted, outputs)?;
        let mut written = ArrayVec::<_, 3>::new();
        let mut read = ArrayVec::<_, 5>::from_iter([("freqs_cis", Some(self.freqs_cis))]);
        for (at, side) in sides.iter().enumerate() {
            written.push(if self.in_place { (side.name, side.x) } else { (wanted[at].name, outputs[at]) });
            read.extend([(side.weight_name, side.weight), (side.name, (!self.in_place).then_some(side.x))]);
        }
        written.extend(self.flat_table().is_none().then(|| (Output::SCRATCH, outputs[outputs.len() - 1])));
        check::apart(&written, &read)?;
        let table = self.flat_table().map_or_else(|| self.copy_table(outputs, launch), Ok)?;
        let all: ArrayVec<_, 2> = (sides.iter().zip(&written).filter(|(side, _)| !side.x.is_empty()))
            .map(|(side, &(_, y))| Turned { x: (!self.in_place).then_some(side.x), y, weight: side.weight })
            .collect();
        for tensors in all.chunk_by(Turned::is_like) {
            let table = self.table_for("y", &tensors[0].y, table)?;
            Turn { tensors, table, epsilon: self.epsilon, split_half: self.split_half }.launch(launch)?;
        }
        Ok(())
    }
}
