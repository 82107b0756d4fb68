//! The simulated GPU: its state, its scheduler, and the checks on every access.

mod block;
mod clock;
mod context;
mod knowledge;
mod launch;
mod registers;
mod scheduler;
mod shadow;
mod shared;
mod start;
mod tensor_memory;
mod warp;

pub use clock::{Agent, Clock, Role, Stamp, UNFINISHED};
pub use context::{Context, Landing, Location, PARAM_WINDOW, SHARED_WINDOW, Signal, Space, aligned};
pub use knowledge::Knowledge;
pub use launch::{Gpu, Launch, Shape};
pub use registers::{ALL_LANES, Address, LANE_BITS, Lanes, Register, each_lane, lanes_where};
pub use shared::{RANK_SHIFT, SHARED_START};
pub use tensor_memory::{Place, RUN, Run, TensorMemory};
pub use warp::{Flow, PendingRow, Wait};
