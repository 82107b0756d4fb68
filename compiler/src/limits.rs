//! What the compiler refuses before it starts, so that no build runs out of memory.

/// Variants that one build asks for. A specialisation with no rule counts once for each target.
pub const VARIANTS: usize = 2048;
/// Operations of one specialisation, over all its tilings. The plans of them all are kept until one is chosen.
pub const OPERATIONS: usize = warploom_dsl::limits::OPERATIONS;
/// Instructions of one variant, in which an operation on a tile counts once for each element that a thread holds.
pub const INSTRUCTIONS: usize = 250_000;
/// Bytes in a schedule file.
pub const SCHEDULE_BYTES: usize = warploom_dsl::limits::SOURCE_BYTES;
