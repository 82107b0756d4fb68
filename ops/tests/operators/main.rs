//! The operators against f64 references, on the simulator for each shipped target and on a GPU if there is one.
//!
//! `WARPLOOM_DEVICE`, such as `cuda:0` or `sim:sm90`, narrows the tests to one device.

mod memory;
mod reference;
mod rig;
mod watched;

mod attention;
mod block_sparse;
mod calls;
mod linear;
mod real_sizes;
mod streams;
mod tuning;
mod variants;
