//! The printed form of a program.

use super::{Block, Kind, Program, Value};
use std::fmt::{self, Debug, Display, Formatter};

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl<Op: Debug, Type: Display> Display for Program<Op, Type> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_block(f, &self.body, "")
    }
}

impl<Op: Debug, Type: Display> Program<Op, Type> {
    fn write_block(&self, f: &mut Formatter<'_>, block: &Block<Op>, indent: &str) -> fmt::Result {
        let list = |values: &[Value]| values.iter().map(Value::to_string).collect::<Vec<_>>().join(", ");
        for inst in &block.insts {
            f.write_str(indent)?;
            for (at, &result) in inst.results.iter().enumerate() {
                let separator = if at + 1 == inst.results.len() { " =" } else { "," };
                write!(f, "{result}: {}{separator} ", self.type_of(result))?;
            }
            match &inst.kind {
                Kind::Op(op) => writeln!(f, "{}", format!("{op:?} {}", list(&inst.args)).trim_end())?,
                Kind::For(body) => {
                    write!(f, "for {} in {}..{}", body.params[0], inst.args[0], inst.args[1])?;
                    for (param, initial) in body.params[1..].iter().zip(&inst.args[2..]) {
                        write!(f, ", {param} = {initial}")?;
                    }
                    writeln!(f, " {{")?;
                }
                Kind::If(_) => writeln!(f, "if {} {{", inst.args[0])?,
            }
            for (at, inner) in inst.blocks().iter().enumerate() {
                self.write_block(f, inner, &format!("{indent}  "))?;
                writeln!(f, "{indent}{}", if at + 1 == inst.blocks().len() { "}" } else { "} else {" })?;
            }
        }
        if block.yields.is_empty() { Ok(()) } else { writeln!(f, "{indent}yield {}", list(&block.yields)) }
    }
}
