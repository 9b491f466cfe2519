//! Turns redis-protocol's frames into commands.

use bytes::Bytes;
use redis_protocol::resp2::types as resp2;
use redis_protocol::resp3::types as resp3;

use super::Cmd;

/// The command of `words`, where `None` stands for a frame that is no argument.
fn from_words(words: Option<impl Iterator<Item = Option<Bytes>>>) -> Cmd {
    match words.and_then(Iterator::collect::<Option<Vec<_>>>).as_deref() {
        Some([name, args @ ..]) => Cmd::named(name).args(args),
        _ => Cmd::invalid("a command frame is an array of strings and integers, its name first"),
    }
}

/// Takes an array of strings and integers. Any other frame fails when the command is run.
impl From<resp3::BytesFrame> for Cmd {
    fn from(frame: resp3::BytesFrame) -> Self {
        use resp3::BytesFrame::{Array, BlobString, Number, SimpleString};
        let items = if let Array { data, .. } = frame { Some(data) } else { None };
        from_words(items.map(|items| {
            items.into_iter().map(|item| match item {
                BlobString { data, .. } | SimpleString { data, .. } => Some(data),
                Number { data, .. } => Some(data.to_string().into()),
                _ => None,
            })
        }))
    }
}

/// Takes an array of strings and integers. Any other frame fails when the command is run.
impl From<resp2::BytesFrame> for Cmd {
    fn from(frame: resp2::BytesFrame) -> Self {
        use resp2::BytesFrame::{Array, BulkString, Integer, SimpleString};
        let items = if let Array(items) = frame { Some(items) } else { None };
        from_words(items.map(|items| {
            items.into_iter().map(|item| match item {
                BulkString(data) | SimpleString(data) => Some(data),
                Integer(number) => Some(number.to_string().into()),
                _ => None,
            })
        }))
    }
}
