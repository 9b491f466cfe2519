//! The wrapper that stores a struct as a hash.

use serde::Serialize;

use crate::convert::fields::ToFields;

/// A struct stored as a hash or a stream entry, with one field for each of its own.
///
/// Strings, numbers, booleans and plain enum variants are stored as text that other commands, such
/// as HINCRBY, can work on. Anything with parts of its own is stored as JSON.
///
/// - [`hreplace`](crate::cmd::hreplace) and XADD store no field for a `None`. HSET and the other
///   commands refuse one, because the field's old value would stay.
/// - Before a struct is written to a hash, its fields are read back in memory. The write is refused
///   unless that gives an equal value, so the type must implement `DeserializeOwned` too. A type
///   that borrows needs [`unchecked`](Self::unchecked).
/// - A hash does not record types. A field whose type is decided by its data, such as
///   `serde_json::Value` or a tagged or untagged enum, reads back only if it is wrapped in
///   [`Json`](crate::Json).
///   `#[serde(flatten)]` does not read back.
/// - The server sends a missing hash as an empty one, which `Option<Fields<T>>` reads as `None`.
///
/// ```
/// use keyway::{Fields, Reader};
///
/// #[derive(serde::Deserialize)]
/// struct User { name: String, age: u8, email: Option<String> }
///
/// let hgetall = "%2\r\n+name\r\n+Ada\r\n+age\r\n+36\r\n".into();
/// let Fields(user): Fields<User> = Reader::new(&hgetall).read()?;
/// assert_eq!((user.name.as_str(), user.age, user.email), ("Ada", 36, None));
/// # Ok::<(), keyway::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fields<T>(pub T);

impl<T: Serialize> Fields<T> {
    /// The fields as plain pairs, which a hash takes without reading them back. Use it for a type
    /// that does not implement `DeserializeOwned`, such as one that borrows, or that is read as
    /// something else.
    ///
    /// ```
    /// #[derive(serde::Serialize)]
    /// struct Rename<'a> { name: &'a str }
    ///
    /// let rename = keyway::cmd::hset("user:1", keyway::Fields(Rename { name: "Ada" }).unchecked());
    /// ```
    pub fn unchecked(self) -> impl ToFields {
        Unchecked(self)
    }
}

pub(super) struct Unchecked<T>(pub(super) Fields<T>);
