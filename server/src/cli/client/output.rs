//! Printing. Values and addresses come from strangers, so whatever could move the cursor, start a
//! line or reorder the text is written as an escape. Everything else passes unchanged.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal as _, Write as _};

use keyquay_client::Value;
use serde::Serialize;

#[derive(Clone, Copy)]
pub(in crate::cli) struct Output {
    pub(super) is_json: bool,
}

impl Output {
    pub(super) fn new(is_json: bool) -> Self {
        Self { is_json }
    }

    /// Prints one result, in whichever of its two forms was asked for.
    pub(super) fn show(self, text: impl AsRef<[u8]>, json: &impl Serialize) -> io::Result<()> {
        if self.is_json { self::json(json) } else { line(text) }
    }
}

pub(in crate::cli) fn line(text: impl AsRef<[u8]>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escape(text.as_ref()))
}

/// Prints a command's whole output, which holds no stranger's text. The reader may stop early.
pub(in crate::cli) fn report(text: &[u8]) -> io::Result<()> {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

pub(super) fn json(document: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escape_json(&serde_json::to_string(document)?))
}

/// Prints a value on a line or, if `raw` and no terminal is there to be driven, byte for byte.
pub(super) fn value(value: &Value, raw: bool) -> io::Result<()> {
    let mut stdout = io::stdout();
    if raw && !stdout.is_terminal() {
        stdout.write_all(value).and_then(|()| stdout.flush())
    } else {
        line(value)
    }
}

pub(in crate::cli) fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

pub(super) fn warn_still_trying(error: impl Into<anyhow::Error>) {
    warn(format_args!("{}; still trying", describe(error)));
}

pub(super) fn note(message: impl Display) {
    // A remark that cannot be printed is no reason to stop.
    writeln!(io::stderr(), "{message}").ok();
}

pub(in crate::cli) fn warn_if_degraded(degraded: bool) {
    if degraded {
        warn("no majority of the nodes that keep the data could be reached");
    }
}

/// Whoever was reading, `head` perhaps, has all that it wants.
pub(in crate::cli) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// An error and its causes, on one line.
pub(in crate::cli) fn describe(error: impl Into<anyhow::Error>) -> String {
    escape(format!("{:#}", error.into()).as_bytes())
}

fn is_unsafe(character: char) -> bool {
    let is_separator_or_bidi = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    character.is_control() && character != '\t' || is_separator_or_bidi
}

fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match is_unsafe(character) {
                true => text.extend(character.escape_default()),
                false => text.push(character),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// serde_json escapes only what JSON demands. The rest can stand only inside strings.
fn escape_json(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for character in json.chars() {
        match is_unsafe(character) {
            true => write!(text, "\\u{:04x}", u32::from(character)).expect("a String takes text"),
            false => text.push(character),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\nb\r\u{1b}[2J\u{7f}\u{9b}\u{202e}\u{2028}";

    #[test]
    fn what_could_drive_a_terminal_is_escaped() {
        assert_eq!(escape(HOSTILE.as_bytes()), r"a\nb\r\u{1b}[2J\u{7f}\u{9b}\u{202e}\u{2028}");
        assert_eq!(escape(b"a\x9b\xffb"), r"a\x9b\xffb");
    }

    #[test]
    fn ordinary_text_passes_unchanged() {
        let text = "{\"name\": \"Zo\u{eb} \\\"Z\\\"\"}\t\u{6771}\u{4eac}";
        assert_eq!(escape(text.as_bytes()), text);
    }

    #[test]
    fn escaped_json_is_harmless_and_means_the_same() {
        let json = escape_json(&serde_json::to_string(HOSTILE).unwrap());
        assert!(json.bytes().all(|byte| byte.is_ascii_graphic()), "{json}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}
