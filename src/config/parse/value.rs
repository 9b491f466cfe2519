//! The values that options take. A failure says what was expected, never what was found.

use std::str::FromStr;
use std::time::Duration;

/// The conventions that an option was written under.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    Url,
    /// A bare number is milliseconds, and TLS has a default port of its own.
    DotNet,
}

/// The error completes "option `x` ...".
pub(super) type Parsed<T> = Result<T, &'static str>;

#[derive(Clone, Copy)]
pub(super) struct OptionValue<'a> {
    pub(super) raw: &'a str,
    pub(super) dialect: Dialect,
}

impl OptionValue<'_> {
    pub(super) fn text(self) -> Parsed<String> {
        Some(self.raw.trim().to_owned()).filter(|text| !text.is_empty()).ok_or("needs a value")
    }

    pub(super) fn flag(self) -> Parsed<bool> {
        let yes = ["true", "1", "yes", "on"].map(|word| (word, true));
        let no = ["false", "0", "no", "off"].map(|word| (word, false));
        self.one_of(&[yes, no].concat(), "takes true or false")
    }

    pub(super) fn number<T: FromStr>(self) -> Parsed<T> {
        self.raw.trim().parse().map_err(|_| "takes a whole number, 0 or more")
    }

    pub(super) fn size(self) -> Parsed<usize> {
        let size = parse_size::parse_size(self.raw.trim()).ok();
        size.and_then(|size| size.try_into().ok()).ok_or("takes a size such as 65536 or 32MiB")
    }

    /// A bare number is seconds to some clients and milliseconds to others, so a URL needs a unit.
    pub(super) fn duration(self) -> Parsed<Duration> {
        self.duration_in((self.dialect == Dialect::DotNet).then_some("ms"))
    }

    pub(super) fn duration_in(self, unit: Option<&str>) -> Parsed<Duration> {
        let mut text = self.raw.trim().to_ascii_lowercase();
        text.extend(unit.filter(|_| text.ends_with(|last: char| last.is_ascii_digit())));
        humantime::parse_duration(&text)
            .map_err(|_| "takes a time with a unit, such as 300ms or 5s")
    }

    pub(super) fn one_of<T: Copy>(self, words: &[(&str, T)], expected: &'static str) -> Parsed<T> {
        let found = words.iter().find(|(word, _)| same_word(word, self.raw));
        found.map(|(_, meaning)| *meaning).ok_or(expected)
    }
}

/// Whether two words differ only in letter case and separators.
pub(super) fn same_word(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

pub(super) fn letters(word: &str) -> impl Iterator<Item = char> {
    word.trim().chars().filter(|c| !matches!(c, '_' | '-' | ' ')).map(|c| c.to_ascii_lowercase())
}
