//! The simulated GPU: its state, its scheduler, and the checks on every access.

mod block;
mod clock;
mod context;
mod launch;
mod registers;
mod scheduler;
mod shadow;
mod shared;
mod start;
mod tensor_memory;
mod warp;

pub use clock::{Agent, Clock, Role, Stamp, UNFINISHED};
pub use context::{Context, Location, PARAM_WINDOW, SHARED_WINDOW, Signal, Space, aligned};
pub use launch::{Gpu, Launch, Shape};
pub use registers::{ALL_LANES, Address, Lanes, Register, each_lane};
pub use shared::{RANK_SHIFT, SHARED_START, SharedMemory};
pub use tensor_memory::{Place, RUN, TensorMemory};
pub use warp::{Flow, PendingRow, Wait};
