//! The language as its users meet it: source text in, and results or messages out.

mod block_scales;
mod files;
mod format;
mod kernels;
mod library;
mod limits;
mod manual;
mod memory;
mod mistakes;
mod semantics;
mod support;
mod verifier;
