//! Checks a refusal that came from a script, which can write and then return any error it likes.
//! Only the server's own word, to a command that runs no user code, clears it to be sent again.

use std::time::Duration;

use bytes::Bytes;

use super::batch::NodeBatch;
use crate::command::{Flags, Request};
use crate::connection::hello_says_replica;
use crate::error::Refusal;
use crate::node::Target;
use crate::resp::Args;
use crate::{Reader, resp};

/// What to make of the refusal that `script` `claimed`; `None` if it may be the script's own words.
pub(super) async fn verify_refusal(
    batch: &NodeBatch,
    script: &Request,
    claimed: &Refusal,
    asking: bool,
    timeout: Duration,
) -> Option<Refusal> {
    let writes = script.flags.contains(Flags::WRITE) && !batch.on_replica;
    let is_genuine = match claimed {
        // These are also raised by the commands that a script calls, after others have run.
        Refusal::Denied => !writes,
        Refusal::NoScript => !writes || was_missing(batch, script, timeout).await,
        Refusal::Moved { .. } | Refusal::Ask { .. } | Refusal::TryAgain | Refusal::NotReady
            if !can_word_errors(script) =>
        {
            true
        }
        // Nothing was written, but neither an address nor a replica's fitness is a script's to say.
        _ if batch.on_replica && *claimed != Refusal::Demoted => return Some(Refusal::TryAgain),
        _ if batch.on_replica => true,
        _ => return ask_without_script(&batch.target, script, asking, timeout).await,
    };
    is_genuine.then(|| claimed.clone())
}

/// How `server` refuses a plain command on the script's keys, if it does.
async fn ask_without_script(
    server: &Target,
    script: &Request,
    asking: bool,
    timeout: Duration,
) -> Option<Refusal> {
    let mut questions = vec![Args::of(["HELLO"])];
    questions.extend(asking.then(|| Args::of(["ASKING"])));
    let name: &[u8] = if script.keys.is_empty() { b"PING" } else { b"EXISTS" };
    questions.push(Args::of([name].into_iter().chain(script.keys())));
    let replies = server.ask(&questions, timeout).await.ok()?;
    let refused = Refusal::parse(
        resp::error_text(replies.last()?).unwrap_or_default(),
        server.node.address(),
    );
    let demoted =
        (replies.first().and_then(hello_says_replica) == Some(true)).then_some(Refusal::Demoted);
    refused.filter(Refusal::is_retryable).or(demoted)
}

/// Whether a NOSCRIPT for this call can be believed only if SCRIPT EXISTS went just ahead of it.
/// Asking afterwards is too late, since another caller may have loaded the script by then.
pub(super) fn needs_evidence(request: &Request) -> bool {
    request.flags.contains(Flags::WRITE)
        && request.script_sha().is_some()
        && can_word_errors(request)
}

/// Sends the source the first time that a server is to run a script that writes. After NOSCRIPT the
/// call would have to fail if a later write to its keys had run.
pub(super) fn introduce_script(server: &Target, script: &mut Request) {
    if script
        .script_sha()
        .is_some_and(|digest| !server.node.has_had_script(server.identity, digest))
    {
        script.inline_script();
    }
}

pub(super) fn script_exists(digest: &[u8]) -> Args {
    Args::of([b"SCRIPT".as_slice(), b"EXISTS", digest])
}

async fn was_missing(batch: &NodeBatch, script: &Request, timeout: Duration) -> bool {
    let known = |reply: &Bytes| Reader::new(reply).read::<Vec<bool>>().ok()?.pop();
    // A user who may not ask is left with the rule that a call which spells the code goes as EVAL.
    let seen_missing = batch.evidence.get().is_some_and(|reply| known(reply) != Some(true));
    if script.script_sha().is_some() && (seen_missing || !can_word_errors(script)) {
        return true;
    }
    let Some(digest) = script.args.iter().nth(1).filter(|_| script.name() == "EVALSHA") else {
        return false;
    };
    let replies = batch.target.ask(&[script_exists(digest)], timeout).await;
    replies.is_ok_and(|replies| replies.first().and_then(known) == Some(false))
}

/// Lua makes an error of its own with `error`, `error_reply` or a table with an `err` field, which
/// may also come from decoded data or be named by an argument. Without the source, anything is possible.
fn can_word_errors(script: &Request) -> bool {
    let spells = |text: &[u8], word: &str| memchr::memmem::find(text, word.as_bytes()).is_some();
    let in_source =
        |text| ["err", "cjson.decode", "cmsgpack.unpack"].iter().any(|word| spells(text, word));
    let names_one = |arg: &[u8]| matches!(arg, b"err" | b"error" | b"error_reply");
    script.script_source().is_none_or(in_source) || script.args.iter().any(names_one)
}
