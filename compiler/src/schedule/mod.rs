//! Schedules: the choices that change how fast a kernel runs and never what it computes.

mod candidates;
mod cost;
mod file;

pub use candidates::{Candidate, Candidates};
pub use cost::Cost;
pub use file::{Request, Schedules};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fmt;

/// Why a schedule cannot be had.
pub type Refusal = Cow<'static, str>;

/// Declares a schedule's settings once, for [`Schedule`] and for [`Pins`].
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub struct Schedule {
            $($(#[$doc])* pub $name: $type,)*
        }

        /// Some of a schedule's settings. The compiler chooses the rest.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Pins {
            $($(#[$doc])* pub $name: Option<$type>,)*
        }

        impl From<Schedule> for Pins {
            fn from(schedule: Schedule) -> Self {
                Self { $($name: Some(schedule.$name),)* }
            }
        }
    };
}

settings! {
    /// The warps that compute.
    warps: u32,
    /// Whether loads that feed dots run ahead through shared memory. Their tensors must then be aligned.
    streaming: bool,
    /// Slots in the ring of each load inside a loop.
    depth: u32,
    /// Slots in the ring of each load outside all loops.
    outer_depth: u32,
    /// Whether dots run on into the next step of their loop.
    overlap: bool,
    /// Whether warpgroups take turns at starting their dots.
    turns: bool,
    /// Whether a warp tests for a factor of all ones before it rescales a carried tile.
    lazy_rescale: bool,
    cluster: Cluster,
    blocks_per_sm: u32,
    /// Whether blocks stay and loop over the instances.
    persistent: bool,
    /// The grid's last two axes are walked in bands this high.
    group: u32,
    /// Whether the last grid axis is walked backward, for kernels whose work grows along it.
    longest_first: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Cluster {
    Off,
    /// Two neighbours along this grid axis share the loads that do not depend on it.
    Along(u32),
}

impl Cluster {
    pub(crate) const BLOCKS: u32 = 2;
}

/// The settings that shape a plan. The others only size it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Structure {
    pub warps: u32,
    pub streaming: bool,
    pub overlap: bool,
    pub cluster: Cluster,
}

impl Schedule {
    /// Whether a block takes the instances from both ends of the last grid axis together. All such pairs take about as long.
    pub(crate) fn pairs_instances(&self) -> bool {
        self.persistent && self.longest_first
    }
}

impl fmt::Display for Schedule {
    /// As RON, which a schedule file takes as it is.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let one_line = ron::ser::PrettyConfig::new().compact_structs(true);
        f.write_str(&ron::ser::to_string_pretty(self, one_line).map_err(|_| fmt::Error)?)
    }
}
