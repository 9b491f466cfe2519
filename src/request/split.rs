//! Fits a command's keys to a cluster's slots: one slot, several parts, or an error.

use foldhash::{HashMap, HashMapExt};

use crate::command::Request;
use crate::{Error, ErrorKind, Result, slot};

/// The share of a command that concerns one slot.
pub(crate) struct Part {
    pub(crate) slot: u16,
    pub(crate) request: Request,
}

/// The slot that all `keys` are in, or `None` without keys.
#[inline(always)]
pub(crate) fn common_slot<'k>(mut keys: impl Iterator<Item = &'k [u8]>) -> Result<Option<u16>> {
    let Some(first) = keys.next().map(slot::of) else { return Ok(None) };
    if keys.all(|key| slot::of(key) == first) {
        return Ok(Some(first));
    }
    Err(cross_slot())
}

pub(crate) fn cross_slot() -> Error {
    Error::new(
        ErrorKind::CrossSlot,
        "the keys are in different cluster slots and must be in one; give them the same hash tag, \
         as in {user:1}:name and {user:1}:email, since only the part in braces is hashed",
    )
}

/// Deals out each key, with the `step - 1` arguments after it, to the part for its slot. Also
/// returns the part that each key went to. `None` if the arguments do not come in such groups.
pub(crate) fn split(request: &Request, step: usize) -> Option<(Vec<Part>, Vec<usize>)> {
    let groups = request.keys.len();
    if request.args.len() != 1 + groups * step {
        return None;
    }
    let most = groups.min(slot::COUNT.into());
    let mut parts: Vec<Part> = Vec::with_capacity(most);
    let mut part_of_slot = HashMap::with_capacity(most);
    let mut part_of_key = Vec::with_capacity(groups);
    let mut args = request.args.refs().skip(1);
    let blank = request.name_only();
    while let Some(key) = args.next() {
        let slot = slot::of(request.args.get(key));
        let index = *part_of_slot.entry(slot).or_insert_with(|| {
            parts.push(Part { slot, request: blank.clone() });
            parts.len() - 1
        });
        let part = &mut parts[index].request;
        part.keys.push(part.args.push_from(&request.args, key));
        for value in args.by_ref().take(step - 1) {
            part.args.push_from(&request.args, value);
        }
        part_of_key.push(index);
    }
    Some((parts, part_of_key))
}
