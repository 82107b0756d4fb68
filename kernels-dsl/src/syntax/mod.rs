//! Text to syntax tree.

pub mod ast;
mod cursor;
mod expressions;
mod items;
mod lexer;

pub use items::parse;
