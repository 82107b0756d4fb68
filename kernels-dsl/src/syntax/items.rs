//! Parsing the items of a file: imports, constants, functions, records and kernels.

use super::ast::*;
use super::cursor::{Parsed, Parser};
use super::lexer::{self, Kind};
use crate::diagnostics::{Error, error};
use warploom_types::Access;

/// Gives the tree of all that could be read, and adds the rest to `errors`.
pub fn parse(file: u32, text: &str, errors: &mut Vec<Error>) -> File {
    let Some(mut parser) = Parser::new(file, text, errors) else { return File::default() };
    let tree = parser.file();
    errors.append(&mut parser.errors);
    tree
}

impl Parser<'_> {
    pub fn file(&mut self) -> File {
        let mut tree = File::default();
        while !self.at_end() {
            self.recover(|parser| parser.item(&mut tree));
        }
        tree
    }

    fn item(&mut self, tree: &mut File) -> Parsed<()> {
        match self.peek().text {
            "use" => tree.uses.push(self.import()?),
            "const" => tree.constants.push(self.constant()?),
            "fn" => tree.functions.push(self.function(None)?),
            "record" => tree.records.push(self.record()?),
            "kernel" => tree.kernels.extend(self.kernel()?),
            "impl" => {
                self.advance();
                let owner = self.name()?;
                self.expect("{")?;
                while !self.eat("}") {
                    tree.functions.push(self.function(Some(owner.clone()))?);
                }
            }
            _ => return Err(self.expected("`kernel`, `fn`, `record`, `impl`, `const` or `use`")),
        }
        Ok(())
    }

    fn import(&mut self) -> Parsed<Use> {
        self.expect("use")?;
        let from_std = self.after("std", |parser| parser.expect("::"))?.is_some();
        let module = self.name()?;
        self.expect("::").map_err(|error| error.help("name what to import, as in `use std::math::{exp, log};`"))?;
        let names = if self.eat("{") { self.list("}", Self::name)? } else { vec![self.name()?] };
        self.semicolon()?;
        Ok(Use { from_std, module, names })
    }

    fn constant(&mut self) -> Parsed<Constant> {
        self.expect("const")?;
        let name = self.name()?;
        self.expect("=")?;
        let value = self.expr()?;
        self.semicolon()?;
        Ok(Constant { name, value })
    }

    fn function(&mut self, owner: Option<Name>) -> Parsed<Function> {
        self.expect("fn")?;
        let (name, generics) = (self.name()?, self.generics()?);
        self.touch();
        self.expect("(")?;
        let params = self.list(")", Self::binding)?;
        let result = self.after("->", Self::annotation)?;
        Ok(Function { owner, name, generics, params, result, body: self.block()? })
    }

    fn generics(&mut self) -> Parsed<Vec<Generic>> {
        let generic = |parser: &mut Self| {
            let name = parser.name()?;
            let options = parser.after(":", |parser| parser.separated("|", Self::name))?;
            Ok(Generic { name, options: options.unwrap_or_default() })
        };
        self.touch();
        Ok(self.after("<", |parser| parser.list(">", generic))?.unwrap_or_default())
    }

    fn record(&mut self) -> Parsed<Record> {
        self.expect("record")?;
        let name = self.name()?;
        self.expect("{")?;
        let fields = self.list("}", |parser| Ok((parser.name()?, parser.after(":", Self::annotation)?)))?;
        Ok(Record { name, fields })
    }

    pub fn binding(&mut self) -> Parsed<Binding> {
        Ok(Binding { pattern: self.pattern()?, annotation: self.after(":", Self::annotation)? })
    }

    pub fn pattern(&mut self) -> Parsed<Pattern> {
        let start = self.peek().span;
        if self.eat("(") {
            return Ok(Pattern::Tuple(self.list(")", Self::pattern)?, start.to(self.last_span())));
        }
        Ok(Pattern::Name { mutable: self.eat("mut"), name: self.name()? })
    }

    fn annotation(&mut self) -> Parsed<Annotation> {
        if self.eat("(") {
            return Ok(Annotation::Tuple(self.list(")", Self::annotation)?));
        }
        let name = if self.at("fn") { self.token_as_name() } else { self.name()? };
        Ok(if self.eat("[") { Annotation::Shaped(name, self.list("]", Self::expr)?) } else { Annotation::Named(name) })
    }

    /// Gives nothing if the kernel had an error that is already recorded.
    fn kernel(&mut self) -> Parsed<Option<Kernel>> {
        let doc = lexer::doc_above(self.text, self.advance().span);
        let (name, generics) = (self.name()?, self.generics()?);
        self.touch();
        self.expect("(")?;
        let params = self.list(")", Self::param)?;
        self.expect("{")?;
        let body = Block { statements: Vec::new(), tail: None };
        let (buckets, tunes, header, grid) = Default::default();
        let mut kernel = Kernel { name, doc, generics, params, buckets, tunes, header, grid, body };
        let known = self.errors.len();
        while !self.at("}") && !self.at_end() {
            self.recover(|parser| parser.kernel_line(&mut kernel));
        }
        self.expect("}")?;
        if kernel.grid.is_empty() && self.errors.len() == known {
            let missing = error(format!("`{}` has no `grid`", kernel.name.text)).at(kernel.name.span);
            self.errors.push(*missing.help("put its work inside one, as in `grid i in tiles(N, 128) { … }`"));
        }
        Ok((self.errors.len() == known).then_some(kernel))
    }

    fn kernel_line(&mut self, kernel: &mut Kernel) -> Parsed<()> {
        if !kernel.grid.is_empty() {
            return Err(self.expected("`}`").help("a kernel has one `grid`, and ends with it"));
        }
        if self.at("const") || self.at("let") {
            kernel.header.push(Header::Statement(self.declaration()?));
            return Ok(());
        }
        if self.eat("grid") {
            kernel.grid = self.separated(",", |parser| {
                let name = parser.name()?;
                parser.expect("in")?;
                Ok((name, parser.expr_before_block()?))
            })?;
            kernel.body = self.block()?;
            return Ok(());
        }
        if self.eat("where") {
            kernel.header.push(Header::Where(self.expr()?));
        } else if self.eat("require") {
            kernel.header.push(Header::Require(self.expr()?));
        } else if self.eat("tune") {
            let help = "put `|` between the options, as in `tune BM = 64 | 128, BN = 64;`";
            kernel.tunes.extend(self.separated(",", Self::tune).map_err(|error| error.help(help))?);
        } else if self.eat("bucket") {
            let name = self.name()?;
            self.expect("=")?;
            let options = self.separated("|", Self::integer)?;
            self.expect("for").map_err(|error| error.help("name the size to pad, as in `bucket HD = 64 for D;`"))?;
            kernel.buckets.push(Bucket { name, options, size: self.expr()? });
        } else {
            let unexpected = self.expected("`grid`, `tune`, `bucket`, `where`, `require`, `const` or `let`");
            return Err(unexpected.help("loops, branches and stores go inside `grid`"));
        }
        self.semicolon()
    }

    fn tune(&mut self) -> Parsed<Tune> {
        let names = if self.eat("(") { self.list(")", Self::name)? } else { vec![self.name()?] };
        self.expect("=")?;
        let options = self.separated("|", |parser| {
            let option = parser.alternative()?;
            let span = option.span;
            let values = if let ExprKind::Tuple(values) = option.kind { values } else { vec![option] };
            if values.len() == names.len() {
                return Ok(values);
            }
            Err(error(format!("this option needs one value for each name: {}", names.len())).at(span))
        })?;
        Ok(Tune { names, options })
    }

    fn param(&mut self) -> Parsed<Param> {
        let mut modifier = |word: &str| self.ahead(1).text != ":" && self.eat(word);
        let is_static = modifier("static");
        let written = [("out", Access::Out), ("inout", Access::InOut)].into_iter().find(|(word, _)| modifier(word));
        let name = self.name()?;
        self.expect(":")?;
        let kind = if self.peek().kind == Kind::Int {
            ParamKind::Choice { options: self.separated("|", Self::integer)?, default: self.after("=", Self::expr)? }
        } else if self.ahead(1).text == "[" {
            let element = self.name()?;
            self.advance();
            let access = written.map_or(Access::In, |(_, access)| access);
            ParamKind::Tensor { element, shape: self.list("]", Self::expr)?, access, optional: self.eat("?") }
        } else {
            ParamKind::Scalar { element: self.name()?, default: self.after("=", Self::expr)? }
        };
        let misuse = match &kind {
            ParamKind::Tensor { optional: false, .. } if is_static => "a `static` tensor must be optional: add `?`",
            ParamKind::Tensor { .. } => return Ok(Param { name, is_static, kind }),
            _ if written.is_some() => "only a tensor can be written: give it a shape, such as `[1]`",
            _ if self.at("?") => "only a tensor can be optional: give a scalar a default, such as `= 0`",
            ParamKind::Choice { .. } if !is_static => "a parameter that lists its values must be `static`",
            ParamKind::Scalar { element, .. } if is_static && element.text != "bool" => {
                "a `static` number lists its values in place of a type, such as `64 | 128`"
            }
            _ => return Ok(Param { name, is_static, kind }),
        };
        Err(error(misuse).at(name.span))
    }
}
