//! The meaning of each instruction. A function reads the modifiers and operands once, and returns the action to run.

mod accumulator;
mod barrier;
mod bits;
mod compare;
mod control;
mod convert;
mod copy;
mod float;
mod integer;
mod ldmatrix;
mod matrix;
mod mbarrier;
mod memory;
mod mma;
mod tcgen05;
mod tcgen05_mma;
mod wgmma;

use crate::decoder::Decoder;
use crate::error::Fault;
use crate::kernel::Action;
use crate::machine::{ALL_LANES, Context, Flow, Register, each_lane};

type Decoded = Result<Action, Fault>;

pub fn decode(name: &str, decoder: &mut Decoder) -> Decoded {
    match name {
        "add" | "sub" | "mul" | "mad" | "fma" | "div" | "rem" | "min" | "max" | "abs" | "neg" | "copysign" => {
            if let Some(half) = decoder.one_of(&["s16x2", "u16x2"]) {
                return integer::on_pairs(name, &half[..3], decoder);
            }
            let ty = decoder.ty()?;
            match ty.format() {
                Some(format) => float::arithmetic(name, ty, format, decoder),
                None => integer::arithmetic(name, ty, decoder),
            }
        }
        "sqrt" | "rsqrt" | "rcp" | "ex2" | "lg2" | "sin" | "cos" | "tanh" => float::function(name, decoder),
        "dp4a" => integer::dot_product(decoder),
        "and" | "or" | "xor" | "not" | "lop3" | "shl" | "shr" | "shf" => bits::logic(name, decoder),
        "bfe" | "bfi" | "prmt" | "clz" | "popc" | "brev" | "bfind" | "szext" | "bmsk" => bits::field(name, decoder),
        "mov" => bits::transfer(decoder),
        "setp" | "set" => compare::compare(name == "setp", decoder),
        "selp" => compare::select(decoder),
        "cvt" => convert::convert(decoder),
        "cvta" => memory::convert_address(decoder),
        "mapa" => memory::map_to_peer(decoder),
        "ld" => memory::load(decoder),
        "st" => memory::store(decoder),
        "atom" | "red" => memory::atomic(name == "atom", decoder),
        "prefetch" => memory::prefetch(decoder),
        "cp" => copy::copy(decoder),
        "bra" | "brx" | "ret" | "exit" | "trap" => control::branch(name, decoder),
        "shfl" => control::shuffle(decoder),
        "vote" => control::vote(decoder),
        "redux" => control::reduce(decoder),
        "elect" => control::elect(decoder),
        "setmaxnreg" => control::trade_registers(decoder),
        "griddepcontrol" => control::grid_dependency(decoder),
        "bar" | "barrier" => barrier::barrier(name == "bar", decoder),
        "fence" | "membar" => barrier::fence(decoder),
        "mbarrier" => mbarrier::mbarrier(decoder),
        "ldmatrix" => ldmatrix::load(decoder),
        "stmatrix" => ldmatrix::store(decoder),
        "movmatrix" => ldmatrix::transpose(decoder),
        "mma" => mma::multiply(decoder),
        "wgmma" => wgmma::wgmma(decoder),
        "tcgen05" => tcgen05::tcgen05(decoder),
        _ => Err(decoder.unknown()),
    }
}

/// An instruction that may block or branch.
fn flow(run: impl Fn(&mut Context) -> Result<Flow, Fault> + Send + Sync + 'static) -> Decoded {
    Ok(Box::new(run))
}

/// An instruction that always goes on to the next.
fn effect(run: impl Fn(&mut Context) -> Result<(), Fault> + Send + Sync + 'static) -> Decoded {
    flow(move |context| run(context).map(|()| Flow::Next))
}

/// `d, a, b, ..` where each lane's result depends on its own operands alone.
fn lanewise<const N: usize>(
    decoder: &mut Decoder,
    compute: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> Decoded {
    let destination = decoder.destination()?;
    lanewise_on(destination, decoder.sources()?, compute)
}

fn lanewise_on<const N: usize>(
    destination: Register,
    sources: [Register; N],
    compute: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> Decoded {
    effect(move |context| {
        let registers = &mut context.warp.registers;
        if context.lanes != ALL_LANES {
            for lane in each_lane(context.lanes) {
                registers.set(destination, lane, compute(sources.map(|source| registers.get(source, lane))));
            }
            return Ok(());
        }
        let (inputs, mut values) = (sources.map(|source| registers.values(source)), [0; 32]);
        for (lane, value) in values.iter_mut().enumerate() {
            *value = compute(column(inputs.each_ref(), lane));
        }
        registers.set_values(destination, context.lanes, &values);
        Ok(())
    })
}

/// The faster [`lanewise`] for operands of at most 32 bits.
fn wordwise<const N: usize>(
    decoder: &mut Decoder,
    compute: impl Fn([u32; N]) -> u32 + Send + Sync + 'static,
) -> Decoded {
    let destination = decoder.destination()?;
    wordwise_on(destination, decoder.sources()?, compute)
}

fn wordwise_on<const N: usize>(
    destination: Register,
    sources: [Register; N],
    compute: impl Fn([u32; N]) -> u32 + Send + Sync + 'static,
) -> Decoded {
    effect(move |context| {
        let registers = &mut context.warp.registers;
        let (inputs, mut words) = (sources.map(|source| registers.words(source)), [0; 32]);
        for (lane, word) in words.iter_mut().enumerate() {
            *word = compute(column(inputs, lane));
        }
        registers.set_words(destination, context.lanes, &words);
        Ok(())
    })
}

/// One lane's operands. A plain loop, since `array::map` is not reliably inlined.
#[inline(always)]
fn column<T: Copy + Default, const N: usize>(rows: [&[T; 32]; N], lane: usize) -> [T; N] {
    let mut operands = [T::default(); N];
    for (operand, row) in operands.iter_mut().zip(rows) {
        *operand = row[lane];
    }
    operands
}
