//! Writes a struct or a map as fields and values.

use std::fmt;

use bytes::Bytes;
use serde::ser::{self, Impossible, Serialize, SerializeMap, SerializeStruct, Serializer};

use super::fields::Unchecked;
use super::{Fields, Json, json};
use crate::convert::{FieldWriter, ToArg, ToFields, push_arg};
use crate::error::{Error, ErrorKind, Result};
use crate::resp::Args;

/// Keeps `Fields` from being a plain source of pairs, which a hash would take unchecked.
pub enum Serde {}

impl<T: Serialize> ToFields for Unchecked<T> {
    fn write_fields(self, out: &mut FieldWriter<'_>) -> Result<()> {
        self.0.write_fields(out)
    }
}

impl<T: Serialize> ToFields<Serde> for Fields<T> {
    fn write_fields(self, out: &mut FieldWriter<'_>) -> Result<()> {
        (&self).write_fields(out)
    }
}

impl<T: Serialize> ToFields<Serde> for &Fields<T> {
    fn write_fields(self, out: &mut FieldWriter<'_>) -> Result<()> {
        self.0.serialize(Hash { out, name: Bytes::new() }).map_err(|stop| match stop {
            Stop::Shape => Error::new(ErrorKind::Conversion, "`Fields` needs a struct or a map"),
            Stop::Failed(error) => error,
        })
    }
}

#[derive(Debug, thiserror::Error)]
enum Stop {
    /// The value is not of the shape that this serializer takes.
    #[error("the value has another shape")]
    Shape,
    #[error(transparent)]
    Failed(#[from] Error),
}

impl ser::Error for Stop {
    fn custom<T: fmt::Display>(why: T) -> Self {
        Error::new(ErrorKind::Conversion, format!("a field cannot be written: {why}")).into()
    }
}

/// Serializer methods that answer [`Stop::Shape`].
macro_rules! refuse {
    ($($method:ident($($arg:ty),*) -> $ok:ty;)+) => {$(
        fn $method(self, $(_: $arg),*) -> Result<$ok, Stop> {
            Err(Stop::Shape)
        }
    )+};
}

/// What the two serializers have in common: neither takes sequences or variants with data.
macro_rules! refuse_sequences {
    () => {
        type Ok = ();
        type Error = Stop;
        type SerializeSeq = Impossible<(), Stop>;
        type SerializeTuple = Impossible<(), Stop>;
        type SerializeTupleStruct = Impossible<(), Stop>;
        type SerializeTupleVariant = Impossible<(), Stop>;
        type SerializeStructVariant = Impossible<(), Stop>;

        refuse! {
            serialize_unit() -> ();
            serialize_unit_struct(&'static str) -> ();
            serialize_seq(Option<usize>) -> Self::SerializeSeq;
            serialize_tuple(usize) -> Self::SerializeSeq;
            serialize_tuple_struct(&'static str, usize) -> Self::SerializeSeq;
            serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Self::SerializeSeq;
            serialize_struct_variant(&'static str, u32, &'static str, usize) -> Self::SerializeSeq;
        }

        fn serialize_newtype_variant<T: Serialize + ?Sized>(
            self,
            _: &'static str,
            _: u32,
            _: &'static str,
            _: &T,
        ) -> Result<(), Stop> {
            Err(Stop::Shape)
        }
    };
}

/// Serializer methods for scalars, each of which evaluates `$take`.
macro_rules! scalars {
    (|$this:pat_param, $value:pat_param| $take:expr) => {
        scalars! {
            |$this, $value| $take;
            serialize_bool bool, serialize_char char, serialize_str &str, serialize_bytes &[u8],
            serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64,
            serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64,
            serialize_i128 i128, serialize_u128 u128, serialize_f32 f32, serialize_f64 f64
        }
    };
    (|$this:pat_param, $value:pat_param| $take:expr; $($method:ident $type:ty),+) => {$(
        fn $method(self, $value: $type) -> Result<(), Stop> {
            let $this = self;
            $take
        }
    )+};
}

struct Hash<'o, 'a> {
    out: &'o mut FieldWriter<'a>,
    /// The key of a map, while its value is awaited.
    name: Bytes,
}

impl Serializer for Hash<'_, '_> {
    type SerializeMap = Self;
    type SerializeStruct = Self;

    refuse_sequences!();
    scalars!(|_, _| Err(Stop::Shape));
    refuse! {
        serialize_none() -> ();
        serialize_unit_variant(&'static str, u32, &'static str) -> ();
    }

    fn serialize_some<T: Serialize + ?Sized>(self, _: &T) -> Result<(), Stop> {
        Err(Stop::Shape)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        inner: &T,
    ) -> Result<(), Stop> {
        inner.serialize(self)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Stop> {
        Ok(self)
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Self, Stop> {
        Ok(self)
    }
}

impl SerializeStruct for Hash<'_, '_> {
    type Ok = ();
    type Error = Stop;

    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &T,
    ) -> Result<(), Stop> {
        as_arg(value, &mut |value| self.out.optional(name, value))
    }

    fn end(self) -> Result<(), Stop> {
        Ok(())
    }
}

impl SerializeMap for Hash<'_, '_> {
    type Ok = ();
    type Error = Stop;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Stop> {
        let (mut args, mut name) = (Args::default(), None);
        as_arg(key, &mut |key| {
            name = key.map(|key| push_arg(&mut args, key)).transpose()?;
            Ok(())
        })?;
        let name = name.ok_or_else(|| <Stop as ser::Error>::custom("its name is `None`"))?;
        self.name = Bytes::copy_from_slice(args.get(name));
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Stop> {
        as_arg(value, &mut |value| self.out.optional(&self.name, value))
    }

    fn end(self) -> Result<(), Stop> {
        Ok(())
    }
}

type Sink<'s> = &'s mut dyn FnMut(Option<&dyn ToArg>) -> Result<()>;

/// Gives `sink` a scalar or a `None` as it is, and anything else as JSON.
fn as_arg<T: Serialize + ?Sized>(value: &T, sink: Sink<'_>) -> Result<(), Stop> {
    match value.serialize(Scalar(sink)) {
        Err(Stop::Shape) => Ok(sink(Some(&Json(value)))?),
        done => done,
    }
}

struct Scalar<'s>(Sink<'s>);

impl Serializer for Scalar<'_> {
    type SerializeMap = Impossible<(), Stop>;
    type SerializeStruct = Impossible<(), Stop>;

    refuse_sequences!();
    scalars!(|Scalar(sink), value| Ok(sink(Some(&value))?));
    refuse! {
        serialize_map(Option<usize>) -> Self::SerializeMap;
        serialize_struct(&'static str, usize) -> Self::SerializeStruct;
    }

    fn serialize_none(self) -> Result<(), Stop> {
        Ok(self.0(None)?)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, inner: &T) -> Result<(), Stop> {
        inner.serialize(self)
    }

    fn serialize_unit_variant(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
    ) -> Result<(), Stop> {
        self.serialize_str(name)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        inner: &T,
    ) -> Result<(), Stop> {
        if name == json::NAME { Err(Stop::Shape) } else { inner.serialize(self) }
    }
}
