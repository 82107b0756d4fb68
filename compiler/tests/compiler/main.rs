//! The compiler from source to result: its PTX on the simulator, against the interpreter.

mod blackwell;
mod block_scaled;
mod decoded;
mod dots;
mod harness;
mod older;
mod schedules;
mod tiles;
mod tuning;
