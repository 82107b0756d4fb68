//! Barriers, fences and the sharing out of registers.

use crate::machine::{Effect, Emitter, Register};
use warploom_dsl::ssa::Value;

/// A launch of fewer blocks leaves nearly all of a GPU idle.
const FEW_BLOCKS: u32 = 16;

impl Emitter {
    pub(super) fn ordered(&self, text: impl Into<String>, args: &[Value]) {
        self.asm(text, Effect::Ordered, args, &[]);
    }

    pub(super) fn ordered_if(&self, guard: Value, text: &str, args: &[Value]) {
        match self.as_constant(guard) {
            Some(1) => self.ordered(text, args),
            _ => self.ordered(format!("@${} {text}", args.len()), &[args, &[guard]].concat()),
        }
    }

    /// True in one lane of the warp, always the same.
    pub fn elect(&self) -> Value {
        self.asm("elect.sync _|$0, -1;", Effect::Ordered, &[], &[Register::Predicate])[0]
    }

    pub fn sync_warp(&self) {
        self.ordered("bar.warp.sync -1;", &[]);
    }

    pub fn sync_named(&self, barrier: Value, threads: u32) {
        self.ordered(format!("bar.sync $0, {threads};"), &[barrier]);
    }

    pub fn arrive_named(&self, barrier: Value, threads: u32) {
        self.ordered(format!("bar.arrive $0, {threads};"), &[barrier]);
    }

    /// Orders no writes but those that `fence_mbarrier_init` covers: a full release waits for the whole GPU's memory.
    pub fn sync_cluster(&self) {
        self.ordered("barrier.cluster.arrive.relaxed;", &[]);
        self.ordered("barrier.cluster.wait;", &[]);
    }

    /// Makes this thread's writes to shared memory visible to the copy engine and the matrix unit.
    pub fn fence_async_proxy(&self) {
        self.ordered("fence.proxy.async.shared::cta;", &[]);
    }

    pub fn init_mbarrier(&self, barrier: Value, arrivals: u32) {
        self.ordered(format!("mbarrier.init.shared::cta.b64 [$0], {arrivals};"), &[barrier]);
    }

    pub fn fence_mbarrier_init(&self) {
        self.ordered("fence.mbarrier_init.release.cluster;", &[]);
    }

    pub fn arrive_mbarrier(&self, barrier: Value, guard: Value) {
        self.ordered_if(guard, "mbarrier.arrive.shared::cta.b64 _, [$0];", &[barrier]);
    }

    /// Arrives at the same barrier in block `rank` of the cluster.
    pub fn arrive_peer_mbarrier(&self, barrier: Value, rank: Value, guard: Value) {
        let text = "{ .reg .b32 peer; @$2 mapa.shared::cluster.u32 peer, $0, $1; @$2 mbarrier.arrive.shared::cluster.b64 _, [peer]; }";
        self.ordered(text, &[barrier, rank, guard]);
    }

    pub fn arrive_expecting(&self, barrier: Value, bytes: u32) {
        self.ordered(format!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {bytes};"), &[barrier]);
    }

    /// Waits until the phase of this `parity` is over.
    pub fn wait_mbarrier(&self, barrier: Value, parity: Value) {
        let text =
            "{ .reg .pred done; WAIT: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; @!done bra WAIT; }";
        self.ordered(text, &[barrier, parity]);
    }

    /// Waits until the kernel before this one has ended, and gives a token for [`Self::after`]. If we have few blocks, the
    /// next kernel then sets up on the idle SMs. Else it waits for them to exit: starting sooner was slower on an H100.
    pub fn wait_for_earlier_kernel(&self) -> Value {
        let text = "griddepcontrol.wait; mov.b32 $0, 0;";
        let token = self.asm(text, Effect::Ordered, &[], &[Register::I32])[0];
        self.ordered_if(self.below(self.special("nctaid.x"), FEW_BLOCKS), "griddepcontrol.launch_dependents;", &[]);
        token
    }

    /// Stands for this point, for [`Self::after`].
    pub fn token(&self) -> Value {
        self.asm("mov.b32 $0, 0;", Effect::Ordered, &[], &[Register::I32])[0]
    }

    /// The same integer, which LLVM cannot have before `token`.
    pub fn after(&self, token: Value, value: Value) -> Value {
        let register = self.register_of(value);
        let bits = if register == Register::I64 { 64 } else { 32 };
        self.asm(format!("mov.b{bits} $0, $1;"), Effect::None, &[value, token], &[register])[0]
    }

    /// Changes the registers of each thread of this warpgroup.
    pub fn set_registers(&self, from: u32, to: u32) {
        self.ordered(format!("setmaxnreg.{}.sync.aligned.u32 {to};", if to < from { "dec" } else { "inc" }), &[]);
    }

    /// Keeps ptxas from unrolling the loop that this opens.
    pub fn keep_rolled(&self) {
        self.ordered(".pragma \"nounroll\";", &[]);
    }

    /// Has `values` computed by this point. LLVM would otherwise sink them to their first use.
    pub fn pin(&self, values: &[Value]) {
        self.ordered("", values);
    }
}
