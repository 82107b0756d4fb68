//! Wraps a few lines of PTX in an entry, and runs it through the runtime's interface.

use std::process::Command;
use std::sync::LazyLock;
use warploom_runtime::Cuda;
use warploom_runtime::device::{BlockShape, Device, Launch, Parameter, Stream, TensorMapRequest};
use warploom_simulator::Simulator;

/// The body has `%in` and `%out` (buffers), `%mine` (`%out` plus 4 bytes a thread of the grid), `%t` (the thread),
/// `%w` (the warp), `%b` (the block), `%s` (shared memory), `%map` and `%first` (thread 0).
/// `WAIT(address, parity)` waits on an mbarrier.
#[derive(Clone)]
pub struct Test {
    pub target: &'static str,
    pub directives: &'static str,
    pub body: String,
    pub threads: u32,
    pub blocks: u32,
    pub cluster: u32,
    pub shared_bytes: u32,
    pub input: Vec<u32>,
    pub output_words: usize,
    pub map: Option<Map>,
}

/// A tensor map of 32-bit elements.
#[derive(Clone)]
pub struct Map {
    pub over_output: bool,
    pub sizes: Vec<u64>,
    pub byte_strides: Vec<u64>,
    pub tile: Vec<u32>,
    pub swizzle_bytes: u32,
}

/// The directives of a cluster of two blocks.
pub const PAIRED: &str = ".explicitcluster .reqnctapercluster 2, 1, 1";
pub const UNWRITTEN: u32 = u32::MAX;

pub fn test(body: impl Into<String>) -> Test {
    Test {
        target: "sm90",
        directives: "",
        body: body.into(),
        threads: 32,
        blocks: 1,
        cluster: 1,
        shared_bytes: 16384,
        input: (0..1024).collect(),
        output_words: 256,
        map: None,
    }
}

pub fn simulator(target: &str) -> Simulator {
    Simulator::new(warploom_targets::by_name(target).unwrap())
}

pub static GPU: LazyLock<Option<Cuda>> = LazyLock::new(|| Cuda::open(0).ok());

type Failure = Box<dyn std::error::Error>;

impl Test {
    pub fn ptx(&self) -> String {
        let mut body = self.body.clone();
        while let Some((before, rest)) = body.split_once("WAIT(") {
            let ((address, parity), after) =
                rest.split_once(')').map(|(inside, after)| (inside.split_once(',').unwrap(), after)).unwrap();
            body = format!(
                "{before}{{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [{address}],{parity}; \
                 @!done bra AGAIN; }}{after}"
            );
        }
        format!(
            ".version 8.8\n.target {}\n.address_size 64\n.extern .shared .align 1024 .b8 smem[];
            .visible .entry main(.param .u64 .ptr .align 1 in, .param .u64 out, .param .align 64 .b8 map[128]) {} {{
            .reg .pred %p<8>, %first; .reg .b16 %h<8>; .reg .b32 %r<64>, %t, %w, %b, %s;
            .reg .b64 %d<8>, %in, %out, %mine, %map;
            ld.param.u64 %in, [in]; ld.param.u64 %out, [out]; mov.b64 %map, map; cvta.param.u64 %map, %map;
            mov.u32 %t, %tid.x; shr.u32 %w, %t, 5; mov.u32 %b, %ctaid.x; mov.u32 %s, smem; setp.eq.u32 %first, %t, 0;
            mov.u32 %r0, %ntid.x; mad.lo.u32 %r0, %b, %r0, %t; mad.wide.u32 %mine, %r0, 4, %out;
            {body}
            ret; }}",
            warploom_targets::by_name(self.target).unwrap().ptx_name(),
            self.directives
        )
    }

    pub fn run(&self, seed: u64) -> Result<Vec<u32>, Failure> {
        self.run_on(&simulator(self.target).with_seed(seed))
    }

    fn run_on(&self, device: &dyn Device) -> Result<Vec<u32>, Failure> {
        let (input, output) = (device.allocate(4 * self.input.len())?, device.allocate(4 * self.output_words)?);
        device.upload(input, &bytes(&self.input), Stream::DEFAULT)?;
        device.fill(output, 0xff, 4 * self.output_words, Stream::DEFAULT)?;
        let plain = Map { over_output: false, sizes: vec![64], byte_strides: vec![], tile: vec![32], swizzle_bytes: 0 };
        let map = self.map.as_ref().unwrap_or(&plain);
        let map = device.encode_tensor_map(&TensorMapRequest {
            element_bytes: 4,
            address: if map.over_output { output } else { input },
            sizes: &map.sizes,
            byte_strides: &map.byte_strides,
            tile: &map.tile,
            swizzle_bytes: map.swizzle_bytes,
            l2_promotion_bytes: 0,
        })?;
        self.launch(device, vec![Parameter::Bits64(input), Parameter::Bits64(output), Parameter::TensorMap(map)])?;
        let mut result = vec![0; 4 * self.output_words];
        device.download(output, &mut result, Stream::DEFAULT)?;
        Ok(result.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect())
    }

    pub fn launch(&self, device: &dyn Device, parameters: Vec<Parameter>) -> Result<(), Failure> {
        let block = BlockShape { threads: self.threads, shared_bytes: self.shared_bytes, cluster: self.cluster };
        let function = device.load(&self.ptx(), "main")?;
        let launch = Launch { function, blocks: self.blocks, block, parameters, starts_early: false };
        Ok(device.launch(&launch, Stream::DEFAULT)?)
    }

    /// The outputs of the GPU and of a simulator of it, if there is a GPU that loads this PTX.
    pub fn on_gpu(&self) -> Option<[Vec<u32>; 2]> {
        let (gpu, target) = (GPU.as_ref()?, warploom_targets::by_name(self.target).unwrap());
        let own = warploom_targets::all().iter().find(|own| own.capability == gpu.description().capability)?;
        let run = |device: &dyn Device| self.run_on(device).unwrap_or_else(|error| panic!("{error}\n{}", self.body));
        gpu.description().check_loads(&target.architecture()).is_ok().then(|| [run(gpu), run(&Simulator::new(own))])
    }

    /// What ptxas has to say about it.
    pub fn assembly_log(&self) -> String {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("test.ptx"), self.ptx()).unwrap();
        let architecture = warploom_targets::by_name(self.target).unwrap().ptx_name();
        let run = Command::new("ptxas").args(["-O0", "-arch", &architecture, "test.ptx"]).current_dir(&folder).output();
        String::from_utf8(run.expect("ptxas is on PATH").stderr).unwrap()
    }

    /// The output, which must be the same for several seeds, and on a GPU. ptxas must take the kernel too.
    #[track_caller]
    pub fn output(&self) -> Vec<u32> {
        let log = self.assembly_log();
        assert!(!log.contains("ptxas fatal"), "{log}{}", self.body);
        let simulated = self.simulated_output();
        if let Some([real, modelled]) = self.on_gpu() {
            assert_eq!(real, modelled, "the GPU, then its simulator, on: {}", self.body);
        }
        simulated
    }

    /// For kernels whose output a GPU does not fix.
    #[track_caller]
    pub fn simulated_output(&self) -> Vec<u32> {
        let run = |seed| self.run(seed).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let first = run(0);
        (1..6).for_each(|seed| assert_eq!(run(seed), first, "seed {seed}"));
        first
    }

    /// Whatever the seed, the run stops with one of the messages between bars.
    #[track_caller]
    pub fn fails_with(&self, messages: &str) {
        for seed in 0..6 {
            let error = self.run(seed).expect_err(messages).to_string();
            assert!(
                messages.split('|').any(|message| error.contains(message)),
                "seed {seed}: no `{messages}` in: {error}"
            );
        }
    }

    #[track_caller]
    pub fn with(&self, old: &str, new: &str) -> Test {
        assert!(self.body.contains(old), "the body has no `{old}`");
        Test { body: self.body.replace(old, new), ..self.clone() }
    }

    #[track_caller]
    pub fn without(&self, text: &str) -> Test {
        self.with(text, "")
    }
}

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// `{%r<first>, ..}`
pub fn registers(first: usize, count: usize) -> String {
    format!("{{{}}}", (first..first + count).map(|index| format!("%r{index}")).collect::<Vec<_>>().join(", "))
}
