//! redis-protocol's frame as a reply type.

use redis_protocol::resp3::types::{
    BytesAttributes, BytesFrame, Resp3Frame, VerbatimStringFormat as Format,
};

use super::value::{deeper, refuse_error};
use crate::FromReply;
use crate::error::Result;
use crate::resp::{Element, Marker, Reader, Token, fill};

/// `BytesFrame` panics when an aggregate is hashed, so a set or a map with such a key, as in the
/// reply to `COMMAND`, comes as the array that RESP2 would send.
impl FromReply for BytesFrame {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        refuse_error(reply)?;
        tree(reply, 0)
    }
}

fn tree(reply: &mut Reader<'_>, depth: usize) -> Result<BytesFrame> {
    let mut attributes = None;
    if let Some((mut inside, len)) = reply.attribute() {
        attributes = into_map(children(&mut inside, len, depth)?).ok();
    }
    let element = reply.element()?;
    let items = children(reply, element.children, depth)?;
    node(reply, element, items, attributes)
}

fn children(reply: &mut Reader<'_>, len: usize, depth: usize) -> Result<Vec<BytesFrame>> {
    fill(len, || tree(reply, deeper(depth)?))
}

/// Kept out of line, so that the recursion above has small stack frames.
#[inline(never)]
fn node(
    reply: &Reader<'_>,
    element: Element<'_>,
    items: Vec<BytesFrame>,
    attributes: Option<BytesAttributes>,
) -> Result<BytesFrame> {
    use BytesFrame as Frame;
    let data = reply.keep(element.text);
    Ok(match (element.marker, element.token()?) {
        (Marker::BigNumber, _) | (_, Token::BigNumber(_)) => Frame::BigNumber { data, attributes },
        (_, Token::Null) => Frame::Null,
        (_, Token::Bool(data)) => Frame::Boolean { data, attributes },
        (_, Token::Int(data)) => Frame::Number { data, attributes },
        (_, Token::Double(data)) => Frame::Double { data, attributes },
        (Marker::Simple, _) => Frame::SimpleString { data, attributes },
        (Marker::Text, _) => Frame::VerbatimString { data, format: Format::Text, attributes },
        (Marker::Markdown, _) => {
            Frame::VerbatimString { data, format: Format::Markdown, attributes }
        }
        (_, Token::Bytes(_)) => Frame::BlobString { data, attributes },
        (marker, Token::Error(text)) => match str::from_utf8(text) {
            Ok(text) if marker == Marker::Error => {
                Frame::SimpleError { data: text.into(), attributes }
            }
            _ => Frame::BlobError { data, attributes },
        },
        (Marker::Push, _) => Frame::Push { data: items, attributes },
        (Marker::Set, _) if items.iter().all(is_key) => {
            Frame::Set { data: items.into_iter().collect(), attributes }
        }
        (_, Token::Array(_)) => Frame::Array { data: items, attributes },
        (_, Token::Map(_)) => match into_map(items) {
            Ok(data) => Frame::Map { data, attributes },
            Err(data) => Frame::Array { data, attributes },
        },
    })
}

/// The map of alternating keys and values, or the same list if a key cannot be hashed.
fn into_map(items: Vec<BytesFrame>) -> Result<BytesAttributes, Vec<BytesFrame>> {
    if !items.iter().step_by(2).all(is_key) {
        return Err(items);
    }
    let mut items = items.into_iter();
    Ok(std::iter::from_fn(|| items.next().zip(items.next())).collect())
}

/// Keys that hash alike yet differ, as NaNs and keys with attributes do, would make a map quadratic.
fn is_key(frame: &BytesFrame) -> bool {
    use BytesFrame::{Array, Double, Map, Push, Set};
    match frame {
        Array { .. } | Map { .. } | Set { .. } | Push { .. } => false,
        Double { data, .. } if data.is_nan() => false,
        _ => frame.attributes().is_none(),
    }
}
