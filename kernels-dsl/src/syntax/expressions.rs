//! Parsing blocks, statements and expressions.

use super::ast::*;
use super::cursor::{Parsed, Parser};
use super::lexer::Kind;
use crate::diagnostics::error;
use crate::ir::BinaryOp;
use crate::ssa::Span;

const COMPARISON: u8 = 3;
const BIT_OR: u8 = 4;

/// An infix operator, and how tightly it binds.
fn operator(text: &str) -> Option<(Operator, u8)> {
    let arithmetic = |op, level| (Operator::Arithmetic(op), level);
    Some(match text {
        "||" => (Operator::Or, 1),
        "&&" => (Operator::And, 2),
        "==" => (Operator::Equal, COMPARISON),
        "!=" => (Operator::NotEqual, COMPARISON),
        "<" => (Operator::Less, COMPARISON),
        "<=" => (Operator::LessEqual, COMPARISON),
        ">" => (Operator::Greater, COMPARISON),
        ">=" => (Operator::GreaterEqual, COMPARISON),
        "|" => arithmetic(BinaryOp::Or, BIT_OR),
        "^" => arithmetic(BinaryOp::Xor, 5),
        "&" => arithmetic(BinaryOp::And, 6),
        "<<" => arithmetic(BinaryOp::Shl, 7),
        ">>" => arithmetic(BinaryOp::Shr, 7),
        "+" => arithmetic(BinaryOp::Add, 8),
        "-" => arithmetic(BinaryOp::Sub, 8),
        "*" => arithmetic(BinaryOp::Mul, 9),
        "/" => arithmetic(BinaryOp::Div, 9),
        "%" => arithmetic(BinaryOp::Rem, 9),
        _ => return None,
    })
}

/// Whether `Name {` starts a record. After `if` and `in`, the brace opens the body instead.
#[derive(Clone, Copy, PartialEq)]
enum Braces {
    Record,
    Body,
}

impl Parser<'_> {
    pub fn block(&mut self) -> Parsed<Block> {
        self.expect("{")?;
        let mut block = Block { statements: Vec::new(), tail: None };
        while !self.at("}") && !self.at_end() {
            self.recover(|parser| parser.statement(&mut block));
        }
        self.expect("}")?;
        Ok(block)
    }

    /// A `let` or a `const`.
    pub fn declaration(&mut self) -> Parsed<Statement> {
        let statement = if self.advance().text == "let" { Statement::Let } else { Statement::Const };
        let binding = self.binding()?;
        self.expect("=")?;
        let value = self.expr()?;
        self.semicolon()?;
        Ok(statement(binding, value))
    }

    fn statement(&mut self, block: &mut Block) -> Parsed<()> {
        let first = self.peek();
        let refuse = |help| Err(error(format!("there is no `{}` here", first.text)).at(first.span).help(help));
        let statement = match first.text {
            ";" => return self.expect(";"),
            "let" | "const" => self.declaration()?,
            "for" => {
                self.advance();
                let (unrolled, pattern) = (self.eat("const"), self.pattern()?);
                self.expect("in")?;
                Statement::For { pattern, unrolled, sequence: self.expr_before_block()?, body: self.block()? }
            }
            "return" => return refuse("a function gives its last expression; use `if` to skip work"),
            "while" | "break" | "continue" => return refuse("use `for` over a range, with `if` to skip steps"),
            "grid" => return refuse("a kernel has one `grid`; give it more axes, or use `for` inside it"),
            "tune" | "where" | "require" | "bucket" if self.ahead(1).kind == Kind::Word => {
                return refuse("it belongs in the kernel, before `grid`");
            }
            _ => {
                let braced = matches!(first.text, "if" | "{");
                let expr = if braced { self.primary(Braces::Record)? } else { self.expr()? };
                if self.at("}") {
                    block.tail = Some(Box::new(expr));
                    return Ok(());
                }
                if braced { Statement::Expr(expr) } else { self.assignment_or(expr)? }
            }
        };
        block.statements.push(statement);
        Ok(())
    }

    fn assignment_or(&mut self, place: Expr) -> Parsed<Statement> {
        let compound = self.peek().text.strip_suffix('=').and_then(operator).map(|(operator, _)| operator);
        let statement = if self.at("=") || compound.is_some() {
            self.advance();
            Statement::Assign { place, operator: compound, value: self.expr()? }
        } else {
            Statement::Expr(place)
        };
        self.semicolon()?;
        Ok(statement)
    }

    pub fn expr(&mut self) -> Parsed<Expr> {
        self.range(Braces::Record)
    }

    pub fn expr_before_block(&mut self) -> Parsed<Expr> {
        self.range(Braces::Body)
    }

    /// An expression that stops at `|`.
    pub fn alternative(&mut self) -> Parsed<Expr> {
        self.infix(BIT_OR, Braces::Record)
    }

    fn node(&self, start: Span, kind: ExprKind) -> Expr {
        Expr { kind, span: start.to(self.last_span()) }
    }

    fn range(&mut self, braces: Braces) -> Parsed<Expr> {
        let start = self.peek().span;
        if self.eat("..") {
            return Ok(self.node(start, ExprKind::Whole));
        }
        let from = self.infix(0, braces)?;
        if !self.at("..") {
            return Ok(from);
        }
        self.touch();
        self.advance();
        self.touch();
        let to = self.infix(0, braces)?;
        Ok(self.node(start, ExprKind::Range(Box::new(from), Box::new(to))))
    }

    /// Reads operators that bind more tightly than `floor`.
    fn infix(&mut self, floor: u8, braces: Braces) -> Parsed<Expr> {
        self.nested(|parser| {
            let start = parser.peek().span;
            let mut left = parser.prefix(braces)?;
            while parser.eat("as") {
                parser.deepen()?;
                left = parser.cast(start, left)?;
            }
            let mut compared = false;
            while let Some((operator, level)) = operator(parser.peek().text).filter(|&(_, level)| level > floor) {
                let symbol = parser.advance().span;
                if level == COMPARISON && std::mem::replace(&mut compared, true) {
                    return Err(error("comparisons do not chain").at(symbol).help("write `a < b && b < c`"));
                }
                parser.deepen()?;
                let right = parser.infix(level, braces)?;
                left = parser.node(start, ExprKind::Binary(operator, Box::new(left), Box::new(right)));
            }
            Ok(left)
        })
    }

    /// What follows `as`: a name, or `tile.element`.
    fn cast(&mut self, start: Span, value: Expr) -> Parsed<Expr> {
        let name = self.name()?;
        let mut target = self.node(name.span, ExprKind::Name(name.text));
        if let Some(field) = self.after(".", Self::name)? {
            target = self.node(name.span, ExprKind::Field(Box::new(target), field));
        }
        Ok(self.node(start, ExprKind::Cast(Box::new(value), Box::new(target))))
    }

    fn prefix(&mut self, braces: Braces) -> Parsed<Expr> {
        let first = self.peek();
        let wrap = match first.text {
            "-" => ExprKind::Negate,
            "!" => ExprKind::Not,
            _ => return self.postfix(braces),
        };
        self.advance();
        self.touch();
        let operand = self.nested(|parser| parser.prefix(braces))?;
        Ok(self.node(first.span, wrap(Box::new(operand))))
    }

    fn postfix(&mut self, braces: Braces) -> Parsed<Expr> {
        let start = self.peek().span;
        let mut expr = self.primary(braces)?;
        while matches!(self.peek().text, "(" | "[" | ".") || self.at_type_arguments() {
            self.deepen()?;
            self.touch();
            let base = Box::new(expr);
            let kind = match self.advance().text {
                "(" => ExprKind::Call(base, self.list(")", Self::argument)?),
                "[" => ExprKind::Index(base, self.list("]", Self::expr)?),
                "<" => ExprKind::Generic(base, self.list(">", |parser| parser.primary(Braces::Body))?),
                _ if self.peek().kind == Kind::Int => ExprKind::Index(base, vec![self.primary(braces)?]),
                _ => ExprKind::Field(base, self.name()?),
            };
            expr = self.node(start, kind);
        }
        Ok(expr)
    }

    /// `<A, B>` lists types when it touches the name before it and a bracket follows.
    fn at_type_arguments(&self) -> bool {
        if !self.at("<") || self.last_span().end != self.peek().span.start {
            return false;
        }
        let mut next = 1;
        while self.ahead(next).kind == Kind::Word && self.ahead(next + 1).text == "," {
            next += 2;
        }
        self.ahead(next).kind == Kind::Word
            && self.ahead(next + 1).text == ">"
            && matches!(self.ahead(next + 2).text, "(" | "[")
    }

    fn argument(&mut self) -> Parsed<Expr> {
        let start = self.peek().span;
        if self.ahead(1).text != "=" {
            return self.expr();
        }
        self.expect("axis").map_err(|error| error.help("`axis` is the only argument that is given by name"))?;
        self.advance();
        let axis = self.expr()?;
        Ok(self.node(start, ExprKind::Axis(Box::new(axis))))
    }

    fn primary(&mut self, braces: Braces) -> Parsed<Expr> {
        let first = self.peek();
        let kind = match (first.kind, first.text) {
            (Kind::Int, _) => ExprKind::Int(self.integer()?),
            (Kind::Float, _) => {
                ExprKind::Float(self.advance().text.replace('_', "").parse().expect("lexed as a float"))
            }
            (Kind::Text, _) => ExprKind::Text(self.advance().text.trim_matches('"').into()),
            (_, "true" | "false") => ExprKind::Bool(self.advance().text == "true"),
            (_, "{") => ExprKind::Block(self.block()?),
            (_, "if") => self.branch()?,
            (_, "|" | "||") => {
                let params = if self.advance().text == "|" { self.list("|", Self::binding)? } else { Vec::new() };
                ExprKind::Closure(params, Box::new(self.expr()?))
            }
            (_, "(") => {
                self.advance();
                let mut items = self.list(")", Self::expr)?;
                if items.len() == 1 && self.tokens[self.position - 2].text != "," {
                    items.remove(0).kind
                } else {
                    ExprKind::Tuple(items)
                }
            }
            (_, ":") => return Err(self.expected("an expression").help("a whole axis is `..`, and a range is `a..b`")),
            _ if self.at_name() => self.named(braces)?,
            _ => return Err(self.expected("an expression")),
        };
        Ok(self.node(first.span, kind))
    }

    fn named(&mut self, braces: Braces) -> Parsed<ExprKind> {
        let name = self.name()?;
        if let Some(member) = self.after("::", Self::name)? {
            return Ok(ExprKind::Path(name, member));
        }
        if braces == Braces::Body || !self.eat("{") {
            return Ok(ExprKind::Name(name.text));
        }
        let fields = self.list("}", |parser| {
            let field = parser.name()?;
            let same_name = Expr { kind: ExprKind::Name(field.text.clone()), span: field.span };
            Ok((field, parser.after(":", Self::expr)?.unwrap_or(same_name)))
        })?;
        Ok(ExprKind::Record(name, fields))
    }

    fn branch(&mut self) -> Parsed<ExprKind> {
        self.expect("if")?;
        let condition = self.expr_before_block()?;
        if self.at("=") {
            return Err(self.expected("`{`").help("compare with `==`"));
        }
        let arm = |parser: &mut Self, may_chain: bool| {
            if parser.at("{") || may_chain && parser.at("if") {
                return parser.nested(|parser| parser.primary(Braces::Record)).map(Box::new);
            }
            Err(parser.expected("`{`"))
        };
        Ok(ExprKind::If(Box::new(condition), arm(self, false)?, self.after("else", |parser| arm(parser, true))?))
    }
}
