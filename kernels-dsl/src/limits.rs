//! What the language refuses, so that no source file can take long or use much memory.

/// Bytes in one source file.
pub const SOURCE_BYTES: usize = 1 << 20;
/// Source files in a module, counting those it imports.
pub const FILES: usize = 256;
/// Depth of brackets, blocks and chains of operators in one item.
pub const NESTING: usize = 128;
/// Depth of calls.
pub const INLINING: usize = 32;
/// Depth of expressions once calls are inlined.
pub const INLINED_NESTING: usize = 256;
/// Expressions and statements evaluated for one configuration.
pub const STEPS: usize = 1_000_000;
/// Values in the IR of one configuration.
pub const OPERATIONS: usize = 100_000;
/// Variables in scope in one function, and parts of one tuple, record or size expression.
pub const PARTS: usize = 1024;
/// Elements in a tile.
pub const TILE_ELEMENTS: u64 = 1 << 20;
/// Axes of a tile or tensor.
pub const RANK: usize = 8;
/// List entries in one step of `blocks`.
pub const BLOCKS_PER_STEP: i64 = 16;
/// Generic types, static parameters, buckets and `tune` constants of one kernel.
pub const CHOICES: usize = 32;
/// Combinations of those over all the kernels of a file, before `where` prunes them.
pub const CONFIGURATIONS: usize = 1 << 16;
/// Errors shown by one run.
pub const ERRORS: usize = 20;
