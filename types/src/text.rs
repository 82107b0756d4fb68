//! Text as editors save it.

/// The text with no byte order mark, and with `\n` at the end of its lines.
pub fn plain_text(saved: &str) -> String {
    saved.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// Plain text with the byte order mark of `saved`, and with its lines ending as the first one of `saved` does.
pub fn saved_like(saved: &str, plain: &str) -> String {
    let mark = if saved.starts_with('\u{feff}') { "\u{feff}" } else { "" };
    let has_crlf = saved.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r'));
    format!("{mark}{}", plain.replace('\n', if has_crlf { "\r\n" } else { "\n" }))
}
