//! The compiler from source to result: its PTX on the simulator, against the interpreter.

mod blackwell;
mod block_scaled;
mod decoded;
mod dots;
mod fuzzing;
mod harness;
mod mistakes;
mod mutations;
mod older;
mod random;
mod rare;
mod schedules;
mod streams;
mod tiles;
mod tuning;
