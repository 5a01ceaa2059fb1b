//! Voxels that are written as text.

use std::io::BufRead;

use super::header::BYTE_ORDER_MARK;
use crate::Dtype;
use crate::dtype::with_sample;
use crate::format::Problem;
use crate::format::handle::{Append, BUFFER_BYTES};

/// C prints the greatest float64 with 309 digits before the point.
const MAX_WORD_BYTES: usize = 512;

/// Passes the `count` numbers of `text` to `append`, as voxels in this machine's byte order.
pub(super) fn translate(
    text: &mut dyn BufRead,
    dtype: Dtype,
    count: u64,
    append: &mut Append<'_>,
) -> Result<(), Problem> {
    if text.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        text.consume(BYTE_ORDER_MARK.len());
    }
    let (mut word, mut voxels) = (Vec::new(), Vec::new());
    let mut found_count = 0;
    while next_word(text, &mut word)? {
        found_count += 1;
        let number = String::from_utf8_lossy(&word);
        if !encode(&number, dtype, &mut voxels) {
            return Err(format!("its value {found_count}, {number:?}, is no {dtype}").into());
        }
        if voxels.len() >= BUFFER_BYTES {
            append(&voxels)?;
            voxels.clear();
        }
    }
    if found_count != count {
        return Err(format!("its sizes call for {count} values, but it has {found_count}").into());
    }
    Ok(append(&voxels)?)
}

/// Replaces `word` by the next one of `text`, and says whether there was one.
fn next_word(text: &mut dyn BufRead, word: &mut Vec<u8>) -> Result<bool, Problem> {
    word.clear();
    while let Some(&byte) = text.fill_buf()?.first() {
        text.consume(1);
        if !byte.is_ascii_whitespace() && byte != b',' {
            word.push(byte);
        } else if !word.is_empty() {
            break;
        }
        if word.len() > MAX_WORD_BYTES {
            return Err(format!("it has a value of over {MAX_WORD_BYTES} characters").into());
        }
    }
    Ok(!word.is_empty())
}

/// Adds `number` to `voxels`, and says whether it is a value of `dtype`.
fn encode(number: &str, dtype: Dtype, voxels: &mut Vec<u8>) -> bool {
    // An integer may be written with a point, as `7.0`.
    let number = match number.split_once('.') {
        Some((whole, zeros)) if !dtype.is_float() && zeros.bytes().all(|byte| byte == b'0') => {
            whole
        }
        _ => number,
    };
    with_sample!(dtype, T => {
        let Ok(value) = number.parse::<T>() else { return false };
        voxels.extend(value.to_ne_bytes());
    });
    true
}
