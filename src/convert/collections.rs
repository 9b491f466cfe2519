//! Tuples, sequences, sets and maps as reply types.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, Hash};

use crate::FromReply;
use crate::error::{Error, Result};
use crate::resp::{Reader, ReplyKind, fill};

/// Reads an aggregate of scalars. RESP3 groups in pairs some replies that RESP2 sends flat, such as
/// members with their scores, so pairs are flattened.
#[inline]
pub(super) fn of_scalars<T: FromReply>(reply: &mut Reader<'_>) -> Result<Vec<T>> {
    let len = reply.array()?;
    if len == 0 || reply.peek()? != ReplyKind::Array || reply.clone().array()? != 2 {
        return fill(len, || reply.read());
    }
    let mut items = Vec::with_capacity(len * 2);
    for _ in 0..len {
        let (first, second) = reply.read()?;
        items.extend([first, second]);
    }
    Ok(items)
}

/// The layout of a map, a flat array of keys and values, or an array of pairs.
#[derive(Clone, Copy)]
pub(crate) struct Pairs {
    pub(crate) len: usize,
    wrapped: bool,
}

impl Pairs {
    /// Reads up to the first pair.
    pub(crate) fn start(reply: &mut Reader<'_>) -> Result<Self> {
        let mut inside = reply.clone();
        let len = inside.aggregate("a map")?;
        if len > 0 && inside.peek()? == ReplyKind::Array && reply.peek()? == ReplyKind::Array {
            *reply = inside;
            return Ok(Self { len, wrapped: true });
        }
        Ok(Self { len: reply.map()?, wrapped: false })
    }

    /// Reads up to the key of the next pair.
    #[inline]
    pub(crate) fn enter(self, reply: &mut Reader<'_>) -> Result<()> {
        if self.wrapped { exactly(reply, 2) } else { Ok(()) }
    }

    #[inline]
    fn next<K: FromReply, V: FromReply>(self, reply: &mut Reader<'_>) -> Result<(K, V)> {
        self.enter(reply)?;
        Ok((reply.read()?, reply.read()?))
    }

    /// Reads every pair into a map, whose `insert` gives back the value that it displaces.
    #[inline]
    fn insert_each<K: FromReply, V: FromReply>(
        self,
        reply: &mut Reader<'_>,
        mut insert: impl FnMut(K, V) -> Option<V>,
    ) -> Result<()> {
        for _ in 0..self.len {
            let (key, value) = self.next(reply)?;
            if insert(key, value).is_some() {
                return Err(Error::mismatch("a map", "a repeated key; ask for a Vec of pairs"));
            }
        }
        Ok(())
    }
}

/// Starts an aggregate that must hold `len` values.
pub(super) fn exactly(reply: &mut Reader<'_>, len: usize) -> Result<()> {
    let before = reply.clone();
    match reply.array() {
        Ok(found) if found == len => Ok(()),
        Ok(found) if before.peek()? != ReplyKind::Null => Err(wrong_length(len, found)),
        _ => Err(before.unexpected(&format!("an array of {len}"))),
    }
}

#[cold]
fn wrong_length(expected: usize, found: usize) -> Error {
    Error::mismatch(format_args!("{expected} elements"), found)
}

impl<A: FromReply, B: FromReply> FromReply for (A, B) {
    #[inline]
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        exactly(reply, 2)?;
        Ok((reply.read()?, reply.read()?))
    }

    #[inline]
    fn vec_from_reply(reply: &mut Reader<'_>) -> Result<Vec<Self>> {
        let pairs = Pairs::start(reply)?;
        fill(pairs.len, || pairs.next(reply))
    }
}

macro_rules! tuples {
    ($($len:literal: $($item:ident)+;)+) => {$(
        impl<$($item: FromReply),+> FromReply for ($($item,)+) {
            fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
                exactly(reply, $len)?;
                Ok(($(reply.read::<$item>()?,)+))
            }
        }
    )+};
}

tuples! {
    1: A;
    3: A B C;
    4: A B C D;
    5: A B C D E;
    6: A B C D E F;
    7: A B C D E F G;
    8: A B C D E F G H;
    9: A B C D E F G H I;
    10: A B C D E F G H I J;
    11: A B C D E F G H I J K;
    12: A B C D E F G H I J K L;
}

impl<T: FromReply, const N: usize> FromReply for [T; N] {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        T::vec_from_reply(reply)?.try_into().map_err(|all: Vec<T>| wrong_length(N, all.len()))
    }
}

impl<T: FromReply> FromReply for Vec<T> {
    #[inline]
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        T::vec_from_reply(reply)
    }
}

impl<T: FromReply> FromReply for VecDeque<T> {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        T::vec_from_reply(reply).map(Self::from)
    }
}

impl<T: FromReply> FromReply for Box<[T]> {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        T::vec_from_reply(reply).map(Self::from)
    }
}

impl<T: FromReply + Hash + Eq, S: BuildHasher + Default> FromReply for HashSet<T, S> {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        T::vec_from_reply(reply).map(Self::from_iter)
    }
}

impl<T: FromReply + Ord> FromReply for BTreeSet<T> {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        T::vec_from_reply(reply).map(Self::from_iter)
    }
}

impl<K: FromReply + Hash + Eq, V: FromReply, S: BuildHasher + Default> FromReply
    for HashMap<K, V, S>
{
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        let pairs = Pairs::start(reply)?;
        let mut map = Self::with_capacity_and_hasher(pairs.len, S::default());
        pairs.insert_each(reply, |key, value| map.insert(key, value)).map(|()| map)
    }
}

impl<K: FromReply + Ord, V: FromReply> FromReply for BTreeMap<K, V> {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        let mut map = Self::new();
        Pairs::start(reply)?.insert_each(reply, |key, value| map.insert(key, value)).map(|()| map)
    }
}
