//! Rust values as the field and value pairs of a hash or a stream entry.

use std::fmt;

use super::arg::{ToArg, push_arg};
use crate::error::Result;
use crate::resp::Args;

/// A source of fields and their values, for commands such as HSET, MSET and XADD.
///
/// Any collection or iterator of pairs is one: `[("a", 1)]`, `&vec_of_pairs`, `&map`. With the
/// `serde` feature, so is a struct wrapped in `Fields`.
///
/// `Source` is inferred, and only sets `Fields` apart. Leave it out in an impl of your own.
///
/// ```
/// use keyway::{FieldWriter, Result, ToFields};
///
/// struct User { name: String, age: u8 }
///
/// impl ToFields for &User {
///     fn write_fields(self, out: &mut FieldWriter<'_>) -> Result<()> {
///         out.field("name", &self.name)?;
///         out.field("age", self.age)
///     }
/// }
/// ```
pub trait ToFields<Source = ()> {
    /// Hands each pair to `out`. An error fails the command before anything is sent.
    fn write_fields(self, out: &mut FieldWriter<'_>) -> Result<()>;
}

/// A source of fields for a hash: any [`ToFields`] value, or `Fields` around a type that can be
/// read back, which means that it implements `DeserializeOwned` too.
///
/// `Source` is inferred. A function that passes its argument on needs it as a type parameter:
///
/// ```
/// use keyway::{Client, Result, ToHash};
///
/// async fn save<S>(redis: &Client, id: u64, user: impl ToHash<S>) -> Result<()> {
///     redis.hreplace(format!("user:{id}"), user).await
/// }
/// ```
#[diagnostic::on_unimplemented(
    note = "a hash takes pairs, or `Fields` around a type that implements both `Serialize` and \
            `DeserializeOwned`; for a type that borrows or is only written, use \
            `Fields(..).unchecked()`"
)]
pub trait ToHash<Source = ()> {
    /// Hands each pair to `out`. An error fails the command before anything is sent.
    fn write_hash(self, out: &mut FieldWriter<'_>) -> Result<()>;
}

impl<F: ToFields> ToHash for F {
    fn write_hash(self, out: &mut FieldWriter<'_>) -> Result<()> {
        self.write_fields(out)
    }
}

/// What a command does about a struct's field that is `None`.
#[derive(Clone, Copy)]
pub(crate) enum OnNone {
    /// It writes a whole record, in which a missing field reads back as `None`.
    Omit,
    /// It writes over what is there, so a missing field would keep its old value.
    Refuse,
}

/// Takes the pairs that a [`ToFields`] value stands for.
pub struct FieldWriter<'a> {
    args: &'a mut Args,
    /// The position of the first pair in `args`.
    start: usize,
    #[cfg_attr(not(feature = "serde"), expect(dead_code, reason = "only serde yields a `None`"))]
    on_none: OnNone,
    /// The first failure, kept so that ignoring it cannot send half a pair.
    state: Result<()>,
}

impl FieldWriter<'_> {
    /// Adds one pair. It fails if either half cannot be encoded.
    #[inline]
    pub fn field(&mut self, name: impl ToArg, value: impl ToArg) -> Result<()> {
        if self.state.is_ok() {
            self.state =
                push_arg(self.args, &name).and_then(|_| push_arg(self.args, &value)).map(drop);
        }
        self.state.clone()
    }
}

#[cfg(feature = "serde")]
impl FieldWriter<'_> {
    /// Adds a pair, or deals with a field whose value is `None`.
    pub(super) fn optional(&mut self, name: impl ToArg, value: Option<impl ToArg>) -> Result<()> {
        match (value, self.on_none) {
            (Some(value), _) => self.field(name, value),
            (None, OnNone::Omit) => Ok(()),
            (None, OnNone::Refuse) => Err(crate::Error::new(
                crate::ErrorKind::Conversion,
                "a field is `None`, and its old value would stay: save a whole hash with \
                 `hreplace`, or leave the field as it is with serde's `skip_serializing_if`",
            )),
        }
    }

    /// The pairs so far, as a server would send them back.
    pub(super) fn as_reply(&self) -> bytes::Bytes {
        use bytes::Buf;

        let mut reply = crate::resp::Output::default();
        reply.push(&Args::of(self.args.iter().skip(self.start)));
        reply.copy_to_bytes(reply.remaining())
    }
}

impl fmt::Debug for FieldWriter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FieldWriter").finish_non_exhaustive()
    }
}

/// Appends to `args` the pairs that `write` gives, and counts them.
pub(crate) fn push_fields(
    args: &mut Args,
    on_none: OnNone,
    write: impl FnOnce(&mut FieldWriter<'_>) -> Result<()>,
) -> Result<usize> {
    let mut out = FieldWriter { start: args.len(), args, on_none, state: Ok(()) };
    write(&mut out)?;
    out.state.map(|()| (out.args.len() - out.start) / 2)
}

impl<I: IntoIterator<Item: Pair>> ToFields for I {
    fn write_fields(self, out: &mut FieldWriter<'_>) -> Result<()> {
        self.into_iter().try_for_each(|pair| pair.write_pair(out))
    }
}

/// A field and its value, owned or borrowed.
pub trait Pair {
    fn write_pair(&self, out: &mut FieldWriter<'_>) -> Result<()>;
}

impl<K: ToArg, V: ToArg> Pair for (K, V) {
    fn write_pair(&self, out: &mut FieldWriter<'_>) -> Result<()> {
        out.field(&self.0, &self.1)
    }
}

impl<P: Pair> Pair for &P {
    fn write_pair(&self, out: &mut FieldWriter<'_>) -> Result<()> {
        P::write_pair(self, out)
    }
}
