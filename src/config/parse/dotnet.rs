//! The .NET forms: `a:1,b:2,password=…,ssl=true` and `a:1,password=…|b:2,password=…`.
//! Neither has escapes. A bare `host:port` is the shortest case of the first.

use super::draft::Draft;
use super::options::set;
use super::value::Dialect;
use super::{Endpoint, options};
use crate::Result;
use crate::config::validate::invalid;

/// False for a URL that lacks only its scheme, such as `:password@host/1?timeout=1s`.
pub(super) fn recognises(text: &str) -> bool {
    let Some((before, _)) = text.split_once('=') else {
        return text.starts_with(['/', '!']) || !text.contains(['@', '/', '?']);
    };
    let name = before.rsplit(',').next().unwrap_or(before);
    !before.contains('@') && !name.contains([':', '?', '/']) || options::is_known(name)
}

pub(super) fn read(draft: &mut Draft, text: &str) -> Result<()> {
    draft.dialect = Dialect::DotNet;
    let mut after_secret = false;
    for item in groups(text).flat_map(|group| group.split(',')) {
        match item.trim().split_once('=') {
            Some((name, value)) => {
                set(draft, name, value.trim(), Dialect::DotNet)?;
                after_secret = options::is_secret(name);
            }
            None if item.trim().is_empty() => {}
            // Otherwise the rest of a password would go to the DNS server.
            None if after_secret && !has_port(item) => {
                return Err(invalid(
                    "what follows the password is neither `option=value` nor `host:port`; \
                     this form cannot hold a password with a comma, so use a URL or \
                     `Config::password`",
                ));
            }
            None => draft.seeds.extend(Endpoint::parse_list(item)?),
        }
    }
    Ok(())
}

/// Splits at each `|` that ends an address or precedes a `host:port`. Any other is part of a value.
fn groups(text: &str) -> impl Iterator<Item = &str> {
    let mut pieces = text.split('|').peekable();
    let mut start = 0;
    std::iter::from_fn(move || {
        let first = pieces.next()?;
        let in_value = first.rsplit(',').next().is_some_and(|item| item.contains('='));
        let continues = |next: &&str| in_value && !next.split(',').next().is_some_and(has_port);
        let mut end = start + first.len();
        while let Some(piece) = pieces.next_if(continues) {
            end += 1 + piece.len();
        }
        Some(&text[std::mem::replace(&mut start, end + 1)..end])
    })
}

fn has_port(item: &str) -> bool {
    matches!(Endpoint::parse(item), Ok(Endpoint::Whole(address)) if address.port().is_some())
}
