//! Lets a struct into a hash only if it reads back equal.
//!
//! A hash records no types, and a serializer cannot tell an untagged enum from what it holds. So
//! the only sure test is to read the fields as a later HGETALL would.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Fields;
use super::digest::Digest;
use crate::convert::{FieldWriter, ToFields, ToHash, decode};
use crate::error::{Error, ErrorKind, Result};

/// Tell the impls below apart, which would otherwise overlap.
pub enum Owned {}
pub struct Behind<S>(PhantomData<S>);
pub struct Checked<S>(PhantomData<S>);

/// A type that can be read back, behind any number of references.
#[diagnostic::on_unimplemented(
    note = "a hash takes pairs, or `Fields` around a type that implements both `Serialize` and \
            `DeserializeOwned`; for a type that borrows or is only written, use \
            `Fields(..).unchecked()`"
)]
pub trait ReadBack<S>: Serialize {
    type Read: Serialize + DeserializeOwned;
}

impl<T: Serialize + DeserializeOwned> ReadBack<Owned> for T {
    type Read = T;
}

impl<S, T: ReadBack<S>> ReadBack<Behind<S>> for &T {
    type Read = T::Read;
}

impl<S, T: ReadBack<S>> ReadBack<Behind<S>> for &mut T {
    type Read = T::Read;
}

impl<S, T: ReadBack<S>> ToHash<Checked<S>> for &Fields<T> {
    fn write_hash(self, out: &mut FieldWriter<'_>) -> Result<()> {
        let refusal = |why: &str| {
            let message = format!("the value would not read back from a hash: {why}");
            Error::new(ErrorKind::Conversion, message)
        };
        self.write_fields(out)?;
        let Fields(read) =
            decode::<Fields<T::Read>>(&out.as_reply()).map_err(|error| refusal(error.message()))?;
        match (Digest::of(&self.0), Digest::of(&read)) {
            (Ok(written), Ok(read)) if written.hash == read.hash => Ok(()),
            _ => Err(refusal("its fields give a different value")),
        }
    }
}

impl<S, T: ReadBack<S>> ToHash<Checked<S>> for Fields<T> {
    fn write_hash(self, out: &mut FieldWriter<'_>) -> Result<()> {
        ToHash::<Checked<S>>::write_hash(&self, out)
    }
}
