//! Text to syntax tree, and to tidy text.

pub mod ast;
mod cursor;
mod expressions;
mod format;
mod items;
mod lexer;

pub use format::lay_out;
pub use items::parse;
