//! Keeps text that senders and peers have written from steering a terminal.

use std::fmt::Write;

use waypost_api::text::is_unsafe;

/// Output of any content as harmless UTF-8, which is all that a Windows console accepts.
///
/// Line ends and tabs stay. Other unsafe characters are escaped as JSON escapes them, so JSON keeps
/// its meaning. Bytes that are not UTF-8 become `\xff`.
pub(crate) fn displayable(output: &[u8]) -> String {
    let mut shown = String::with_capacity(output.len());
    for chunk in output.utf8_chunks() {
        let mut letters = chunk.valid().chars().peekable();
        while let Some(letter) = letters.next() {
            let is_crlf = letter == '\r' && letters.peek() == Some(&'\n');
            if is_unsafe(letter) && !is_crlf && !matches!(letter, '\n' | '\t') {
                // Writing to a string cannot fail.
                let _ = write!(shown, "\\u{:04x}", u32::from(letter));
            } else {
                shown.push(letter);
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::displayable;

    #[test]
    fn plain_text_and_its_line_ends_are_kept() {
        let text = "żółć\t40 crates\r\nC:\\new\n";
        assert_eq!(displayable(text.as_bytes()), text);
    }

    #[test]
    fn controls_and_binary_bytes_are_escaped() {
        assert_eq!(displayable(b"a\x1b[2J\rb\x9b\xff"), r"a\u001b[2J\u000db\x9b\xff");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let text = "\u{9b}\u{7f}\u{202e}\x1b\\";
        let shown = displayable(&serde_json::to_vec(text).unwrap());
        assert!(shown.chars().all(|letter| letter.is_ascii_graphic()), "{shown}");
        assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), text);
    }
}
