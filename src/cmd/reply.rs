//! Decoders and local reply frames that several commands share.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::resp::Reader;

pub(super) const ZERO: &str = ":0\r\n";
pub(super) const OK: &str = "+OK\r\n";
pub(super) const NIL: &str = "_\r\n";
pub(super) const EMPTY: &str = "*0\r\n";

/// Whether the reply is anything but nil.
pub(super) fn is_present(reply: &mut Reader<'_>) -> Result<bool> {
    Ok(reply.read::<Option<()>>()?.is_some())
}

pub(super) fn micros(reply: &mut Reader<'_>) -> Result<Duration> {
    reply.read().map(Duration::from_micros)
}

pub(super) fn millis(reply: &mut Reader<'_>) -> Result<Duration> {
    reply.read().map(Duration::from_millis)
}

pub(super) fn seconds(reply: &mut Reader<'_>) -> Result<Duration> {
    Duration::try_from_secs_f64(reply.read()?)
        .map_err(|_| Error::mismatch("a duration", "a number out of range"))
}

/// Milliseconds, where nil or a negative number stands for none.
pub(super) fn millis_if_any(reply: &mut Reader<'_>) -> Result<Option<Duration>> {
    let millis = reply.read::<Option<i64>>()?.and_then(|millis| millis.try_into().ok());
    Ok(millis.map(Duration::from_millis))
}

pub(super) fn since_epoch(time: Duration) -> Result<SystemTime> {
    let moment = SystemTime::UNIX_EPOCH.checked_add(time);
    moment.ok_or_else(|| Error::mismatch("a moment", "a number out of range"))
}

pub(super) fn unix_seconds(reply: &mut Reader<'_>) -> Result<SystemTime> {
    since_epoch(seconds(reply)?)
}

pub(super) fn unix_millis(reply: &mut Reader<'_>) -> Result<SystemTime> {
    since_epoch(millis(reply)?)
}

/// Text that is for people to read, so a stray byte need not fail the call.
pub(super) fn text(reply: &mut Reader<'_>) -> Result<String> {
    Ok(String::from_utf8_lossy(reply.bytes()?).into_owned())
}

/// Reads the first `wanted` values of an array, and passes over what newer servers add.
pub(super) fn row<'a, T>(
    reply: &mut Reader<'a>,
    wanted: usize,
    read: impl FnOnce(&mut Reader<'a>) -> Result<T>,
) -> Result<T> {
    let len = reply.array()?;
    if len < wanted {
        return Err(Error::mismatch(format_args!("{wanted} elements"), len));
    }
    let value = read(reply)?;
    (wanted..len).try_for_each(|_| reply.skip())?;
    Ok(value)
}

/// The value of a record's field. One that the server left out is read as nil.
pub(super) fn field<T>(
    found: Option<T>,
    name: &str,
    decode: fn(&mut Reader<'_>) -> Result<T>,
) -> Result<T> {
    let absent = || decode(&mut Reader::new(&Bytes::from_static(NIL.as_bytes())));
    found.map_or_else(absent, Ok).map_err(|_| Error::mismatch(format_args!("`{name}`"), "none"))
}

/// Declares structs that are read from maps. Entries that they do not name are passed over.
macro_rules! records {
    ($(
        $(#[$doc:meta])+
        struct $name:ident $(<$payload:ident>)? {$(
            $(#[$about:meta])+
            $field:ident: $type:ty = $key:literal $(=> $decode:expr)?,
        )+}
    )+) => {$(
        $(#[$doc])+
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $name $(<$payload>)? { $($(#[$about])+ pub $field: $type,)+ }

        impl $(<$payload: FromReply>)? FromReply for $name $(<$payload>)? {
            fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
                $(let mut $field = None;)+
                for _ in 0..reply.map()? {
                    match str::from_utf8(reply.bytes()?) {
                        $(Ok($key) => $field = Some(decoder!($($decode)?)(reply)?),)+
                        _ => reply.skip()?,
                    }
                }
                Ok(Self { $($field: field($field, $key, decoder!($($decode)?))?,)+ })
            }
        }
    )+};
}

/// Declares structs that are read from arrays, one field for each leading element.
macro_rules! rows {
    ($(
        $(#[$doc:meta])+
        struct $name:ident $(<$payload:ident>)? {$(
            $(#[$about:meta])+
            $field:ident: $type:ty $(=> $decode:expr)?,
        )+}
    )+) => {$(
        $(#[$doc])+
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $name $(<$payload>)? { $($(#[$about])+ pub $field: $type,)+ }

        impl $(<$payload: FromReply>)? FromReply for $name $(<$payload>)? {
            fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
                row(reply, [$(stringify!($field)),+].len(), |reply| {
                    Ok(Self { $($field: decoder!($($decode)?)(reply)?,)+ })
                })
            }
        }
    )+};
}

pub(super) use records;
pub(super) use rows;
