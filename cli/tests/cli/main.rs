//! Runs the real binary.

mod bench;
mod build;
mod example;
mod export;
mod fmt;
mod golden;
mod limits;
mod manual;
#[path = "../../../runtime/tests/runtime/mock/mod.rs"]
mod mock;
mod run;
mod tune;
mod workspace;
