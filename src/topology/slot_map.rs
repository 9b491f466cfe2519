//! Reads CLUSTER SLOTS and CLUSTER INFO, and decides whether a node's map replaces the one in use.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::identity::Id;
use super::layout::{LayoutMember, ShardLayout};
use crate::{Address, Error, ErrorKind, Reader, Result, Token, slot};

/// How long nodes must offer nothing better before a map that could not be confirmed is taken.
const DOUBT: Duration = Duration::from_secs(1);

/// The same for a map that is older or comes from a minority. It outlasts the default node timeout.
const GRAVE_DOUBT: Duration = Duration::from_secs(30);

/// One node's picture of a cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SlotMap {
    /// In the order of their first slots. No slot and no address appears twice.
    pub(crate) shards: Vec<ShardLayout>,
    /// Rises with every failover, where the servers keep one.
    pub(crate) epoch: u64,
    /// The node says that the cluster is down, as one in a minority does.
    pub(crate) down: bool,
    /// The nodes' ids, which outlive their addresses.
    pub(crate) ids: HashSet<Id>,
}

/// What to do with a map that a node offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Review {
    Adopt,
    /// It gives slots to this node with nothing to show that it is newer. Ask the node itself.
    Confirm(Address),
    /// It looks older or poorer than the one in use. Ask others.
    Doubt,
    /// It shares no node with the one in use.
    Stranger,
}

impl SlotMap {
    /// Reads the replies of the node at `from`. `info` may be an error, and `locate` is the user's
    /// address mapper.
    pub(crate) fn parse(
        slots: &Bytes,
        info: &Bytes,
        from: &Address,
        locate: impl Fn(Address) -> Address,
    ) -> Result<Self> {
        let mut reply = Reader::new(slots);
        let (mut ranges, mut ids) = (Vec::new(), HashSet::default());
        for _ in 0..reply.array()? {
            let fields = reply.array()?;
            if fields < 3 {
                return Err(malformed("a range has no node"));
            }
            let (first, last) = (reply.read::<u16>()?, reply.read::<u16>()?);
            if first > last || last >= slot::COUNT {
                return Err(malformed("a range of slots is out of bounds"));
            }
            let mut nodes = Vec::new();
            for _ in 2..fields {
                nodes.push(node(&mut reply, from, &locate, &mut ids)?);
            }
            ranges.push((first..=last, nodes));
        }
        let info = Reader::new(info).bytes().map(String::from_utf8_lossy).unwrap_or_default();
        let field = |name| info.lines().find_map(|line| line.strip_prefix(name));
        Ok(Self {
            epoch: field("cluster_current_epoch:").and_then(|it| it.parse().ok()).unwrap_or(0),
            down: field("cluster_state:") == Some("fail"),
            ids,
            ..Self::of_ranges(ranges)?
        })
    }

    /// From ranges, each with its primary and then its replicas.
    pub(crate) fn of_ranges(
        ranges: Vec<(RangeInclusive<u16>, Vec<Option<LayoutMember>>)>,
    ) -> Result<Self> {
        Ok(Self { shards: shards(ranges)?, ..Self::default() })
    }

    pub(crate) fn covered(&self) -> usize {
        self.shards.iter().flat_map(|shard| &shard.slots).map(ExactSizeIterator::len).sum()
    }

    /// Orders maps from the least to the most credible.
    pub(crate) fn merit(&self) -> impl Ord + use<> {
        (!self.shards.is_empty(), !self.down, self.epoch, self.covered())
    }

    /// A primary that has slots here which it lacks in `other`.
    fn gainer(&self, other: &Self) -> Option<&Address> {
        let before: HashMap<_, _> = other.owners().collect();
        let holds = |ranges: &[RangeInclusive<u16>], range: &RangeInclusive<u16>| {
            let candidate = ranges.get(ranges.partition_point(|it| it.end() < range.end()));
            candidate.is_some_and(|it| it.start() <= range.start())
        };
        let gains = |(address, ranges): &(&Address, &[RangeInclusive<u16>])| {
            !before.get(address).is_some_and(|had| ranges.iter().all(|range| holds(had, range)))
        };
        self.owners().find(gains).map(|(address, _)| address)
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = (&Address, &[RangeInclusive<u16>])> {
        self.shards.iter().filter_map(|it| Some((&it.primary.as_ref()?.address, &it.slots[..])))
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.shards.iter().flat_map(ShardLayout::addresses)
    }

    /// Judges the map that `from`, a node of the same cluster, offers against this one.
    pub(crate) fn review(&self, offer: &Self, from: &Address) -> Review {
        if offer.shards.is_empty() || self.outranks(offer) || offer.covered() < self.covered() {
            return Review::Doubt;
        }
        // An epoch spreads ahead of the change that raised it, so an equal one proves nothing.
        match offer.gainer(self) {
            Some(gainer)
                if offer.epoch == self.epoch && gainer != from && !self.shards.is_empty() =>
            {
                Review::Confirm(gainer.clone())
            }
            _ => Review::Adopt,
        }
    }

    /// Only a majority can raise the epoch, so a higher one counts even while the cluster is down.
    fn outranks(&self, offer: &Self) -> bool {
        offer.epoch < self.epoch
            || (offer.down && (offer.epoch == self.epoch || self.shards.is_empty()))
    }

    /// Whether to take `offer` after all, when nodes have offered nothing better for `doubted`.
    pub(crate) fn yields_to(&self, offer: &Self, doubted: Duration) -> bool {
        let limit = if self.outranks(offer) { GRAVE_DOUBT } else { DOUBT };
        !offer.shards.is_empty() && (self.shards.is_empty() || doubted >= limit)
    }

    /// Takes over `offer`. The epoch stays that of the last change of owners.
    pub(crate) fn adopt(&mut self, offer: Self) {
        let same_owners = self.owners().eq(offer.owners());
        *self = Self {
            epoch: if same_owners { self.epoch.min(offer.epoch) } else { offer.epoch },
            ..offer
        };
    }
}

fn malformed(why: &str) -> Error {
    Error::new(ErrorKind::Protocol, format!("the reply to CLUSTER SLOTS is malformed: {why}"))
}

/// `None` for a node that has no usable address yet.
fn node(
    reply: &mut Reader<'_>,
    from: &Address,
    locate: impl Fn(Address) -> Address,
    ids: &mut HashSet<Id>,
) -> Result<Option<LayoutMember>> {
    let fields = reply.array()?;
    if fields < 2 {
        return Err(malformed("a node has no port"));
    }
    let text = |bytes| str::from_utf8(bytes).map_err(|_| malformed("an address is not text"));
    let mut host = match reply.token()? {
        Token::Null => "",
        Token::Bytes(host) => text(host)?,
        _ => return Err(malformed("a host is not text")),
    };
    let port = reply.read::<u16>()?;
    let mut zone = None;
    if fields > 2 {
        ids.insert(Id::of(reply.raw()?));
    }
    if fields > 3 {
        for _ in 0..reply.map()? {
            match reply.bytes()? {
                // "?" is a host name that was never set, not the host that was asked.
                b"ip" if host == "?" => host = text(reply.bytes()?)?,
                b"availability-zone" => zone = Some(text(reply.bytes()?)?.to_owned()),
                _ => reply.skip()?,
            }
        }
    }
    (4..fields).try_for_each(|_| reply.skip())?;
    Ok(from
        .announcing(host, port)
        .map(|address| LayoutMember { zone, ..LayoutMember::new(locate(address)) }))
}

/// Gathers ranges by primary.
fn shards(
    mut ranges: Vec<(RangeInclusive<u16>, Vec<Option<LayoutMember>>)>,
) -> Result<Vec<ShardLayout>> {
    ranges.sort_by_key(|(range, _)| *range.start());
    if ranges.windows(2).any(|pair| pair[0].0.end() >= pair[1].0.start()) {
        return Err(malformed("two ranges overlap"));
    }
    let primaries = ranges.iter().filter_map(|(_, nodes)| nodes[0].as_ref());
    let mut placed: HashSet<_> = primaries.map(|node| node.address.clone()).collect();
    let (mut shards, mut index) = (Vec::new(), HashMap::default());
    for (range, nodes) in ranges {
        let mut nodes = nodes.into_iter();
        let Some(primary) = nodes.next().flatten() else { continue };
        let at = *index.entry(primary.address.clone()).or_insert(shards.len());
        if at == shards.len() {
            shards.push(ShardLayout {
                slots: Vec::new(),
                primary: Some(primary),
                replicas: Vec::new(),
            });
        }
        let shard = &mut shards[at];
        shard.replicas.extend(nodes.flatten().filter(|it| placed.insert(it.address.clone())));
        match shard.slots.last_mut() {
            Some(last) if last.end() + 1 == *range.start() => *last = *last.start()..=*range.end(),
            _ => shard.slots.push(range),
        }
    }
    for shard in &mut shards {
        shard.replicas.sort_by(|one, other| one.address.cmp(&other.address));
    }
    Ok(shards)
}
