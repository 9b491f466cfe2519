//! Rust values as command arguments. One value is always exactly one argument, so no value can
//! shift the ones after it.

use std::borrow::Cow;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use crate::error::{Error, ErrorKind, Result};
use crate::resp::{ArgRef, Args};

/// A value that can be sent as one argument of a command: a key, a field, a member or a value.
///
/// Strings and bytes go as they are, numbers as their digits, and `bool` as `1` or `0`. NaN is
/// refused. A large [`Bytes`] reaches the socket without being copied.
///
/// ```
/// use keyway::{ArgWriter, ToArg};
///
/// struct UserKey(u64);
///
/// impl ToArg for UserKey {
///     fn write_arg(&self, out: ArgWriter<'_>) {
///         out.display(format_args!("user:{}", self.0));
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    note = "an argument is one string, byte string or number; wrap other data in `Json`"
)]
pub trait ToArg {
    /// Hands the argument to `out`, by calling one of its methods.
    fn write_arg(&self, out: ArgWriter<'_>);
}

/// Takes the one argument that a [`ToArg`] value stands for.
///
/// ```
/// struct Digest([u8; 20]);
///
/// impl keyway::ToArg for Digest {
///     fn write_arg(&self, out: keyway::ArgWriter<'_>) {
///         out.bytes(&self.0);
///     }
/// }
/// ```
#[must_use = "call one method, or the command fails"]
pub struct ArgWriter<'a> {
    args: &'a mut Args,
    written: &'a mut Option<Result<ArgRef>>,
}

impl ArgWriter<'_> {
    /// Sends a copy of `bytes`.
    #[inline]
    pub fn bytes(self, bytes: &[u8]) {
        *self.written = Some(Ok(self.args.push(bytes)));
    }

    /// Sends `bytes`, without a copy if it is large.
    #[inline]
    pub fn shared(self, bytes: &Bytes) {
        *self.written = Some(Ok(self.args.push_shared(bytes)));
    }

    /// Sends the text of `value`.
    pub fn display(self, value: impl fmt::Display) {
        self.shared(&value.to_string().into());
    }

    /// Fails the command with `error` before anything is sent.
    pub fn fail(self, error: Error) {
        *self.written = Some(Err(error));
    }
}

impl fmt::Debug for ArgWriter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArgWriter").finish_non_exhaustive()
    }
}

/// Appends `arg` to `args`.
#[inline]
pub(crate) fn push_arg(args: &mut Args, arg: &(impl ToArg + ?Sized)) -> Result<ArgRef> {
    let mut written = None;
    arg.write_arg(ArgWriter { args, written: &mut written });
    written
        .unwrap_or_else(|| Err(Error::new(ErrorKind::Usage, "a `ToArg` value wrote no argument")))
}

macro_rules! args {
    ($($($type:ty),+ => |$value:ident, $out:ident| $write:expr;)+) => {$($(
        impl ToArg for $type {
            #[inline]
            fn write_arg(&self, $out: ArgWriter<'_>) {
                let $value = self;
                $write
            }
        }
    )+)+};
}

args! {
    str, String, [u8], Vec<u8>, BytesMut => |text, out| out.bytes(text.as_ref());
    Bytes => |bytes, out| out.shared(bytes);
    bool => |flag, out| out.bytes(if *flag { b"1" } else { b"0" });
    char => |letter, out| out.bytes(letter.encode_utf8(&mut [0; 4]).as_bytes());
    fmt::Arguments<'_> => |text, out| out.display(text);
    i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize
        => |int, out| out.bytes(itoa::Buffer::new().format(*int).as_bytes());
    f32, f64 => |float, out| match ryu::Buffer::new().format(*float) {
        "NaN" => out.fail(Error::new(ErrorKind::Conversion, "NaN cannot be sent as an argument")),
        // A whole number goes without its fraction, so that it also reads back as an integer.
        text => out.bytes(text.strip_suffix(".0").unwrap_or(text).as_bytes()),
    };
}

impl<const N: usize> ToArg for [u8; N] {
    #[inline]
    fn write_arg(&self, out: ArgWriter<'_>) {
        out.bytes(self);
    }
}

macro_rules! pointers {
    ($($type:ty $(where T: $bound:path)?),+) => {$(
        impl<T: ToArg + ?Sized $(+ $bound)?> ToArg for $type {
            #[inline]
            fn write_arg(&self, out: ArgWriter<'_>) {
                T::write_arg(self, out);
            }
        }
    )+};
}

pointers!(&T, &mut T, Box<T>, Rc<T>, Arc<T>, Cow<'_, T> where T: ToOwned);
