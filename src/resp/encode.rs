//! Encodes commands. Arguments are length-prefixed as they are added, and a large one is held by
//! reference all the way to the socket.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::Deref;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};

/// From this size a separate write slice is cheaper than a copy.
const LARGE: usize = 16 << 10;

/// An output buffer that grew past this size is freed once it is empty.
const KEPT: usize = 256 << 10;

/// The encoded arguments of one command, its name first.
#[derive(Clone, Default)]
pub(crate) struct Args {
    /// Every header and terminator, and the payloads under [`LARGE`].
    inline: Text,
    count: usize,
}

/// Where one argument lies in its [`Args`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ArgRef {
    at: usize,
    len: usize,
}

impl Args {
    /// The command made of `words`.
    pub(crate) fn of(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut args = Self::default();
        for word in words {
            args.push(word.as_ref());
        }
        args
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, arg: &[u8]) -> ArgRef {
        if arg.len() >= LARGE {
            return self.push_large(Bytes::copy_from_slice(arg));
        }
        self.frame(arg.len(), arg)
    }

    /// Like [`push`](Self::push), but does not copy a large argument.
    pub(crate) fn push_shared(&mut self, arg: &Bytes) -> ArgRef {
        if arg.len() < LARGE {
            return self.push(arg);
        }
        self.push_large(arg.clone())
    }

    /// Adds an argument of `other`, without copying a large one.
    #[inline]
    pub(crate) fn push_from(&mut self, other: &Self, arg: ArgRef) -> ArgRef {
        if arg.len < LARGE {
            self.push(other.get(arg))
        } else {
            self.push_large(other.large(arg).clone())
        }
    }

    #[cold]
    fn push_large(&mut self, arg: Bytes) -> ArgRef {
        let place = self.frame(arg.len(), &[]);
        self.inline.make_long(0).large.push((place.at, arg));
        place
    }

    #[inline(always)]
    fn frame(&mut self, len: usize, payload: &[u8]) -> ArgRef {
        let at = self.inline.append(Header::new(b'$', len), payload);
        self.count += 1;
        ArgRef { at, len }
    }

    #[inline]
    pub(crate) fn get(&self, arg: ArgRef) -> &[u8] {
        if arg.len < LARGE {
            return &self.inline[arg.at..arg.at + arg.len];
        }
        self.large(arg)
    }

    fn large(&self, arg: ArgRef) -> &Bytes {
        let large = self.inline.large();
        &large[large.partition_point(|(at, _)| *at < arg.at)].1
    }

    /// Whether a clone would have to allocate.
    #[inline]
    pub(crate) fn is_long(&self) -> bool {
        matches!(self.inline, Text::Long(_))
    }

    /// Its bytes, if they are off the heap.
    pub(crate) fn as_short(&self) -> Option<&[u8]> {
        matches!(self.inline, Text::Short(..)).then(|| &self.inline[..])
    }

    /// The `count` arguments for which [`as_short`](Self::as_short) gave `bytes`.
    pub(crate) fn from_short(bytes: &[u8], count: usize) -> Self {
        let mut short = [0; Text::SHORT];
        short[..bytes.len()].copy_from_slice(bytes);
        Self { inline: Text::Short(short, bytes.len() as u8), count }
    }

    /// Makes its clones share its bytes.
    #[inline]
    pub(crate) fn share(&mut self) {
        if let Text::Long(bytes) = &mut self.inline {
            self.inline = Text::Shared(Arc::new(std::mem::take(bytes)));
        }
    }

    /// How many arguments there are, the name included.
    pub(crate) fn len(&self) -> usize {
        self.count
    }

    #[inline]
    pub(crate) fn refs(&self) -> impl Iterator<Item = ArgRef> + '_ {
        let mut next = 0;
        (0..self.count).map(move |_| {
            let digits = self.inline[next + 1..].iter().take_while(|byte| **byte != b'\r');
            let (len, width) = digits.fold((0, 0), |(len, width), digit| {
                (len * 10 + usize::from(digit - b'0'), width + 1)
            });
            let at = next + width + 3;
            next = at + if len < LARGE { len } else { 0 } + 2;
            ArgRef { at, len }
        })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.refs().map(|arg| self.get(arg))
    }

    /// One string, which is equal only for equal commands.
    #[inline]
    pub(crate) fn flat(&self) -> Cow<'_, [u8]> {
        let mut flat = Cow::Borrowed(&self.inline[..]);
        self.inline
            .large()
            .iter()
            .for_each(|(_, payload)| flat.to_mut().extend_from_slice(payload));
        flat
    }

    /// About how many bytes the command takes on the wire.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.inline.len()
            + self.inline.large().iter().map(|(_, payload)| payload.len()).sum::<usize>()
    }
}

/// A type marker, a length and CRLF, packed so that it is written with one store.
#[derive(Clone, Copy)]
struct Header {
    text: u128,
    len: usize,
}

impl Header {
    const WIDTH: usize = size_of::<u128>();

    /// There is room for 13 digits, which no length in memory reaches.
    #[inline(always)]
    fn new(marker: u8, mut number: usize) -> Self {
        let (mut text, mut len) = (u128::from(u16::from_le_bytes(*b"\r\n")), 3);
        loop {
            text = text << 8 | u128::from(b'0' + (number % 10) as u8);
            (number, len) = (number / 10, len + 1);
            if number == 0 {
                return Self { text: text << 8 | u128::from(marker), len };
            }
        }
    }
}

/// Bytes that stay off the heap while they are few. Unlike a general small vector, it appends an
/// argument with one check of its room, which takes a tenth off a GET's CPU time.
#[derive(Clone)]
enum Text {
    Short([u8; Self::SHORT], u8),
    Long(LongText),
    Shared(Arc<LongText>),
}

#[derive(Clone, Default)]
struct LongText {
    bytes: Vec<u8>,
    /// The payloads of [`LARGE`] bytes or more, each with the offset where it belongs.
    large: Vec<(usize, Bytes)>,
}

impl Default for Text {
    #[inline]
    fn default() -> Self {
        Self::Short([0; Self::SHORT], 0)
    }
}

impl Text {
    const SHORT: usize = 70;

    /// Appends `header`, `payload` and CRLF, and says where the payload starts.
    #[inline(always)]
    fn append(&mut self, header: Header, payload: &[u8]) -> usize {
        if let Self::Short(bytes, used) = self {
            let at = usize::from(*used) + header.len;
            let end = at + payload.len() + 2;
            if end.max(usize::from(*used) + Header::WIDTH) <= Self::SHORT {
                bytes[usize::from(*used)..][..Header::WIDTH]
                    .copy_from_slice(&header.text.to_le_bytes());
                bytes[at..end - 2].copy_from_slice(payload);
                bytes[end - 2..end].copy_from_slice(b"\r\n");
                *used = end as u8;
                return at;
            }
        }
        self.append_long(header, payload)
    }

    fn append_long(&mut self, header: Header, payload: &[u8]) -> usize {
        let bytes = &mut self.make_long(payload.len()).bytes;
        let at = bytes.len() + header.len;
        bytes.reserve(Header::WIDTH + payload.len() + 2);
        bytes.extend_from_slice(&header.text.to_le_bytes());
        bytes.truncate(at);
        bytes.extend_from_slice(payload);
        bytes.extend_from_slice(b"\r\n");
        at
    }

    /// Moves it to the heap, with room for so many bytes `more`.
    #[inline]
    fn make_long(&mut self, more: usize) -> &mut LongText {
        if let Self::Short(short, used) = self {
            // The slack takes an option or two without growing again.
            let mut bytes = Vec::with_capacity(Self::SHORT + more + 48);
            bytes.extend_from_slice(short);
            bytes.truncate(usize::from(*used));
            *self = Self::Long(LongText { bytes, large: Vec::new() });
        }
        match self {
            Self::Long(long) => long,
            Self::Shared(shared) => Arc::make_mut(shared),
            Self::Short(..) => unreachable!("it has just been moved"),
        }
    }

    #[inline]
    fn large(&self) -> &[(usize, Bytes)] {
        match self {
            Self::Short(..) => &[],
            Self::Long(long) => &long.large,
            Self::Shared(long) => &long.large,
        }
    }
}

impl Deref for Text {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Short(bytes, used) => &bytes[..usize::from(*used)],
            Self::Long(long) => &long.bytes,
            Self::Shared(long) => &long.bytes,
        }
    }
}

/// Whole commands on their way to a socket, read through [`Buf`].
#[derive(Default)]
pub(crate) struct Output {
    /// What precedes `tail`. Empty unless a command had a large argument.
    chunks: VecDeque<Bytes>,
    tail: BytesMut,
    len: usize,
}

impl Output {
    #[inline]
    pub(crate) fn push(&mut self, args: &Args) {
        let header = Header::new(b'*', args.count);
        let start = self.tail.len() + header.len;
        self.tail.reserve(Header::WIDTH + args.inline.len());
        self.tail.extend_from_slice(&header.text.to_le_bytes());
        self.tail.truncate(start);
        let mut done = 0;
        for (at, payload) in args.inline.large() {
            self.tail.extend_from_slice(&args.inline[done..*at]);
            self.chunks.extend([self.tail.split().freeze(), payload.clone()]);
            done = *at;
        }
        self.tail.extend_from_slice(&args.inline[done..]);
        self.len += header.len + args.size();
    }

    /// Adds the commands of `other`, and copies them only if they are short.
    pub(crate) fn append(&mut self, other: Self) {
        self.len += other.len;
        if other.len < LARGE && other.chunks.is_empty() {
            return self.tail.extend_from_slice(&other.tail);
        }
        let parts = [self.tail.split().freeze()].into_iter().chain(other.chunks);
        self.chunks.extend(parts.chain([other.tail.freeze()]).filter(|part| !part.is_empty()));
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

impl Buf for Output {
    #[inline]
    fn remaining(&self) -> usize {
        self.len
    }

    fn chunk(&self) -> &[u8] {
        self.chunks.front().map_or(&self.tail, |chunk| chunk)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let parts = self.chunks.iter().map(|chunk| &chunk[..]).chain([&self.tail[..]]);
        let parts = parts.filter(|part| !part.is_empty());
        slices.iter_mut().zip(parts).map(|(slice, part)| *slice = IoSlice::new(part)).count()
    }

    fn advance(&mut self, mut count: usize) {
        self.len -= count;
        while let Some(chunk) = self.chunks.front_mut() {
            if count < chunk.len() {
                return chunk.advance(count);
            }
            count -= chunk.len();
            self.chunks.pop_front();
        }
        if count < self.tail.len() {
            self.tail.advance(count);
        } else {
            self.tail.clear();
            if self.tail.try_reclaim(KEPT) && self.tail.capacity() > KEPT {
                self.tail = BytesMut::new();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_of_every_size_come_back_and_reach_the_wire_whole() {
        let words = [0, 1, 9, 10, LARGE - 1, LARGE, 3, LARGE + 7].map(|len| vec![b'\r'; len]);
        let args = Args::of(&words);
        assert!(args.iter().eq(words.iter().map(Vec::as_slice)));

        let mut expected = b"*8\r\n".to_vec();
        for word in &words {
            expected.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
        let mut output = Output::default();
        output.push(&args);
        output.push(&args);
        assert_eq!(output.copy_to_bytes(output.remaining()), expected.repeat(2));
    }
}
