//! The operators against f64 references, on the simulator for each shipped target and on a GPU if there is one.
//!
//! `WARPLOOM_DEVICE`, such as `cuda:0` or `sim:sm90`, narrows the tests to one device. A GPU also runs the code of
//! older targets, and with `WARPLOOM_RESTRICT_TO` only that of one.

mod approximate;
mod memory;
mod reference;
mod rig;
mod vectors;
mod watched;

mod attention;
mod block_scales;
mod block_sparse;
mod calls;
mod draft;
mod flux;
mod linear;
mod low_bit;
mod low_bit_variants;
mod modulate_rows;
mod nvfp4_attention;
mod products;
mod quantizers;
mod real_sizes;
mod routed;
mod sol;
mod spike;
mod streams;
mod targets;
mod temporal;
mod tuning;
mod variants;
