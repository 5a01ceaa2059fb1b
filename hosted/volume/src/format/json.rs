//! JSON as Python writes it.

use serde_json::Value;

/// Python writes these numbers bare, although JSON has no such words.
const WORDS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Reads `text`. Each of Python's [`WORDS`] becomes a string, which is how Zarr spells it.
pub(super) fn parse(text: &str) -> serde_json::Result<Value> {
    let mut rest = text.trim_start_matches('\u{feff}');
    let mut strict = String::with_capacity(rest.len());
    while !rest.is_empty() {
        if let Some(word) = WORDS.iter().find(|word| rest.starts_with(**word)) {
            strict.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            continue;
        }
        let len = if rest.starts_with('"') { string_len(rest) } else { rest.ceil_char_boundary(1) };
        strict.push_str(&rest[..len]);
        rest = &rest[len..];
    }
    serde_json::from_str(&strict)
}

/// The length, with both its quotes, of the string that starts `text`.
fn string_len(text: &str) -> usize {
    let mut is_escaped = false;
    for (index, byte) in text.bytes().enumerate().skip(1) {
        if byte == b'"' && !is_escaped {
            return index + 1;
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn bare_words_become_strings_and_strings_stay() {
        let text = r#"{"a": [NaN, -Infinity, Infinity, -1], "NaN \" é NaN\\": NaN}"#;
        let expected = json!({"a": ["NaN", "-Infinity", "Infinity", -1], "NaN \" é NaN\\": "NaN"});
        assert_eq!(super::parse(text).unwrap(), expected);
    }
}
