//! Reads what a node says of its own slots in CLUSTER NODES, the one reply that shows migrations.

use foldhash::HashMap;
use rangemap::RangeSet;

use crate::{Address, Error, ErrorKind, Result, slot};

/// The slots whose keys a node holds, in whole or in part.
#[derive(Debug, Default)]
pub(crate) struct OwnedSlots {
    pub(crate) owned: RangeSet<u16>,
    /// Owned slots whose keys are leaving one by one, and where to.
    pub(crate) migrating: HashMap<u16, Address>,
    /// Slots whose keys are arriving, each with the `epoch` of the node that they come from.
    pub(crate) importing: HashMap<u16, u64>,
    /// Rises when the node takes a slot from another.
    pub(crate) epoch: u64,
}

/// One node's line.
struct NodeLine<'t> {
    endpoint: &'t str,
    flags: &'t str,
    epoch: u64,
    slots: &'t str,
}

impl OwnedSlots {
    /// Reads the reply of the node at `from`. `locate` is the user's address mapper.
    pub(crate) fn parse(
        text: &str,
        from: &Address,
        locate: impl Fn(Address) -> Address,
    ) -> Result<Self> {
        Self::read(text, from, locate).ok_or_else(|| {
            Error::new(ErrorKind::Protocol, "the reply to CLUSTER NODES is malformed")
                .with_node(from)
        })
    }

    fn read(text: &str, from: &Address, locate: impl Fn(Address) -> Address) -> Option<Self> {
        let is_own = |line: &&str| line.split(' ').nth(2).is_some_and(|it| it.contains("myself"));
        let own = NodeLine::parse(text.lines().find(is_own)?)?;
        let mut claim = Self { epoch: own.epoch, ..Self::default() };
        let number = |text: &str| text.parse().ok().filter(|slot| *slot < slot::COUNT);
        let mut peers = None::<HashMap<&str, &str>>;
        for word in own.slots.split_whitespace() {
            let Some(transfer) = word.strip_prefix('[') else {
                let (first, last) = word.split_once('-').unwrap_or((word, word));
                let range = number(first)?..number(last)? + 1;
                claim.owned.insert(Some(range).filter(|range| !range.is_empty())?);
                continue;
            };
            let (slot, rest) = transfer.strip_suffix(']')?.split_once('-')?;
            let (direction, id) = rest.split_once('-')?;
            let by_id = || text.lines().filter_map(|line| Some((line.split(' ').next()?, line)));
            let peer = NodeLine::parse(peers.get_or_insert_with(|| by_id().collect()).get(id)?)?;
            if direction == "<" {
                claim.importing.insert(number(slot)?, peer.epoch);
            } else {
                let by_name = own.is_reached_by_name(from, &locate);
                claim.migrating.insert(number(slot)?, locate(peer.address(from, by_name)?));
            }
        }
        Some(claim)
    }
}

/// The primaries without slots in the reply of the node at `from`. No slot map lists them, yet they
/// hold the keys of a first slot that is on its way.
pub(crate) fn primaries_without_slots(
    text: &str,
    from: &Address,
    locate: impl Fn(Address) -> Address,
) -> Vec<Address> {
    let lines: Vec<_> = text.lines().filter_map(NodeLine::parse).collect();
    let by_name = lines.iter().any(|line| line.is_reached_by_name(from, &locate));
    let is_empty = |line: &&NodeLine<'_>| line.flags == "master" && line.slots.trim().is_empty();
    lines
        .iter()
        .filter(is_empty)
        .filter_map(|line| line.address(from, by_name))
        .map(locate)
        .collect()
}

impl<'t> NodeLine<'t> {
    /// `id endpoint flags primary ping pong epoch link slots...`; an id may be empty.
    fn parse(line: &'t str) -> Option<Self> {
        let mut words = line.splitn(9, ' ');
        let endpoint = words.nth(1)?;
        let flags = words.next()?;
        let epoch = words.nth(3)?.parse().ok()?;
        Some(Self { endpoint, flags, epoch, slots: words.nth(1).unwrap_or_default() })
    }

    /// Whether this is the line of the node at `from`, by its name. Its peers are then reached by
    /// theirs.
    fn is_reached_by_name(&self, from: &Address, locate: impl Fn(Address) -> Address) -> bool {
        self.flags.contains("myself") && self.address(from, true).map(locate).as_ref() == Some(from)
    }

    /// From `ip:port@bus[,hostname[,...]]`.
    fn address(&self, from: &Address, by_name: bool) -> Option<Address> {
        let mut parts = self.endpoint.split(',');
        let (ip, port) = parts.next()?.split('@').next()?.rsplit_once(':')?;
        let name = parts.next().filter(|name| by_name && !name.is_empty());
        from.announcing(name.unwrap_or(ip), port.parse().ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODES: &str = "\
        b ::1:7001@17001,b.test master - 0 0 9 connected 100-16383\n\
        a ::1:7000@17000,a.test myself,master - 0 0 4 connected 0-98 99 [7->-b] [100-<-b]\n";

    fn parse(text: &str, host: &str) -> Result<OwnedSlots> {
        OwnedSlots::parse(text, &Address::tcp(host, 7000), |address| address)
    }

    #[test]
    fn a_node_shows_its_slots_and_their_migrations() {
        let claim = parse(NODES, "::1").unwrap();
        assert_eq!(claim.owned, RangeSet::from_iter(Some(0..100)));
        assert_eq!((claim.epoch, claim.importing[&100]), (4, 9));
        assert_eq!(claim.migrating[&7], Address::tcp("::1", 7001));
        assert_eq!(parse(NODES, "a.test").unwrap().migrating[&7], Address::tcp("b.test", 7001));
    }

    #[test]
    fn a_replica_claims_nothing() {
        assert!(parse("a h:1@1 myself,slave  0 0 0 connected\r\n", "h").unwrap().owned.is_empty());
    }

    #[test]
    fn malformed_replies_are_errors() {
        for slots in ["9-1", "16384", "x", "[1->-nobody]", "[1"] {
            let text = format!("a h:1@1 myself,master - 0 0 0 connected {slots}");
            assert_eq!(parse(&text, "h").unwrap_err().kind(), ErrorKind::Protocol, "{slots}");
        }
        assert!(parse("", "h").is_err());
    }
}
