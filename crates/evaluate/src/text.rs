//! Tests of text that need only its bytes.

use brisk_columns::numeric::payload;
use memchr::memmem::Finder;

use crate::kernels::mask_of;
use crate::{Doubt, Lane, Truth};

/// Which bytes of an image decide whether it equals another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bytes {
    All,
    /// A varlena's payload.
    Text,
    /// That without the spaces at its end, as for `char(n)`.
    Unpadded,
}

impl Bytes {
    /// `None` if the image is toasted.
    #[inline]
    pub fn of(self, image: &[u8]) -> Option<&[u8]> {
        let end =
            |text: &[u8]| text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
        match self {
            Self::All => Some(image),
            Self::Text => payload(image),
            Self::Unpadded => payload(image).map(|text| &text[..end(text)]),
        }
    }
}

/// A pattern of LIKE whose only wildcard is `%`. In its encoding, no character's bytes occur within others.
pub struct Pattern {
    start: Vec<u8>,
    middle: Vec<Finder<'static>>,
    /// `None` if there is no wildcard.
    end: Option<Vec<u8>>,
}

impl Pattern {
    pub fn new(pattern: &[u8]) -> Option<Self> {
        const LONGEST: usize = 256;
        (pattern.len() <= LONGEST && !pattern.iter().any(|it| b"_\\".contains(it))).then_some(())?;
        let mut parts = pattern.split(|&byte| byte == b'%');
        let (start, end) = (parts.next()?.into(), parts.next_back().map(Vec::from));
        Some(Self { start, middle: parts.map(|it| Finder::new(it).into_owned()).collect(), end })
    }

    #[inline]
    pub fn matches(&self, text: &[u8]) -> bool {
        let Some(end) = &self.end else { return text == self.start };
        let rest = text.strip_prefix(&self.start[..]).and_then(|it| it.strip_suffix(&end[..]));
        rest.and_then(|rest| {
            (self.middle.iter())
                .try_fold(rest, |rest, part| Some(&rest[part.find(rest)? + part.needle().len()..]))
        })
        .is_some()
    }
}

impl Lane<'_> {
    #[inline]
    pub(crate) fn test_bytes(
        &self,
        bytes: Bytes,
        passes: impl Fn(&[u8]) -> bool,
    ) -> Result<Truth, Doubt> {
        const TOASTED: u8 = 1;
        let verdicts =
            self.map_images(|image| bytes.of(image).map_or(TOASTED, |text| mask_of(passes(text))));
        (!verdicts.contains(&TOASTED)).then(|| Truth::new(verdicts, self.presence())).ok_or(Doubt)
    }
}
