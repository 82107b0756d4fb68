/// Why a kernel could not be loaded, launched or run to its end.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text is malformed, or has an instruction that the simulator or the PTX's own target lacks.
    #[error("PTX line {line}: {message}\n    {text}")]
    Ptx { line: u32, text: String, message: String },
    /// The driver would refuse this call.
    #[error("{0}")]
    Refused(String),
    /// A running warp broke a rule.
    #[error("PTX line {line}, block {block:?}, warp {warp}: {message}\n    {text}")]
    Fault { line: u32, text: String, block: [u32; 3], warp: usize, message: String },
    /// No warp can go on. There is an entry for each that has not exited.
    #[error("deadlock:\n{}", .0.join("\n"))]
    Deadlock(Vec<String>),
}

/// A broken rule, not yet tied to its line, block and warp.
pub(crate) type Fault = String;

/// Returns a formatted [`Fault`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}
pub(crate) use ensure;

impl Error {
    pub(crate) fn in_ptx(source: &str, line: u32, message: String) -> Error {
        Error::Ptx { line, text: quote(source, line), message }
    }
}

/// A line of the source, without the middle of a long register list.
pub(crate) fn quote(source: &str, line: u32) -> String {
    let words: Vec<_> = source.lines().nth(line as usize - 1).unwrap_or_default().split_whitespace().collect();
    let text: Vec<char> = words.join(" ").chars().collect();
    match text.len() {
        ..=200 => text.iter().collect(),
        length => format!("{} .. {}", String::from_iter(&text[..110]), String::from_iter(&text[length - 70..])),
    }
}
