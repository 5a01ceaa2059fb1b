//! JSON as Python writes it.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

/// Python writes these numbers bare, although JSON has no such words.
const WORDS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];
/// A member that is wanted whole has at most this much text.
const MAX_MEMBER_BYTES: usize = 128 << 10;

/// The members of an object that are wanted. Each is wanted whole, or only with some of its own.
pub(super) type Members = &'static [Member];
#[derive(Clone, Copy)]
pub(super) struct Member(pub(super) &'static str, pub(super) Option<Members>);

/// Reads `text`. Each of Python's [`WORDS`] becomes a string, which is how Zarr spells it.
pub(super) fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_slice(&strict(text.into()))
}

/// As [`parse`], for an object of which only some `members` are kept. The others take no memory.
pub(super) fn parse_members(text: Vec<u8>, members: Members) -> serde_json::Result<Value> {
    let text = strict(text);
    let mut deserializer = serde_json::Deserializer::from_slice(&text);
    let value = Picker(members).deserialize(&mut deserializer)?;
    deserializer.end().map(|()| value)
}

/// Drops a byte order mark, and puts the bare words in quotes, without a second copy of `text`.
fn strict(mut text: Vec<u8>) -> Vec<u8> {
    if text.starts_with("\u{feff}".as_bytes()) {
        text[..3].fill(b' ');
    }
    let growth = 2 * bare_words(&text).count();
    // The text moves to the end, and is then rewritten from the start.
    let len = text.len();
    text.reserve_exact(growth);
    text.resize(len + growth, 0);
    text.copy_within(..len, growth);
    let (mut from, mut to) = (growth, 0);
    while from > to {
        let (start, word) = bare_words(&text[from..]).next().expect("a word is left");
        text.copy_within(from..from + start, to);
        let quoted = format!("\"{word}\"");
        text[to + start..][..quoted.len()].copy_from_slice(quoted.as_bytes());
        from += start + word.len();
        to += start + quoted.len();
    }
    text
}

/// Lists each of Python's [`WORDS`] outside the strings of `text`, with its place.
fn bare_words(text: &[u8]) -> impl Iterator<Item = (usize, &'static str)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        loop {
            let start = next + text.get(next..)?.iter().position(|byte| b"\"NI-".contains(byte))?;
            if let Some(word) =
                WORDS.into_iter().find(|word| text[start..].starts_with(word.as_bytes()))
            {
                next = start + word.len();
                return Some((start, word));
            }
            next = start + if text[start] == b'"' { string_len(&text[start..]) } else { 1 };
        }
    })
}

/// Returns the length, with both its quotes, of the string that starts `text`.
fn string_len(text: &[u8]) -> usize {
    let mut is_escaped = false;
    for (index, &byte) in text.iter().enumerate().skip(1) {
        if byte == b'"' && !is_escaped {
            return index + 1;
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    text.len()
}

/// Reads some members of an object.
struct Picker(Members);

impl<'de> DeserializeSeed<'de> for Picker {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Picker {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut picked = serde_json::Map::new();
        while let Some(name) = map.next_key::<String>()? {
            let Some(&Member(_, members)) = self.0.iter().find(|member| member.0 == name) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            let text = map.next_value::<&RawValue>()?.get();
            let value = match members {
                Some(members) if text.starts_with('{') => {
                    Picker(members).deserialize(&mut serde_json::Deserializer::from_str(text))
                }
                Some(_) => continue,
                None if text.len() > MAX_MEMBER_BYTES => {
                    return Err(A::Error::custom(format!(
                        "its {name:?} has over {MAX_MEMBER_BYTES} bytes"
                    )));
                }
                None => serde_json::from_str(text),
            };
            picked.insert(name, value.map_err(A::Error::custom)?);
        }
        Ok(picked.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Member;

    #[test]
    fn bare_words_become_strings_and_strings_stay() {
        let text = r#"{"a": [NaN, -Infinity, Infinity, -1], "NaN \" é NaN\\": NaN}"#;
        let expected = json!({"a": ["NaN", "-Infinity", "Infinity", -1], "NaN \" é NaN\\": "NaN"});
        assert_eq!(super::parse(text).unwrap(), expected);
    }

    #[test]
    fn only_the_wanted_members_are_kept() {
        let text = r#"{"a": {"b": [NaN], "c": 2}, "c": 3, "d": null}"#;
        let members = &[Member("a", Some(&[Member("b", None)])), Member("d", Some(&[]))];
        assert_eq!(
            super::parse_members(text.into(), members).unwrap(),
            json!({"a": {"b": ["NaN"]}})
        );
    }
}
