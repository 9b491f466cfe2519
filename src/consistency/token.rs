//! A place in a primary's stream of changes, and the token that carries such places elsewhere.

use std::fmt;
use std::str::FromStr;

use smallvec::SmallVec;

use crate::topology::Id;
use crate::{Error, ErrorKind, slot};

/// How far a server has come in one history. Redis has one offset, and Dragonfly one a thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) history: Id,
    pub(crate) offsets: SmallVec<[u64; 2]>,
}

impl Position {
    /// Whether a server at this position holds every change up to `other`.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.history == other.history
            && self.offsets.len() == other.offsets.len()
            && self.offsets.iter().zip(&other.offsets).all(|(own, other)| own >= other)
    }
}

/// Carries read-your-writes to another client or process.
///
/// It stands for every write that had returned when it was taken. Print it, pass the text along in
/// a cookie or a message, and parse it on the other side. The text is safe in URLs and holds no
/// keys, values or addresses.
///
/// ```
/// use keyway::WriteToken;
///
/// let token: WriteToken = "kw1.5f3a9c-1b4".parse()?;
/// assert_eq!(token.to_string(), "kw1.5f3a9c-1b4");
/// assert!("42".parse::<WriteToken>().is_err());
/// # Ok::<(), keyway::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct WriteToken {
    /// A shard that is missing here is covered only by a fence that starts after the token arrives.
    pub(crate) positions: Vec<Position>,
}

const PREFIX: &str = "kw1";

/// Room for a cluster with a shard for every slot.
const MAX_TEXT: usize = 64 * slot::COUNT as usize;

impl fmt::Display for WriteToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(PREFIX)?;
        self.positions.iter().try_for_each(|position| {
            write!(f, ".{:x}", position.history.0)?;
            position.offsets.iter().try_for_each(|offset| write!(f, "-{offset:x}"))
        })
    }
}

impl fmt::Debug for WriteToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WriteToken({self})")
    }
}

impl FromStr for WriteToken {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = |why| Error::new(ErrorKind::Usage, format!("not a write token: {why}"));
        if text.len() > MAX_TEXT {
            return Err(refuse("it is longer than 1 MiB"));
        }
        let mut parts = text.trim().split('.');
        if !parts.next().is_some_and(|prefix| prefix.eq_ignore_ascii_case(PREFIX)) {
            return Err(refuse("it does not start with kw1"));
        }
        let position = |part: &str| {
            let mut numbers = part.split('-').map(|digits| u64::from_str_radix(digits, 16).ok());
            let history = Id(numbers.next()??);
            let offsets: SmallVec<_> = numbers.collect::<Option<_>>()?;
            (!offsets.is_empty()).then_some(Position { history, offsets })
        };
        let positions = parts.map(position).collect::<Option<_>>();
        Ok(Self { positions: positions.ok_or_else(|| refuse("it is cut short or altered"))? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(history: u64, offsets: &[u64]) -> Position {
        Position { history: Id(history), offsets: offsets.into() }
    }

    #[test]
    fn a_position_covers_another_only_in_every_stream_of_the_same_history() {
        assert!(at(1, &[5, 7]).covers(&at(1, &[5, 6])));
        assert!(!at(1, &[50, 5]).covers(&at(1, &[5, 6])));
        assert!(!at(2, &[5, 7]).covers(&at(1, &[5, 6])));
        assert!(!at(1, &[9]).covers(&at(1, &[5, 6])));
    }

    #[test]
    fn a_token_survives_printing_whatever_the_case_and_spacing() {
        for positions in [vec![], vec![at(u64::MAX, &[0]), at(7, &[255, u64::MAX])]] {
            let token = WriteToken { positions };
            assert_eq!(token.to_string().parse::<WriteToken>().unwrap(), token);
            assert_eq!(format!(" {token}\n").to_uppercase().parse::<WriteToken>().unwrap(), token);
        }
    }

    #[test]
    fn other_text_is_refused() {
        let long = format!("kw1{}", ".1-1".repeat(MAX_TEXT));
        for text in ["", "kw2.1-1", "kw1.", "kw1.1", "kw1.1-", "kw1.x-1", &long] {
            assert_eq!(text.parse::<WriteToken>().unwrap_err().kind(), ErrorKind::Usage);
        }
    }
}
