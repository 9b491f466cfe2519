//! Several commands as one value, with their reply types known at compile time.

use std::vec;

use bytes::Bytes;

use self::sealed::{Decoder, Frames, Name, Requests, Unpack};
use crate::command::{Request, Spec};
use crate::request::combined_outcome;
use crate::resp::Reader;
use crate::{Cmd, Command, Error, ErrorKind, Result, Value};

/// What a pipeline or a transaction takes: a command, or a tuple, array or `Vec` of these, nested
/// as you like. The replies come back in the same shape.
///
/// ```no_run
/// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
/// use keyway::cmd;
///
/// let gets: Vec<_> = ["a", "b"].iter().map(|key| cmd::get::<String>(key)).collect();
/// let (visits, values) = redis.pipeline((cmd::incr("visits"), gets)).await?;
/// # let _: (i64, Vec<Option<String>>) = (visits, values);
/// # Ok(()) }
/// ```
pub trait Commands: Unpack<Self::Replies, Self::Results> {
    /// The replies, when every command succeeded.
    type Replies;
    /// The same shape with a `Result` in the place of each reply.
    type Results;
}

/// Public only so that [`Commands`] can name them. Other crates cannot, which seals the trait.
pub(crate) mod sealed {
    use super::*;

    pub trait Unpack<Replies, Results>: Sized {
        type Decoder: Send;
        fn unpack(self, requests: &mut Requests) -> Self::Decoder;
        fn unpack_all(all: Vec<Self>, requests: &mut Requests) -> Vec<Self::Decoder> {
            all.into_iter().map(|commands| commands.unpack(requests)).collect()
        }
        fn replies(decoder: Self::Decoder, frames: &mut Frames) -> Result<Replies>;
        fn results(decoder: Self::Decoder, frames: &mut Frames) -> Results;
    }

    #[derive(Default)]
    pub struct Requests(pub(crate) Vec<Request>);

    pub struct Frames(pub(crate) vec::IntoIter<Result<Bytes>>);

    /// Narrow, since a pipeline keeps one for each command.
    pub(super) enum Name {
        Known(&'static Spec),
        Unknown(Box<str>),
    }

    pub struct Decoder<R> {
        pub(super) decode: fn(&mut Reader<'_>) -> Result<R>,
        pub(super) name: Name,
    }
}

pub(crate) fn decode_each<C: Commands>(
    decoder: C::Decoder,
    frames: Vec<Result<Bytes>>,
) -> C::Results {
    C::results(decoder, &mut Frames(frames.into_iter()))
}

pub(crate) fn unpack<C: Commands>(commands: C) -> (C::Decoder, Vec<Request>) {
    let mut requests = Requests::default();
    (commands.unpack(&mut requests), requests.0)
}

/// An error's outcome speaks for all the commands, since the caller sees no other.
pub(crate) fn decode_all<C: Commands>(
    decoder: C::Decoder,
    frames: Vec<Result<Bytes>>,
) -> Result<C::Replies> {
    if let Some(error) = frames.iter().find_map(|frame| frame.as_ref().err()) {
        return Err(error
            .clone()
            .with_outcome(combined_outcome(frames.iter().map(|frame| frame.as_ref().err()))));
    }
    C::replies(decoder, &mut Frames(frames.into_iter()))
}

impl<R> Decoder<R> {
    #[inline]
    fn of<Kind>(command: &Command<R, Kind>) -> Self {
        let name = match command.request.spec.name {
            "" => Name::Unknown(command.request.name().into()),
            _ => Name::Known(command.request.spec),
        };
        Self { decode: command.decode, name }
    }
}

impl<R, Kind> Commands for Command<R, Kind> {
    type Replies = R;
    type Results = Result<R>;
}

impl<R, Kind> Unpack<R, Result<R>> for Command<R, Kind> {
    type Decoder = Decoder<R>;

    #[inline]
    fn unpack(self, requests: &mut Requests) -> Decoder<R> {
        let decoder = Decoder::of(&self);
        requests.0.push(self.request);
        decoder
    }

    fn unpack_all(all: Vec<Self>, requests: &mut Requests) -> Vec<Decoder<R>> {
        let decoders = all.iter().map(Decoder::of).collect();
        let own = all.into_iter().map(|command| command.request);
        if requests.0.is_empty() {
            // Collecting reuses the caller's vector, which is a long pipeline's largest buffer.
            requests.0 = own.collect();
        } else {
            requests.0.extend(own);
        }
        decoders
    }

    #[inline]
    fn replies(decoder: Decoder<R>, frames: &mut Frames) -> Result<R> {
        let frame = frames
            .0
            .next()
            .unwrap_or_else(|| Err(Error::new(ErrorKind::Protocol, "a reply is missing")))?;
        (decoder.decode)(&mut Reader::new(&frame)).map_err(|error| match &decoder.name {
            Name::Known(spec) => error.in_reply_to(spec.name),
            Name::Unknown(name) => error.in_reply_to(name),
        })
    }

    #[inline]
    fn results(decoder: Decoder<R>, frames: &mut Frames) -> Result<R> {
        Self::replies(decoder, frames)
    }
}

impl Commands for Cmd {
    type Replies = Value;
    type Results = Result<Value>;
}

impl Unpack<Value, Result<Value>> for Cmd {
    type Decoder = Decoder<Value>;

    fn unpack(self, requests: &mut Requests) -> Self::Decoder {
        self.reply::<Value>().unpack(requests)
    }

    fn replies(decoder: Self::Decoder, frames: &mut Frames) -> Result<Value> {
        Command::<Value>::replies(decoder, frames)
    }

    fn results(decoder: Self::Decoder, frames: &mut Frames) -> Result<Value> {
        Self::replies(decoder, frames)
    }
}

impl<C: Commands> Commands for Vec<C> {
    type Replies = Vec<C::Replies>;
    type Results = Vec<C::Results>;
}

impl<C: Commands> Unpack<Vec<C::Replies>, Vec<C::Results>> for Vec<C> {
    type Decoder = Vec<C::Decoder>;

    fn unpack(self, requests: &mut Requests) -> Self::Decoder {
        C::unpack_all(self, requests)
    }

    fn replies(decoders: Self::Decoder, frames: &mut Frames) -> Result<Vec<C::Replies>> {
        let mut replies = Vec::with_capacity(decoders.len());
        for decoder in decoders {
            replies.push(C::replies(decoder, frames)?);
        }
        Ok(replies)
    }

    fn results(decoders: Self::Decoder, frames: &mut Frames) -> Vec<C::Results> {
        decoders.into_iter().map(|decoder| C::results(decoder, frames)).collect()
    }
}

impl<C: Commands, const N: usize> Commands for [C; N] {
    type Replies = [C::Replies; N];
    type Results = [C::Results; N];
}

impl<C: Commands, const N: usize> Unpack<[C::Replies; N], [C::Results; N]> for [C; N] {
    type Decoder = [C::Decoder; N];

    fn unpack(self, requests: &mut Requests) -> Self::Decoder {
        self.map(|commands| commands.unpack(requests))
    }

    fn replies(decoders: Self::Decoder, frames: &mut Frames) -> Result<[C::Replies; N]> {
        let replies = Vec::<C>::replies(decoders.into(), frames)?;
        Ok(replies
            .try_into()
            .unwrap_or_else(|_| unreachable!("each of the N decoders gave one reply")))
    }

    fn results(decoders: Self::Decoder, frames: &mut Frames) -> [C::Results; N] {
        decoders.map(|decoder| C::results(decoder, frames))
    }
}

/// Implements [`Commands`] for the tuple of each non-empty prefix of the list.
macro_rules! tuples {
    ([$($done:tt)*]) => {};
    ([$($C:ident $at:tt)*] $Next:ident $next:tt $($rest:tt)*) => {
        tuples!(@one $($C $at)* $Next $next);
        tuples!([$($C $at)* $Next $next] $($rest)*);
    };
    (@one $($C:ident $at:tt)*) => {
        impl<$($C: Commands),*> Commands for ($($C,)*) {
            type Replies = ($($C::Replies,)*);
            type Results = ($($C::Results,)*);
        }

        impl<$($C: Commands),*> Unpack<($($C::Replies,)*), ($($C::Results,)*)> for ($($C,)*) {
            type Decoder = ($($C::Decoder,)*);

            fn unpack(self, requests: &mut Requests) -> Self::Decoder {
                ($(self.$at.unpack(requests),)*)
            }

            fn replies(decoders: Self::Decoder, frames: &mut Frames) -> Result<($($C::Replies,)*)> {
                Ok(($($C::replies(decoders.$at, frames)?,)*))
            }

            fn results(decoders: Self::Decoder, frames: &mut Frames) -> ($($C::Results,)*) {
                ($($C::results(decoders.$at, frames),)*)
            }
        }
    };
}

tuples!([] A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15);
