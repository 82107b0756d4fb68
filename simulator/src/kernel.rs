//! An entry, decoded once into instructions that are ready to run.

use crate::decoder::{Decoder, Names};
use crate::error::{Error, Fault};
use crate::machine::{Context, Flow, Register};
use crate::ptx::{self, Architecture, Bounds, Entry};
use std::ops::Range;

pub struct Kernel {
    pub name: String,
    pub source: String,
    pub architecture: Architecture,
    pub bounds: Bounds,
    /// Where each parameter lies in the parameter space.
    pub params: Vec<Range<usize>>,
    /// Where dynamic shared memory begins, after the static variables.
    pub dynamic_shared_start: u32,
    pub instructions: Vec<Instruction>,
    /// The rows of 32 words that a warp's registers take.
    pub register_rows: usize,
    /// Whether any instruction keeps registers in flight.
    pub claims_registers: bool,
    /// Literals, symbols and special registers are registers too, which a warp fills when it starts.
    pub presets: Vec<(Register, Preset)>,
}

pub type Action = Box<dyn Fn(&mut Context) -> Result<Flow, Fault> + Send + Sync>;

pub struct Instruction {
    pub line: u32,
    pub guard: Option<Predicate>,
    pub action: Action,
    pub traits: Traits,
    pub reads: Vec<Register>,
    pub writes: Vec<Register>,
}

/// What the machine must know of an instruction besides its action.
#[derive(Default)]
pub struct Traits {
    /// All of the warp runs it together.
    pub aligned: bool,
    /// Its result depends on the order in which blocks run.
    pub atomic: bool,
    pub trades_registers: bool,
    pub register_use: RegisterUse,
}

#[derive(Default, PartialEq)]
pub enum RegisterUse {
    #[default]
    Plain,
    /// A move, which ptxas removes by giving both sides one register.
    Renames,
    /// The action itself checks and claims its registers.
    Asynchronous,
}

#[derive(Clone, Copy)]
pub struct Predicate {
    pub register: Register,
    pub negated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Preset {
    Constant(u64),
    /// An offset in the block's own shared memory.
    SharedAddress(u32),
    Lane,
    Warp,
    LanesBelow,
    RankInCluster,
    BlocksInCluster,
    Thread(usize),
    Threads(usize),
    Block(usize),
    Blocks(usize),
    Cluster(usize),
    Clusters(usize),
    BlockInCluster(usize),
    ClusterExtent(usize),
}

impl Preset {
    pub fn special_register(name: &str) -> Option<Preset> {
        let (name, axis) = name.split_once('.').unwrap_or((name, ""));
        Some(match (name, ["x", "y", "z"].iter().position(|known| *known == axis)) {
            ("%laneid", None) => Preset::Lane,
            ("%warpid", None) => Preset::Warp,
            ("%lanemask_lt", None) => Preset::LanesBelow,
            ("%cluster_ctarank", None) => Preset::RankInCluster,
            ("%cluster_nctarank", None) => Preset::BlocksInCluster,
            ("%tid", Some(axis)) => Preset::Thread(axis),
            ("%ntid", Some(axis)) => Preset::Threads(axis),
            ("%ctaid", Some(axis)) => Preset::Block(axis),
            ("%nctaid", Some(axis)) => Preset::Blocks(axis),
            ("%clusterid", Some(axis)) => Preset::Cluster(axis),
            ("%nclusterid", Some(axis)) => Preset::Clusters(axis),
            ("%cluster_ctaid", Some(axis)) => Preset::BlockInCluster(axis),
            ("%cluster_nctaid", Some(axis)) => Preset::ClusterExtent(axis),
            _ => return None,
        })
    }
}

impl Kernel {
    /// Decodes the entry of that name.
    pub fn load(source: &str, name: &str) -> Result<Kernel, Error> {
        let module = ptx::parse(source)?;
        let entry = module.entries.iter().find(|entry| entry.name == name);
        let entry = entry.ok_or_else(|| Error::Refused(format!("the PTX has no entry `{name}`")))?;
        Kernel::decode(source, module.architecture, entry)
    }

    fn decode<'a>(source: &str, architecture: Architecture, entry: &'a Entry<'a>) -> Result<Kernel, Error> {
        let mut names = Names::new(entry);
        let decode = |statement: &'a ptx::Statement<'a>| {
            let instruction = Decoder::decode(&mut names, architecture, statement);
            instruction.map_err(|message| Error::in_ptx(source, statement.line, message))
        };
        let instructions = entry.statements.iter().map(decode).collect::<Result<Vec<_>, _>>()?;
        Ok(Kernel {
            name: entry.name.to_owned(),
            source: source.into(),
            architecture,
            bounds: entry.bounds.clone(),
            claims_registers: instructions.iter().any(|each| each.traits.register_use == RegisterUse::Asynchronous),
            instructions,
            register_rows: names.rows,
            presets: names.presets.into_iter().map(|(preset, register)| (register, preset)).collect(),
            params: names.params,
            dynamic_shared_start: names.dynamic_shared_start,
        })
    }

    /// The registers that each thread starts with, if the directives fix that.
    pub fn entry_registers(&self) -> Option<u32> {
        self.bounds.most_registers.or_else(|| {
            let threads = self.bounds.most_threads.or(self.bounds.required_threads)?;
            let resident = volume(threads).next_multiple_of(32) * u64::from(self.bounds.least_blocks_per_sm?);
            Some((65536 / resident.max(1) / 8 * 8).min(256) as u32)
        })
    }
}

pub fn volume(extents: [u32; 3]) -> u64 {
    extents.iter().fold(1, |product, &extent| product.saturating_mul(extent.into()))
}
