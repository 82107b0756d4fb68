//! Readies PTX for compression.
//!
//! Unrolled code repeats but for its register numbers and offsets, which hide the repeats from a compressor. So the text is
//! split into its skeleton, in which a mark stands for each number, and the numbers. Each is written as its difference from
//! the one in the same place of the last line with the same skeleton. Any text comes back as it was.

use rustc_hash::FxHashMap;

/// Neither occurs in UTF-8.
const NUMBER: u8 = 0xff;
const END_OF_SKELETON: u8 = 0xfe;
const MOST_DIGITS: usize = 9;

/// The numbers that each skeleton of a line had last.
#[derive(Default)]
struct History<'a>(FxHashMap<&'a [u8], Vec<u32>>);

impl<'a> History<'a> {
    fn of(&mut self, line: &'a [u8]) -> &mut [u32] {
        self.0.entry(line).or_insert_with(|| line.iter().filter(|&&byte| byte == NUMBER).map(|_| 0).collect())
    }
}

fn lines(skeleton: &[u8]) -> impl Iterator<Item = &[u8]> {
    skeleton.split_inclusive(|&byte| byte == b'\n')
}

pub(super) fn encode(text: &str) -> Vec<u8> {
    let (mut skeleton, mut numbers) = (Vec::with_capacity(text.len()), Vec::new());
    for run in text.as_bytes().chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit()) {
        if matches!(run, [b'0'] | [b'1'..=b'9', ..]) && run.len() <= MOST_DIGITS {
            skeleton.push(NUMBER);
            numbers.push(run.iter().fold(0, |number, digit| 10 * number + u32::from(digit - b'0')));
        } else {
            skeleton.extend_from_slice(run);
        }
    }
    let (mut history, mut numbers, mut differences) = (History::default(), numbers.into_iter(), vec![END_OF_SKELETON]);
    for line in lines(&skeleton) {
        for (last, number) in history.of(line).iter_mut().zip(&mut numbers) {
            write_difference(&mut differences, number.wrapping_sub(std::mem::replace(last, number)) as i32);
        }
    }
    skeleton.extend(differences);
    skeleton
}

/// `None` if `encode` cannot have given these bytes.
pub(super) fn decode(bytes: &[u8]) -> Option<String> {
    let (skeleton, differences) = bytes.split_at(bytes.iter().position(|&byte| byte == END_OF_SKELETON)?);
    let (mut history, mut differences, mut text) = (History::default(), differences[1..].iter().copied(), Vec::new());
    for line in lines(skeleton) {
        let mut pieces = line.split(|&byte| byte == NUMBER);
        text.extend_from_slice(pieces.next()?);
        for (last, piece) in history.of(line).iter_mut().zip(pieces) {
            *last = last.wrapping_add_signed(read_difference(&mut differences)?);
            write_decimal(&mut text, *last);
            text.extend_from_slice(piece);
        }
    }
    String::from_utf8(text).ok()
}

fn write_decimal(text: &mut Vec<u8>, number: u32) {
    if number >= 10 {
        write_decimal(text, number / 10);
    }
    text.push(b'0' + (number % 10) as u8);
}

/// With the sign lowest, and then seven bits to a byte, whose high bit says that more follow.
fn write_difference(bytes: &mut Vec<u8>, difference: i32) {
    let mut rest = (difference << 1 ^ difference >> 31) as u32;
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
}

fn read_difference(bytes: &mut impl Iterator<Item = u8>) -> Option<i32> {
    let mut bits = 0;
    for (shift, byte) in (0..u32::BITS).step_by(7).zip(bytes) {
        bits |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((bits >> 1) as i32 ^ -((bits & 1) as i32));
        }
    }
    None
}
