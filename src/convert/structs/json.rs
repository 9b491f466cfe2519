//! One value as JSON text.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::digest::Digest;
use crate::convert::{ArgWriter, FromReply, ToArg};
use crate::error::{Error, ErrorKind, Result};
use crate::resp::Reader;

/// The name by which a [`Fields`](super::Fields) struct recognises a [`Json`] field.
pub(super) const NAME: &str = "keyway::Json";

/// serde_json writes any depth, and reads no more than this.
const MAX_DEPTH: usize = 127;

/// A value stored as JSON text, as an argument and as a reply type.
///
/// A value is refused if it holds what JSON cannot give back: NaN or an infinity, a `Some` around
/// a null such as `Some(None)`, two fields of one name, or more than 127 levels of nesting. If your
/// own deserializer reads such a value back, store `serde_json::to_string(&value)` instead.
///
/// A value is serialized a second time only if its text holds `null`.
///
/// ```
/// use keyway::{Json, Reader};
///
/// let get = "$5\r\n[1,2]\r\n".into();
/// let Json(scores): Json<Vec<u32>> = Reader::new(&get).read()?;
/// assert_eq!(scores, [1, 2]);
/// # Ok::<(), keyway::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Json<T>(pub T);

impl<T: Serialize> ToArg for Json<T> {
    fn write_arg(&self, out: ArgWriter<'_>) {
        match to_json(&self.0) {
            Ok(text) => out.shared(&text.into()),
            Err(error) => out.fail(
                Error::new(ErrorKind::Conversion, "the value has no JSON form").with_source(error),
            ),
        }
    }
}

impl<T: DeserializeOwned> FromReply for Json<T> {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        serde_json::from_slice(reply.scalar("JSON")?).map(Json).map_err(|error| {
            Error::mismatch(
                format_args!("JSON for {}", std::any::type_name::<T>()),
                describe(&error),
            )
        })
    }
}

impl<T: Serialize> Serialize for Json<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(NAME, &self.0)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Json<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Inner<T>(std::marker::PhantomData<T>);

        impl<'de, T: Deserialize<'de>> serde::de::Visitor<'de> for Inner<T> {
            type Value = T;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("JSON")
            }

            fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<T, D::Error> {
                T::deserialize(inner)
            }
        }

        deserializer.deserialize_newtype_struct(NAME, Inner(std::marker::PhantomData)).map(Json)
    }
}

fn to_json(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let text = serde_json::to_vec(value)?;
    let mut loss = loss_in(&text);
    // Only the value can tell what a null stands for.
    if loss.is_none() && memchr::memmem::find(&text, b"null").is_some() {
        loss = Digest::of(value)?.json_loss;
    }
    loss.map_or(Ok(text), |why| Err(serde::ser::Error::custom(why)))
}

/// Why well-formed JSON would not read back, as far as its brackets and names tell.
fn loss_in(text: &[u8]) -> Option<&'static str> {
    // The names in all open objects, and for each open bracket how many came before it.
    let (mut names, mut open) = (SmallVec::<[&[u8]; 32]>::new(), SmallVec::<[usize; 16]>::new());
    let (mut at, mut string) = (0, &text[..0]);
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => {
                let start = at + 1;
                at = start + memchr::memchr2(b'"', b'\\', &text[start..])?;
                while text[at] == b'\\' {
                    at += 2 + memchr::memchr2(b'"', b'\\', text.get(at + 2..)?)?;
                }
                string = &text[start..at];
            }
            b':' => names.push(string),
            b'[' | b'{' if open.len() == MAX_DEPTH => {
                return Some("it is nested more than 127 levels deep");
            }
            b'[' | b'{' => open.push(names.len()),
            b']' | b'}' => {
                let outer = open.pop()?;
                let own = &mut names[outer..];
                own.sort_unstable_by_key(|name| (name.len(), *name));
                if own.windows(2).any(|pair| pair[0] == pair[1]) {
                    return Some("two fields have the same name");
                }
                names.truncate(outer);
            }
            _ => {}
        }
        at += 1;
    }
    None
}

/// What was wrong with some JSON. serde_json's own text quotes the data, so only the parts of it
/// that come from the Rust type are kept.
pub(super) fn describe(error: &serde_json::Error) -> String {
    let text = error.to_string();
    if !error.is_data() {
        return format!("text that is not JSON: {text}");
    }
    let starts = |leads: &[&str]| leads.iter().any(|lead| text.starts_with(lead));
    if starts(&["missing field `", "duplicate field `", "invalid length "]) {
        return format!("other JSON: {text}");
    }
    match text.rsplit_once(", expected ") {
        Some((_, wanted)) if starts(&["invalid type: ", "invalid value: "]) => {
            let came = text.split([' ', ',']).nth(2).unwrap_or_default();
            format!("a JSON {came} value in place of {wanted}")
        }
        _ => format!("other JSON at line {} column {}", error.line(), error.column()),
    }
}
