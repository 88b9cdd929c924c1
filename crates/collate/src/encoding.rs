//! Splits text into characters.

/// A number for a character. Neighbouring characters of a script have neighbouring codes.
pub(crate) type Code = usize;

/// All rarer characters share the last code.
pub(crate) const CODES: usize = 0x2_0000;

/// An encoding in which every byte below 128 is an ASCII character, as in all of a server's.
#[derive(Clone)]
pub enum Encoding {
    Utf8,
    /// The length of a character, by its first byte less 128.
    Other(Box<[u8; 128]>),
}

impl Encoding {
    /// Takes the first character off `text`, which is not empty.
    #[inline(always)]
    pub(crate) fn take<'a>(&self, text: &mut &'a [u8]) -> (Code, &'a [u8]) {
        let first = text[0];
        let length = match self {
            _ if first < 128 => 1,
            Self::Utf8 => first.leading_ones() as usize,
            Self::Other(lengths) => lengths[usize::from(first - 128)].into(),
        };
        let Some(bytes) = text.split_off(..length.clamp(1, 4)) else {
            return (CODES - 1, std::mem::take(text));
        };
        let code = match (self, bytes) {
            (_, &[only]) => only.into(),
            (Self::Utf8, _) => {
                let lead = usize::from(first & 0x7F >> bytes.len());
                bytes[1..].iter().fold(lead, |code, &byte| code << 6 | usize::from(byte & 0x3F))
            }
            (_, [earlier @ .., high, low]) => {
                usize::from(!earlier.is_empty()) << 16 | usize::from(*high) << 8 | usize::from(*low)
            }
            (_, []) => unreachable!("a character has a byte"),
        };
        (code.min(CODES - 1), bytes)
    }
}
