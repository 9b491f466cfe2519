//! Runs commands between MULTI and EXEC, and deals out EXEC's reply.

use bytes::Bytes;

use super::exclusive::WatchState;
use crate::command::Request;
use crate::request::{Job, Router};
use crate::{Commands, Error, ErrorKind, Outcome, Reader, Result, pipeline, resp};

/// Runs `commands` and reads all the replies, or gives the first error.
pub(crate) async fn replies<C: Commands>(router: Router<'_>, commands: C) -> Result<C::Replies> {
    let (decoder, requests) = pipeline::unpack(commands);
    pipeline::decode_all::<C>(decoder, execute(router, requests).await?)
}

/// Runs `commands` and, if EXEC ran, gives each one's own result.
pub(crate) async fn results<C: Commands>(router: Router<'_>, commands: C) -> Result<C::Results> {
    let (decoder, requests) = pipeline::unpack(commands);
    let frames = execute(router, requests).await?;
    Ok(pipeline::decode_each::<C>(decoder, frames))
}

/// What stands in a request's place while the transaction runs.
enum ReplySource {
    Local(Bytes),
    /// It was sent, under this name. An unknown command's is empty.
    Sent(&'static str),
}

async fn execute(router: Router<'_>, mut requests: Vec<Request>) -> Result<Vec<Result<Bytes>>> {
    let place = |request: &Request| match request.local_reply() {
        None => Ok(ReplySource::Sent(request.spec.name)),
        Some(Ok(frame)) => Ok(ReplySource::Local(frame.clone())),
        Some(Err(error)) => Err(error.clone().with_command(&request.name())),
    };
    let places = requests.iter().map(place).collect::<Result<Vec<_>>>()?;
    requests.retain(|request| request.local_reply().is_none());
    let sent = requests.len();

    // On a connection of the caller's own, even an empty transaction checks the watched keys.
    let exclusive = router.scope.exclusive();
    let exec = if sent == 0 && exclusive.is_none() {
        Bytes::from_static(b"*0\r\n")
    } else {
        Job::new(router, requests, None).atomic().run_one().await?
    };
    let mut reader = Reader::new(&exec);
    let beaten = reader.nil()?;
    if let Some(exclusive) = exclusive {
        exclusive.advance(if beaten { WatchState::Beaten } else { WatchState::Committed });
    }
    if beaten {
        return Err(Error::new(ErrorKind::Conflict, "a watched key changed").with_command("EXEC"));
    }
    if reader.array().ok() != Some(sent) {
        let error = Error::new(ErrorKind::Protocol, "expected one reply for each command");
        return Err(error.with_command("EXEC").with_outcome(Outcome::Unknown));
    }
    let result = |place| match place {
        ReplySource::Local(frame) => Ok(frame),
        ReplySource::Sent(name) => {
            let frame = reader.frame().map_err(|error| error.in_reply_to("EXEC"))?;
            let Some(text) = resp::error_text(&frame) else { return Ok(frame) };
            Err(Error::from_server(text).in_reply_to(if name.is_empty() { "EXEC" } else { name }))
        }
    };
    Ok(places.into_iter().map(result).collect())
}
