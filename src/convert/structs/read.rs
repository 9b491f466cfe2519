//! Reads a struct from the pairs of a reply, with no map between.

use std::fmt;

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Expected, IntoDeserializer, MapAccess,
    Unexpected, Visitor,
};
use serde_json::de::SliceRead;

use super::{Fields, json};
use crate::convert::{FromReply, Pairs};
use crate::error::{Error, ErrorKind, Result};
use crate::resp::{Reader, ReplyKind};

impl<T: DeserializeOwned> FromReply for Fields<T> {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        let pairs = Pairs::start(reply)?;
        let mut hash = Hash { reply, pairs, names: &[], name: None };
        let value = T::deserialize(&mut hash).map_err(|Unfit(error)| error)?;
        if hash.pairs.len > 0 {
            return Err(Error::mismatch(std::any::type_name::<T>(), "more fields than it reads"));
        }
        Ok(Self(value))
    }

    fn absent_from_reply(reply: &mut Reader<'_>) -> Result<bool> {
        let is_empty = matches!(reply.clone().array(), Ok(0));
        if is_empty { reply.skip().map(|()| true) } else { Ok(false) }
    }
}

/// An [`Error`] that serde can build. serde's stock messages quote the data; these do not.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Unfit(#[from] Error);

impl de::Error for Unfit {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Error::mismatch("a value that the type accepts", "one that it refuses").into()
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Error::mismatch(expected, "another type").into()
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Error::mismatch(expected, "another value").into()
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Error::mismatch(format_args!("one of {expected:?}"), "another string").into()
    }

    fn unknown_field(_: &str, expected: &'static [&'static str]) -> Self {
        Error::mismatch(format_args!("only the fields {expected:?}"), "another").into()
    }

    fn missing_field(name: &'static str) -> Self {
        Error::mismatch(format_args!("the field `{name}`"), "a hash without it").into()
    }

    fn duplicate_field(name: &'static str) -> Self {
        Error::mismatch(format_args!("the field `{name}` once"), "it twice").into()
    }
}

struct Hash<'r, 'de> {
    reply: &'r mut Reader<'de>,
    /// Its length counts down as the pairs are read.
    pairs: Pairs,
    /// The struct's own field names: the only ones that an error may repeat.
    names: &'static [&'static str],
    /// Where the current field's name is.
    name: Option<Reader<'de>>,
}

impl<'de> Deserializer<'de> for &mut Hash<'_, 'de> {
    type Error = Unfit;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        visitor.visit_map(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        self.names = names;
        visitor.visit_map(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Hash<'_, 'de> {
    type Error = Unfit;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Unfit> {
        let Some(len) = self.pairs.len.checked_sub(1) else { return Ok(None) };
        self.pairs.len = len;
        self.pairs.enter(self.reply)?;
        self.name = Some(self.reply.clone());
        seed.deserialize(Field(self.reply)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Unfit> {
        seed.deserialize(Field(self.reply)).map_err(|Unfit(error)| {
            let name = self.name.take().and_then(|mut name| name.bytes().ok());
            match self.names.iter().find(|own| Some(own.as_bytes()) == name) {
                Some(name) if error.kind() == ErrorKind::Conversion => {
                    let message = format!("{}, in the field `{name}`", error.message());
                    Unfit(Error::new(error.kind(), message).with_outcome(error.outcome()))
                }
                _ => Unfit(error),
            }
        })
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.pairs.len)
    }
}

/// The name or the value of one field.
struct Field<'r, 'de>(&'r mut Reader<'de>);

impl<'de> Field<'_, 'de> {
    fn json<T>(
        self,
        read: impl FnOnce(&mut serde_json::Deserializer<SliceRead<'de>>) -> serde_json::Result<T>,
    ) -> Result<T, Unfit> {
        let mut text = serde_json::Deserializer::from_slice(self.0.scalar("JSON")?);
        let value = read(&mut text).and_then(|value| text.end().map(|()| value));
        value.map_err(|error| Error::mismatch("JSON", json::describe(&error)).into())
    }
}

macro_rules! scalars {
    ($($method:ident $visit:ident),+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
            visitor.$visit(self.0.read()?)
        }
    )+};
}

macro_rules! as_json {
    ($($method:ident($($arg:ident: $type:ty),*)),+) => {$(
        fn $method<V: Visitor<'de>>(self, $($arg: $type,)* visitor: V) -> Result<V::Value, Unfit> {
            self.json(|text| text.$method($($arg,)* visitor))
        }
    )+};
}

impl<'de> Deserializer<'de> for Field<'_, 'de> {
    type Error = Unfit;

    /// Guessing would read the string `1` as a number, or the number as a string.
    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Unfit> {
        let came = "a flattened or self-describing one; wrap it in `Json`";
        Err(Error::mismatch("a field of a fixed type", came).into())
    }

    scalars! {
        deserialize_bool visit_bool, deserialize_char visit_char,
        deserialize_i8 visit_i8, deserialize_i16 visit_i16, deserialize_i32 visit_i32,
        deserialize_i64 visit_i64, deserialize_i128 visit_i128,
        deserialize_u8 visit_u8, deserialize_u16 visit_u16, deserialize_u32 visit_u32,
        deserialize_u64 visit_u64, deserialize_u128 visit_u128,
        deserialize_f32 visit_f32, deserialize_f64 visit_f64,
        deserialize_str visit_string, deserialize_string visit_string,
        deserialize_bytes visit_byte_buf, deserialize_byte_buf visit_byte_buf
    }

    as_json! {
        deserialize_unit(), deserialize_seq(), deserialize_map(),
        deserialize_unit_struct(name: &'static str),
        deserialize_tuple(len: usize),
        deserialize_tuple_struct(name: &'static str, len: usize),
        deserialize_struct(name: &'static str, names: &'static [&'static str])
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        visitor.visit_borrowed_bytes(self.0.bytes()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        if self.0.nil()? { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        if name == json::NAME {
            return self.json(|text| visitor.visit_newtype_struct(text));
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        if self.0.peek()? == ReplyKind::Bytes && self.0.clone().bytes()?.starts_with(b"{") {
            return self.json(|text| text.deserialize_enum(name, variants, visitor));
        }
        visitor.visit_enum(self.0.read::<String>()?.into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        self.0.read::<()>()?;
        visitor.visit_unit()
    }
}
