//! Sums up a value as serde sees it: a hash to compare it by, and what JSON would lose of it.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;
use serde::ser::{self, Serialize, Serializer};
use serde_json::{Error, Result};

#[derive(Clone, Copy, Default)]
pub(super) struct Digest {
    /// The same for equal values. It ignores order, which equal sets and maps do not share.
    pub(super) hash: u64,
    /// Why a `null` in its JSON would not come back as what it stands for.
    pub(super) json_loss: Option<&'static str>,
    /// JSON writes the value as `null`.
    is_null: bool,
}

impl Digest {
    pub(super) fn of(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        value.serialize(Digester)
    }

    fn leaf(value: impl Hash) -> Self {
        Self { hash: FixedState::default().hash_one(value), ..Self::default() }
    }

    fn null(name: &str) -> Self {
        Self { is_null: true, ..Self::leaf((name, ())) }
    }

    fn lost_if(self, is_lost: bool, why: &'static str) -> Self {
        Self { json_loss: self.json_loss.or(is_lost.then_some(why)), ..self }
    }

    fn labelled(self, label: impl Hash) -> Self {
        Self { hash: Self::leaf((label, self.hash)).hash, ..self }
    }

    fn bracketed(self, label: &str) -> Self {
        Self { is_null: false, ..self.labelled(label) }
    }
}

struct Digester;

type Name = &'static str;

macro_rules! leaves {
    ($($method:ident $type:ty),+) => {$(
        fn $method(self, value: $type) -> Result<Digest> {
            Ok(Digest::leaf((stringify!($type), value)))
        }
    )+};
}

/// Serializer methods that start a value with parts, which may be an enum's variant.
macro_rules! starts {
    ($($method:ident($($arg:tt: $type:ty),*) = $variant:expr;)+) => {$(
        fn $method(self, $($arg: $type),*) -> Result<Parts> {
            Ok(Parts { variant: $variant, ..Parts::default() })
        }
    )+};
}

impl Serializer for Digester {
    type Ok = Digest;
    type Error = Error;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    leaves! {
        serialize_bool bool, serialize_char char, serialize_str &str, serialize_bytes &[u8],
        serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64,
        serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64,
        serialize_i128 i128, serialize_u128 u128
    }

    starts! {
        serialize_seq(_: Option<usize>) = None;
        serialize_tuple(_: usize) = None;
        serialize_tuple_struct(_: Name, _: usize) = None;
        serialize_map(_: Option<usize>) = None;
        serialize_struct(_: Name, _: usize) = None;
        serialize_tuple_variant(_: Name, _: u32, variant: Name, _: usize) = Some(variant);
        serialize_struct_variant(_: Name, _: u32, variant: Name, _: usize) = Some(variant);
    }

    fn serialize_f32(self, float: f32) -> Result<Digest> {
        self.serialize_f64(float.into())
    }

    fn serialize_f64(self, float: f64) -> Result<Digest> {
        let digest = Digest::leaf(("float", float.to_bits()));
        Ok(digest.lost_if(!float.is_finite(), "a float is NaN or infinite"))
    }

    fn serialize_none(self) -> Result<Digest> {
        Ok(Digest::null("None"))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, inner: &T) -> Result<Digest> {
        let inner = Digest::of(inner)?.labelled("Some");
        Ok(inner.lost_if(inner.is_null, "a `Some` that holds a null would read back as `None`"))
    }

    fn serialize_unit(self) -> Result<Digest> {
        Ok(Digest::null("()"))
    }

    fn serialize_unit_struct(self, name: Name) -> Result<Digest> {
        Ok(Digest::null(name))
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Result<Digest> {
        Ok(Digest::leaf(("variant", variant)))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, inner: &T) -> Result<Digest> {
        Digest::of(inner)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        inner: &T,
    ) -> Result<Digest> {
        Ok(Digest::of(inner)?.bracketed(variant))
    }
}

/// A sequence, a map or a struct whose parts are being added up.
#[derive(Default)]
struct Parts {
    sum: Digest,
    variant: Option<Name>,
    /// The hash of the latest key.
    key: Option<u64>,
}

impl Parts {
    fn key(&mut self, key: &(impl Serialize + ?Sized)) -> Result<()> {
        Digest::of(key).map(|key| self.key = Some(key.hash))
    }

    fn value(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        let part = Digest::of(value)?.labelled(self.key);
        self.sum.hash = self.sum.hash.wrapping_add(part.hash);
        self.sum.json_loss = self.sum.json_loss.or(part.json_loss);
        Ok(())
    }

    fn finish(self) -> Digest {
        let whole = self.sum.bracketed("");
        self.variant.map_or(whole, |variant| whole.bracketed(variant))
    }
}

/// Implements each trait for [`Parts`]. A method may take a field's name before its value.
macro_rules! compounds {
    ($($compound:ident: $($method:ident($($name:ident)?) $add:ident),+;)+) => {$(
        impl ser::$compound for Parts {
            type Ok = Digest;
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? part: &T) -> Result<()> {
                $(self.key($name)?;)?
                self.$add(part)
            })+

            fn end(self) -> Result<Digest> {
                Ok(self.finish())
            }
        }
    )+};
}

compounds! {
    SerializeSeq: serialize_element() value;
    SerializeTuple: serialize_element() value;
    SerializeTupleStruct: serialize_field() value;
    SerializeTupleVariant: serialize_field() value;
    SerializeMap: serialize_key() key, serialize_value() value;
    SerializeStruct: serialize_field(name) value;
    SerializeStructVariant: serialize_field(name) value;
}
