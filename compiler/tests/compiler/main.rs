//! The compiler from source to result: its PTX on the simulator, against the interpreter.

mod blackwell;
mod block_scaled;
mod decoded;
mod dots;
mod fuzzing;
mod harness;
mod mutations;
mod older;
mod random;
mod schedules;
mod tiles;
mod tuning;
