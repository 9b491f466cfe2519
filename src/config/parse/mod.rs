//! Connection strings. Each form is taken apart into addresses and named options, and one table
//! gives the options their meaning.
//!
//! An error may name an option but never quotes a value: a stray separator can put part of a
//! password anywhere.

mod dotnet;
mod draft;
mod endpoint;
mod foreign;
mod options;
#[cfg(test)]
mod tests;
mod url;
mod value;

use std::str::FromStr;

pub(super) use self::draft::Draft;
use self::endpoint::Endpoint;
#[cfg(feature = "serde")]
pub(super) use self::{options::set, value::Dialect};
use super::Config;
use super::validate::invalid;
use crate::{Error, Result};

/// Room for the seeds of the largest cluster.
const LONGEST: usize = 64 << 10;

impl FromStr for Config {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut draft = Draft::new();
        read(&mut draft, text)?;
        draft.finish()
    }
}

/// Takes in a connection string of any form.
pub(super) fn read(draft: &mut Draft, text: &str) -> Result<()> {
    if text.len() > LONGEST {
        return Err(invalid("the connection string is longer than 64 KiB"));
    }
    let text = text.trim();
    // Some readers of .env files leave the quotes on.
    let unquote = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    let text = unquote('"').or_else(|| unquote('\'')).unwrap_or(text).trim();
    match url::split_scheme(text) {
        Some((scheme, rest)) => url::read(draft, scheme, rest),
        None if dotnet::recognises(text) => dotnet::read(draft, text),
        None => url::read(draft, "redis", text),
    }
}
