//! Warploom's tile language.

pub mod ir;
pub mod ssa;
