//! Lets a struct into a hash only if it reads back equal.
//!
//! A hash records no types, and a serializer cannot tell an untagged enum from what it holds. So
//! the only sure test is to read the fields as a later HGETALL would.

use serde::{Serialize, de::DeserializeOwned};

use super::{Fields, digest::Digest};
use crate::{
    convert::{FieldWriter, ToFields, ToHash, decode},
    error::{Error, ErrorKind, Result},
};

/// Tell the impls below apart, which would otherwise overlap.
pub enum Owned {}
pub enum Borrowed {}

impl<T: Serialize + DeserializeOwned> ToHash<Borrowed> for Fields<&T> {
    fn write_hash(self, out: &mut FieldWriter<'_>) -> Result<()> {
        let refusal = |why: &str| {
            let message = format!("the value would not read back from a hash: {why}");
            Error::new(ErrorKind::Conversion, message)
        };
        self.write_fields(out)?;
        let Fields(read) =
            decode::<Fields<T>>(&out.as_reply()).map_err(|error| refusal(error.message()))?;
        match (Digest::of(self.0), Digest::of(&read)) {
            (Ok(written), Ok(read)) if written.hash == read.hash => Ok(()),
            _ => Err(refusal("its fields give a different value")),
        }
    }
}

impl<T: Serialize + DeserializeOwned> ToHash<Borrowed> for &Fields<&T> {
    fn write_hash(self, out: &mut FieldWriter<'_>) -> Result<()> {
        ToHash::<Borrowed>::write_hash(*self, out)
    }
}

impl<T: Serialize + DeserializeOwned> ToHash<Owned> for Fields<T> {
    fn write_hash(self, out: &mut FieldWriter<'_>) -> Result<()> {
        ToHash::<Owned>::write_hash(&self, out)
    }
}

impl<T: Serialize + DeserializeOwned> ToHash<Owned> for &Fields<T> {
    fn write_hash(self, out: &mut FieldWriter<'_>) -> Result<()> {
        ToHash::<Borrowed>::write_hash(Fields(&self.0), out)
    }
}
