//! Lists. An index counts from 0 at the left, or from -1 at the right.

use super::vocabulary::*;

kinds!(PopOptions: lpop, MPopOptions: lmpop, LPosOptions: lpos);

commands! {
    /// Adds each element at the left, and gives the length afterwards.
    fn lpush(key: impl ToArg, elements: impl ToArgs) -> u64
        = "LPUSH".key(key).list(elements).or_send(spec!("LLEN"));
    /// Adds each element at the right, and gives the length afterwards.
    fn rpush(key: impl ToArg, elements: impl ToArgs) -> u64
        = "RPUSH".key(key).list(elements).or_send(spec!("LLEN"));
    /// Like `lpush`, but does not create the list.
    fn lpushx(key: impl ToArg, elements: impl ToArgs) -> u64
        = "LPUSHX".key(key).list(elements).or_send(spec!("LLEN"));
    /// Like `rpush`, but does not create the list.
    fn rpushx(key: impl ToArg, elements: impl ToArgs) -> u64
        = "RPUSHX".key(key).list(elements).or_send(spec!("LLEN"));
    /// Takes the leftmost element.
    fn lpop<T>(key: impl ToArg) -> Option<T>, PopOptions = "LPOP".key(key);
    /// Takes the rightmost element.
    fn rpop<T>(key: impl ToArg) -> Option<T>, PopOptions = "RPOP".key(key);
    /// Takes from the first list that is not empty, and gives its key too. Redis 7.
    fn lmpop<K, T>(keys: impl ToArgs, end: End) -> Option<(K, Vec<T>)>, MPopOptions
        = "LMPOP".counted_keys(keys).arg(end).or(NIL);
    /// Moves an element from one end of `source` to one end of `destination`, and gives it.
    fn lmove<T>(source: impl ToArg, destination: impl ToArg, from: End, to: End) -> Option<T>
        = "LMOVE".key(source).key(destination).arg(from).arg(to);

    /// The number of elements.
    fn llen(key: impl ToArg) -> u64 = "LLEN".key(key);
    /// The elements from `start` to `stop`, both included. `0, -1` is all of them.
    fn lrange<T>(key: impl ToArg, start: i64, stop: i64) -> Vec<T>
        = "LRANGE".key(key).arg(start).arg(stop);
    /// The element at `index`.
    fn lindex<T>(key: impl ToArg, index: i64) -> Option<T> = "LINDEX".key(key).arg(index);
    /// The index of the first element that equals `element`.
    fn lpos(key: impl ToArg, element: impl ToArg) -> Option<u64>, LPosOptions
        = "LPOS".key(key).arg(element);
    /// Overwrites the element at `index`, which must exist.
    fn lset(key: impl ToArg, index: i64, element: impl ToArg) -> ()
        = "LSET".key(key).arg(index).arg(element);
    /// Inserts `element` beside the first `pivot`, and gives the new length if there is a pivot.
    fn linsert(key: impl ToArg, side: Side, pivot: impl ToArg, element: impl ToArg) -> Option<u64>
        = "LINSERT".key(key).arg(side).arg(pivot).arg(element)
        => |reply| Ok(u64::try_from(reply.read::<i64>()?).ok().filter(|len| *len > 0));
    /// Removes elements that equal `element`, and gives their number: `count` of them from the
    /// left, from the right if `count` is negative, or all if it is zero.
    fn lrem(key: impl ToArg, count: i64, element: impl ToArg) -> u64
        = "LREM".key(key).arg(count).arg(element);
    /// Keeps only the elements from `start` to `stop`, both included.
    fn ltrim(key: impl ToArg, start: i64, stop: i64) -> () = "LTRIM".key(key).arg(start).arg(stop);

    /// Takes the leftmost element of the first list that has one within `wait`, with its key.
    ///
    /// An element is lost if the call is dropped while the reply is on its way. `blmove` and
    /// streams keep it on the server.
    fn blpop<K, T>(keys: impl ToArgs, wait: Duration) -> Option<(K, T)>
        = "BLPOP".key_list(keys).wait(wait);
    /// Like `blpop`, from the right.
    fn brpop<K, T>(keys: impl ToArgs, wait: Duration) -> Option<(K, T)>
        = "BRPOP".key_list(keys).wait(wait);
    /// Like `lmpop`, but waits up to `wait` for an element. Redis 7.
    fn blmpop<K, T>(keys: impl ToArgs, end: End, wait: Duration) -> Option<(K, Vec<T>)>, MPopOptions
        = "BLMPOP".wait(wait).counted_keys(keys).arg(end);
    /// Like `lmove`, but waits up to `wait` for an element.
    fn blmove<T>(source: impl ToArg, destination: impl ToArg, from: End, to: End, wait: Duration)
        -> Option<T>
        = "BLMOVE".key(source).key(destination).arg(from).arg(to).wait(wait);
}

options! {
    impl[T: FromReply] Option<T>, [PopOptions] {
        /// Takes up to `count`.
        fn count(count: usize) -> Vec<T> = .arg(count);
    }
    impl[R] R, [MPopOptions] {
        /// Takes up to `count` rather than one.
        fn count(count: usize) = .once(Group::Count).positive("COUNT", count);
    }
    impl[R] R, [LPosOptions] {
        /// Starts at this match: 2 is the second from the left, and -1 the first from the right.
        fn rank(rank: i64) = .named("RANK", rank);
        /// Looks at no more than `len` elements.
        fn max_len(len: usize) = .positive("MAXLEN", len);
    }
    impl[] Option<u64>, [LPosOptions] {
        /// Gives up to `count` matches.
        fn count(count: usize) -> Vec<u64> = .positive("COUNT", count);
        /// Gives every match.
        fn all() -> Vec<u64> = .named("COUNT", 0);
    }
}

words! {
    /// An end of a list. See [`lmove`](fn@lmove).
    enum End {
        /// The head, at index 0.
        Left = "LEFT",
        /// The tail, at index -1.
        Right = "RIGHT",
    }

    /// A side of an element. See [`linsert`](fn@linsert).
    enum Side {
        /// To its left.
        Before = "BEFORE",
        /// To its right.
        After = "AFTER",
    }
}
