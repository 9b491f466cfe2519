//! What COMMAND INFO says of a command that the table lacks: where its keys are, and whether it
//! blocks. Its `readonly` flag is not trusted.

use std::time::Duration;

use bytes::Bytes;

use super::Request;
use super::layout::Keys;
use crate::error::Result;
use crate::resp::Reader;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Learned {
    keys: Keys,
    blocks: bool,
    subcommands: Vec<(String, Learned)>,
}

impl Learned {
    /// Reads the reply to COMMAND INFO for one name; `None` if the server does not know it.
    pub(crate) fn parse(reply: &Bytes) -> Option<Self> {
        let mut reply = Reader::new(reply);
        reply.array().ok().filter(|entries| *entries > 0)?;
        Some(entry(&mut reply, true).ok()??.1)
    }

    /// Gives `request` its keys, unless the caller marked some, and a connection to block on.
    pub(crate) fn apply(&self, request: &mut Request) {
        let second = request.args.iter().nth(1).unwrap_or_default();
        let mut subcommands = self.subcommands.iter();
        let learned = subcommands
            .find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(second))
            .map_or(self, |(_, learned)| learned);
        if request.keys.is_empty() {
            let keys = learned.keys.positions(&request.words());
            request.mark_keys(keys);
        }
        // Nothing says which argument is the block time, so the call's own deadline bounds it.
        if learned.blocks {
            request.extras().block = Some(Duration::ZERO);
        }
    }
}

/// One command's entry, with the last word of its name.
fn entry(reply: &mut Reader<'_>, outermost: bool) -> Result<Option<(String, Learned)>> {
    let fields = reply.array()?;
    if fields < 6 {
        return Ok(None);
    }
    let name = reply.read::<String>()?.rsplit('|').next().unwrap_or_default().to_owned();
    reply.skip()?;
    let flags: Vec<String> = reply.read()?;
    let has = |flag: &str| flags.iter().any(|held| held.eq_ignore_ascii_case(flag));
    let (first, last, step) = (reply.read::<i64>()?, reply.read::<i64>()?, reply.read::<i64>()?);
    // The range of a command with movable keys is only part of them, and a write that is taken to
    // touch too few keys would let a stale read through.
    let keys = match (first.try_into(), last.try_into(), step.try_into()) {
        (Ok(first @ 1..), Ok(last), Ok(step @ 1..)) if !has("movablekeys") => {
            Keys::Range { first, last, step }
        }
        _ => Keys::None,
    };
    let mut subcommands = Vec::new();
    for field in 6..fields {
        if field == 9 && outermost {
            for _ in 0..reply.array()? {
                let Some(subcommand) = entry(reply, false)? else { return Ok(None) };
                subcommands.push(subcommand);
            }
        } else {
            reply.skip()?;
        }
    }
    Ok(Some((name, Learned { keys, blocks: has("blocking"), subcommands })))
}
