//! Numbers, booleans and strings as reply types.
//!
//! Each is read from the value's text, whichever wire type carried it. That is what makes RESP2,
//! which sends most numbers as strings, agree with RESP3.

use std::num::FpCategory;
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;

use super::collections;
use crate::FromReply;
use crate::error::{Error, Result};
use crate::resp::{Reader, ReplyKind};

macro_rules! scalars {
    ($($($type:ty),+ => |$reply:ident, $name:pat_param| $read:expr;)+) => {$($(
        impl FromReply for $type {
            #[inline]
            fn from_reply($reply: &mut Reader<'_>) -> Result<Self> {
                let $name = stringify!($type);
                $read
            }

            #[inline]
            fn vec_from_reply(reply: &mut Reader<'_>) -> Result<Vec<Self>> {
                collections::of_scalars(reply)
            }
        }
    )+)+};
}

scalars! {
    i8, i16, i32, i64, i128, isize, u16, u32, u64, u128, usize => |reply, name| integer(reply, name);
    f32, f64 => |reply, name| float(reply, name, Self::classify);
    bool => |reply, name| boolean(reply, name);
    char => |reply, name| parsed(reply, name, from_text);
    String, Box<str>, Arc<str> => |reply, name| utf8(reply, name).map(Self::from);
    Bytes => |reply, name| reply.scalar(name).map(|text| reply.keep(text));
}

impl FromReply for u8 {
    #[inline]
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        integer(reply, "u8")
    }

    #[inline]
    fn vec_from_reply(reply: &mut Reader<'_>) -> Result<Vec<Self>> {
        match reply.peek()? {
            ReplyKind::Array => collections::of_scalars(reply),
            _ => reply.scalar("Vec<u8>").map(<[u8]>::to_vec),
        }
    }
}

/// Reads a scalar and converts its text.
#[inline(always)]
fn parsed<T>(
    reply: &mut Reader<'_>,
    name: &str,
    parse: impl FnOnce(&[u8]) -> Option<T>,
) -> Result<T> {
    let before = reply.clone();
    parse(reply.scalar(name)?).ok_or_else(|| unfit(&before, name))
}

#[cold]
fn unfit(reply: &Reader<'_>, name: &str) -> Error {
    match reply.peek() {
        Ok(kind) => Error::mismatch(name, format_args!("{kind} that {name} cannot represent")),
        Err(error) => error,
    }
}

#[inline]
fn from_text<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

#[inline(always)]
fn utf8<'a>(reply: &mut Reader<'a>, name: &str) -> Result<&'a str> {
    str::from_utf8(reply.scalar(name)?)
        .map_err(|_| Error::mismatch(name, "a string that is not UTF-8; ask for Bytes or Vec<u8>"))
}

#[inline]
fn integer<T: FromStr + TryFrom<usize>>(reply: &mut Reader<'_>, name: &str) -> Result<T> {
    let before = reply.clone();
    match reply.natural() {
        Some(value) => T::try_from(value).map_err(|_| unfit(&before, name)),
        None => parsed(reply, name, from_text),
    }
}

#[inline]
fn float<T: FromStr + Into<f64> + Copy>(
    reply: &mut Reader<'_>,
    name: &str,
    classify: fn(T) -> FpCategory,
) -> Result<T> {
    let is_integer = reply.peek()? == ReplyKind::Int;
    parsed(reply, name, |text| {
        let value = from_text::<T>(text)?;
        let mut mantissa = text.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
        // Parsing turns a number that is out of range into infinity or zero without a word.
        let faithful = match classify(value) {
            FpCategory::Infinite | FpCategory::Zero => !mantissa.any(|b| matches!(b, b'1'..=b'9')),
            _ if is_integer => from_text(text) == Some(value.into() as i128),
            _ => true,
        };
        faithful.then_some(value)
    })
}

#[inline]
fn boolean(reply: &mut Reader<'_>, name: &str) -> Result<bool> {
    let before = reply.clone();
    match reply.natural() {
        Some(value @ 0..=1) => Ok(value == 1),
        Some(_) => Err(unfit(&before, name)),
        None if reply.ok() => Ok(true),
        None => parsed(reply, name, |text| match text {
            b"1" | b"OK" => Some(true),
            b"0" => Some(false),
            _ if text.eq_ignore_ascii_case(b"true") => Some(true),
            _ => text.eq_ignore_ascii_case(b"false").then_some(false),
        }),
    }
}
