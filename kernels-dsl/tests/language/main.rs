//! The language as its users meet it: source text in, and results or messages out.

mod kernels;
mod support;
