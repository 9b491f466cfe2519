//! How a group learns addresses from its members, confirms them and forgets them.

use tokio::time::Instant;

use super::group::ReplicationGroup;
use super::known::AddressSource;
use super::membership::{Evidence, Responder};
use crate::Address;
use crate::discovery::probe::{Presence, ProbeHistory};
use crate::topology::ServerInfo;

/// Confirms what the latest answers allow, and returns the new addresses that they lead to.
/// `locate` turns an address that the first announced into one that can be dialled.
pub(crate) fn crawl(
    group: &mut ReplicationGroup,
    probes: &ProbeHistory,
    now: Instant,
    locate: impl Fn(&Address, &Address) -> Address,
) -> Vec<Address> {
    confirm_members(group, probes, now);
    let mut leads = Vec::new();
    let evidence = Evidence { group, probes, now };
    for Responder { address, known, seen } in evidence.answers().filter(|it| it.known.trusted) {
        // What a server names after it has left the group is forgotten along with it.
        let relevant = if known.is_given() { now } else { known.relevant };
        let info = &seen.report.info;
        let replicas = info.replicas.iter().filter(|_| !group.explicit);
        leads.extend(replicas.map(|it| (it.address.clone(), AddressSource::Listed, relevant)));
        let upstreams = upstreams(info, probes, now, |announced| locate(address, announced));
        leads.extend(upstreams.into_iter().map(|(address, origin)| (address, origin, relevant)));
    }
    leads.retain(|(address, origin, relevant)| group.add(address, *origin, *relevant));
    leads.into_iter().map(|(address, ..)| address).collect()
}

/// Works out afresh which addresses lead to servers of the group.
fn confirm_members(group: &mut ReplicationGroup, probes: &ProbeHistory, now: Instant) {
    for (address, known) in &mut group.known {
        known.trusted = false;
        let answer = probes.current(address, now).map(|seen| Responder { address, known, seen });
        group.trust.note(address, &answer.map_or_else(Vec::new, |answer| answer.ids()));
        if answer.is_some_and(|it| it.is_a_copy() && group.trust.knows(&Vec::from_iter(it.runs())))
        {
            group.trust.note_capture(address);
        }
    }
    loop {
        let evidence = Evidence { group, probes, now };
        let confirmed =
            evidence.answers().filter(|it| !it.known.trusted && evidence.vouches_for(*it));
        let confirmed: Vec<_> = confirmed.map(|answer| answer.address.clone()).collect();
        if confirmed.is_empty() {
            return;
        }
        for address in &confirmed {
            if let Some((known, seen)) = group.known.get_mut(address).zip(probes.last(address)) {
                let (info, sent) = (&seen.report.info, seen.report.sent);
                (known.trusted, known.identity, known.confirmed) =
                    (true, info.identity(), Some(sent));
                let answer = Responder { address, known, seen };
                let history = info.replid.filter(|_| !answer.kept_its_upstream());
                group.trust.extend(answer.runs().chain(history), now);
            }
        }
    }
}

/// The addresses at which a replica's upstream may be found.
fn upstreams(
    info: &ServerInfo,
    probes: &ProbeHistory,
    now: Instant,
    locate: impl Fn(&Address) -> Address,
) -> Vec<(Address, AddressSource)> {
    let Some(upstream) = info.upstream.clone() else { return Vec::new() };
    let announced = info.announced_upstream.as_ref().filter(|_| info.dragonfly);
    let Some((host, port)) = announced.and_then(|it| it.host().zip(it.port())) else {
        return vec![(upstream, AddressSource::Upstream)];
    };
    // Dragonfly's operator replicates through the admin port. The server there tells its client
    // port; where it is closed to us, the replica's own is the best guess.
    let client_port = match probes.presence(&upstream, now) {
        Some(Presence::Answering) => probes.last(&upstream).and_then(|it| it.report.info.port),
        Some(_) => info.port,
        None => None,
    };
    let front = client_port.filter(|client_port| *client_port != port);
    let front = front.map(|port| (locate(&Address::tcp(host, port)), AddressSource::Upstream));
    front.into_iter().chain([(upstream, AddressSource::DragonflyUpstream(port))]).collect()
}
