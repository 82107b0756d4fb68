//! The shipped PTX, examined with no device.

mod instructions;
mod ptxas;
