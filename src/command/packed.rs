//! Holds the requests of a long pipeline in a third of their room, while their replies arrive.

use super::{Flags, Request, Spec};
use crate::resp::Args;

/// Fewer requests than this take too little room to be worth it. So many are freed at a time.
const MANY: usize = 1 << 16;

pub(crate) struct PackedRequests {
    /// The last request first.
    entries: Vec<Entry>,
    bytes: Vec<u8>,
    /// Those that are not packed, likewise.
    whole: Vec<Request>,
    /// The first requests, in order.
    head: Vec<Request>,
}

enum Entry {
    /// Its arguments are in `bytes`. `key` is the position of its one key.
    Packed {
        spec: &'static Spec,
        flags: Flags,
        size: u8,
        count: u8,
        key: u8,
    },
    Whole,
}

impl PackedRequests {
    /// Frees `requests` as it goes, and lets the connections work meanwhile.
    pub(crate) async fn new(mut requests: Vec<Request>) -> Self {
        let (mut entries, mut bytes, mut whole) = (Vec::new(), Vec::new(), Vec::new());
        while requests.len() > MANY {
            tokio::task::yield_now().await;
            for request in requests.drain(requests.len() - MANY..).rev() {
                entries.push(pack(&request, &mut bytes).unwrap_or_else(|| {
                    whole.push(request);
                    Entry::Whole
                }));
            }
            if requests.len() <= requests.capacity() / 4 * 3 {
                requests.shrink_to_fit();
            }
        }
        Self { entries, bytes, whole, head: requests }
    }

    pub(crate) fn into_vec(mut self) -> Vec<Request> {
        let mut all = std::mem::take(&mut self.head);
        all.extend(self.unpack());
        all
    }

    /// Gives them in order.
    pub(crate) fn unpack(self) -> impl Iterator<Item = Request> {
        let Self { entries, mut bytes, mut whole, head } = self;
        head.into_iter().chain(entries.into_iter().rev().filter_map(move |entry| {
            let Entry::Packed { spec, flags, size, count, key } = entry else { return whole.pop() };
            let start = bytes.len() - usize::from(size);
            let args = Args::from_short(&bytes[start..], count.into());
            bytes.truncate(start);
            let mut request = Request { flags, args, ..Request::blank(spec) };
            request.mark_keys([key.into()].into_iter());
            Some(request)
        }))
    }
}

/// A packed request can be sent again, but takes no more options.
fn pack(request: &Request, bytes: &mut Vec<u8>) -> Option<Entry> {
    let Request { spec, flags, args, keys, extras: None, timeout: None, .. } = request else {
        return None;
    };
    let ([key], short) = (&keys[..], args.as_short()?) else { return None };
    let key = args.refs().position(|arg| arg == *key)? as u8;
    bytes.extend_from_slice(short);
    Some(Entry::Packed {
        spec,
        flags: *flags,
        size: short.len() as u8,
        count: args.len() as u8,
        key,
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::cmd;

    #[tokio::test]
    async fn requests_of_every_sort_come_back_as_they_were() {
        let request = |number: usize| match number % 5 {
            0 => cmd::set(number, [7_u8; 100]).request,
            1 => cmd::del([number, 1]).request,
            2 => cmd::incr(number).timeout(Duration::ZERO).request,
            3 => cmd::object_encoding(number).idempotent().request,
            _ => cmd::get::<u8>(number).request,
        };
        let all = PackedRequests::new((0..MANY * 2 + 7).map(request).collect()).await.into_vec();
        assert_eq!(all.len(), MANY * 2 + 7);
        for (back, sent) in all.iter().zip((0..).map(request)) {
            assert!(back.args.iter().eq(sent.args.iter()) && back.keys().eq(sent.keys()));
            let [back, sent] = [back, &sent].map(|it| (it.spec.name, it.flags, it.timeout()));
            assert_eq!(back, sent);
        }
    }
}
