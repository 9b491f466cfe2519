//! Makes one reply out of the replies of several nodes, as if one server had given it.

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use crate::command::Merge;
use crate::{Error, ErrorKind, Outcome, Reader, Result, Token};

/// The outcome of work done in `pieces`: it is only safe to repeat if none of them ran.
pub(crate) fn combined_outcome<'e>(pieces: impl IntoIterator<Item = Option<&'e Error>>) -> Outcome {
    let outcomes = pieces.into_iter().map(|error| error.map_or(Outcome::Applied, Error::outcome));
    outcomes
        .reduce(|all, next| if all == next { all } else { Outcome::Unknown })
        .unwrap_or(Outcome::NotApplied)
}

/// Merges `replies`. For [`Merge::ByKey`], `part_of_key` says which reply holds each key's element.
pub(crate) fn merge(
    policy: Merge,
    replies: Vec<Result<Bytes>>,
    part_of_key: &[usize],
) -> Result<Bytes> {
    if policy == Merge::OneSucceeded
        && let Some(frame) = replies.iter().flatten().next()
    {
        return Ok(frame.clone());
    }
    if let Some(error) = replies.iter().find_map(|reply| reply.as_ref().err()) {
        return Err(error
            .clone()
            .with_outcome(combined_outcome(replies.iter().map(|reply| reply.as_ref().err()))));
    }
    let frames: Vec<Bytes> = replies.into_iter().flatten().collect();
    combine(policy, &frames, part_of_key).map_err(|error| error.with_outcome(Outcome::Applied))
}

fn combine(policy: Merge, frames: &[Bytes], part_of_key: &[usize]) -> Result<Bytes> {
    let first =
        frames.first().ok_or_else(|| Error::new(ErrorKind::Unavailable, "no node is known"))?;
    let mut readers: Vec<_> = frames.iter().map(Reader::new).collect();
    match policy {
        Merge::AllSucceeded | Merge::OneSucceeded => Ok(first.clone()),
        Merge::AnyNotNil => {
            let found: Vec<_> = frames
                .iter()
                .filter(|frame| !matches!(Reader::new(frame).token(), Ok(Token::Null)))
                .collect();
            Ok(fastrand::choice(found).unwrap_or(first).clone())
        }
        Merge::Sum => {
            let sum = readers
                .iter_mut()
                .try_fold(0_i64, |sum, reply| Ok::<_, Error>(sum.saturating_add(reply.read()?)))?;
            Ok(integer(sum).into())
        }
        Merge::Min => least(&mut readers),
        Merge::ByKey => {
            readers.iter_mut().try_for_each(|reply| reply.array().map(drop))?;
            Ok(array(
                &part_of_key.iter().map(|&part| readers[part].raw()).collect::<Result<Vec<_>>>()?,
            ))
        }
        Merge::Concat | Merge::Union => {
            let (mut elements, mut seen) = (Vec::new(), HashSet::default());
            for reply in &mut readers {
                for _ in 0..reply.array()? {
                    let element = reply.raw()?;
                    if policy == Merge::Concat || seen.insert(element) {
                        elements.push(element);
                    }
                }
            }
            Ok(array(&elements))
        }
        Merge::SumByName => sum_by_name(&mut readers),
    }
}

fn least(replies: &mut [Reader<'_>]) -> Result<Bytes> {
    let (mut least, mut is_array) = (Vec::<i64>::new(), false);
    for reply in replies {
        let frame = reply.frame()?;
        is_array = matches!(Reader::new(&frame).token()?, Token::Array(_));
        let mut reply = Reader::new(&frame);
        for position in 0..if is_array { reply.array()? } else { 1 } {
            let number: i64 = reply.read()?;
            match least.get_mut(position) {
                Some(least) => *least = number.min(*least),
                None => least.push(number),
            }
        }
    }
    let numbers: Vec<_> = least.into_iter().map(integer).collect();
    Ok(if is_array { array(&numbers) } else { numbers.concat().into() })
}

fn sum_by_name(replies: &mut [Reader<'_>]) -> Result<Bytes> {
    let (mut names, mut sums) = (Vec::new(), HashMap::<&[u8], i64>::default());
    for (node, reply) in replies.iter_mut().enumerate() {
        // A name that was asked for twice comes twice from every node.
        let mut counted = HashSet::default();
        for _ in 0..reply.map()? {
            let (name, count) = (reply.raw()?, reply.read::<i64>()?);
            if node == 0 || !sums.contains_key(name) {
                names.push(name);
            }
            if counted.insert(name) {
                let sum = sums.entry(name).or_default();
                *sum = sum.saturating_add(count);
            }
        }
    }
    Ok(array(
        &names
            .into_iter()
            .flat_map(|name| [name.to_vec(), integer(sums[name])])
            .collect::<Vec<_>>(),
    ))
}

fn integer(number: i64) -> Vec<u8> {
    format!(":{number}\r\n").into_bytes()
}

pub(crate) fn array(elements: &[impl AsRef<[u8]>]) -> Bytes {
    let mut frame = format!("*{}\r\n", elements.len()).into_bytes();
    frame.reserve(elements.iter().map(|element| element.as_ref().len()).sum());
    for element in elements {
        frame.extend_from_slice(element.as_ref());
    }
    frame.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(policy: Merge, frames: &[&'static str], part_of_key: &[usize]) -> String {
        let replies =
            frames.iter().map(|frame| Ok(Bytes::from(frame.replace(' ', "\r\n")))).collect();
        String::from_utf8_lossy(&merge(policy, replies, part_of_key).unwrap()).replace("\r\n", " ")
    }

    #[test]
    fn each_policy_gives_what_one_server_would() {
        assert_eq!(merged(Merge::ByKey, &["*2 +a +c ", "*1 _ "], &[0, 1, 0]), "*3 +a _ +c ");
        assert_eq!(merged(Merge::Sum, &[":2 ", ":3 "], &[]), ":5 ");
        assert_eq!(merged(Merge::Min, &[":2 ", ":1 "], &[]), ":1 ");
        assert_eq!(merged(Merge::Min, &["*2 :1 :0 ", "*2 :1 :1 "], &[]), "*2 :1 :0 ");
        assert_eq!(merged(Merge::Concat, &["*1 +a ", "*0 ", "*1 +a "], &[]), "*2 +a +a ");
        assert_eq!(merged(Merge::Union, &["*1 +a ", "*2 +a +b "], &[]), "*2 +a +b ");
        assert_eq!(
            merged(Merge::SumByName, &["*4 +a :1 +b :0 ", "%2 +a :2 +b :5 "], &[]),
            "*4 +a :3 +b :5 "
        );
        assert_eq!(merged(Merge::AnyNotNil, &["_ ", "+k ", "$-1 "], &[]), "+k ");
    }

    #[test]
    fn a_partly_applied_command_is_never_called_not_applied() {
        let refused = || Err(Error::new(ErrorKind::Unavailable, "down"));
        let outcome = |replies| merge(Merge::Sum, replies, &[]).unwrap_err().outcome();
        assert_eq!(outcome(vec![refused(), Ok(":1\r\n".into())]), Outcome::Unknown);
        assert_eq!(outcome(vec![refused(), refused()]), Outcome::NotApplied);
    }
}
