//! What to write in place of the names and the syntax that people bring from PyTorch, Triton, Rust and C.

/// For a method or a field that does not exist.
pub fn for_member(name: &str) -> Option<&'static str> {
    for_name(if name == "T" { "transpose" } else { name })
}

/// For a name that is not defined.
pub fn for_name(name: &str) -> Option<&'static str> {
    Some(match name {
        "transpose" | "trans" => "transpose with `x.t()`, or with `x.permute(…)` for more axes",
        "matmul" | "mm" => "multiply matrices with `dot(a, b)`",
        "where" => "choose by element with `select(condition, a, b)`",
        "maximum" | "minimum" => "write `max(a, b)` or `min(a, b)`",
        "pow" | "powf" | "powi" => "write `x * x`, or `exp2(y * log2(x))`",
        "mean" => "divide `sum(x, axis = 1)` by the count",
        "to" | "astype" | "cast" => "convert with `as`, as in `x as f16`",
        "None" | "unsqueeze" | "expand_dims" => "add an axis with `.column()`, `.row()` or `.reshape[…]`",
        "len" | "size" => "`x.shape[0]` is the extent of an axis",
        "range" => "a range is `a..b`, and `tiles(end, LENGTH)` walks one in spans",
        "load" | "store" => "index the tensor: `x[m, n]` reads, and `y[m, n] = …;` writes",
        "program_id" | "blockIdx" | "threadIdx" => "`grid` names the instance, as in `grid m in tiles(M, 128)`",
        "infinity" | "INFINITY" => "write `inf`",
        "True" | "False" => "write `true` or `false`",
        "float" | "float32" | "fp32" | "double" | "f64" | "half" | "float16" | "fp16" | "bfloat16" => {
            "the float types are f32, f16, bf16, e4m3, e5m2, e2m1 and e8m0"
        }
        "int" | "int32" | "int64" | "usize" | "i16" | "u16" | "u64" => {
            "the integer types are i4, u4, i8, u8, i32, u32 and i64"
        }
        _ => return None,
    })
}

/// For a character that starts no token.
pub fn for_character(character: char) -> Option<&'static str> {
    match character {
        '@' => for_name("matmul"),
        '#' => Some("comments start with `//`"),
        '~' => Some("`!` inverts a bool, or the bits of an integer"),
        '\'' | '“' | '”' => Some("text goes in straight double quotes"),
        '\u{a0}' => Some("replace this no-break space with an ordinary one"),
        _ => None,
    }
}

/// For the token `found` where the parser cannot go on, with the two before it and the one after.
pub fn for_syntax([second_last, last, found, next]: [&str; 4]) -> Option<&'static str> {
    let is_number = |token: &str| token.starts_with(|letter: char| letter.is_ascii_digit());
    Some(match (second_last, last, found) {
        (_, "*", "*") => return for_name("pow"),
        (_, "+", "+") => "write `x += 1`",
        (_, _, "/") if next == "*" => return for_character('#'),
        (_, "..", "=") => "a range leaves out its end: write `a..b + 1`",
        (_, _, "and" | "or") | (_, "not", _) => "the logical operators are `&&`, `||` and `!`",
        (_, _, "?") => "write `select(condition, a, b)`, or `if condition { a } else { b }`",
        (_, _, ".") if is_number(next) => "a number starts with a digit, as in `0.5`",
        (_, ".", _) if is_number(second_last) => "a digit follows the point, as in `2.0`",
        (_, _, "f" | "f32" | "f16" | "u32" | "i32" | "i64" | "u8") if is_number(last) => {
            "a number takes the type of what it meets, or that of an `as`"
        }
        ("const", _, ":") => "a constant takes the type of what it meets: leave the type out",
        (_, "const", "(") => "outside a kernel or a function, give each constant a `const` of its own",
        (":", "out" | "inout", _) | (_, "(" | ",", "mut") => "a tensor that is written is `out y: f32[N]`, or `inout`",
        (_, "::", "*") | (_, _, "import" | "from" | "::") => "import by name, as in `use std::math::{exp, log};`",
        (_, _, "def") => "a function is `fn name(x) { … }`",
        (_, _, "pub") => "every item can be imported: leave `pub` out",
        (_, _, "struct" | "class") => "write `record Name { field, … }`",
        (_, ")", "->") => "a kernel gives its results through `out` parameters",
        _ => return None,
    })
}
