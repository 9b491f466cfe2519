//! How a group learns addresses from its members, confirms them and forgets them.

use std::time::Instant;

use super::{
    Group, Origin, Post,
    vouch::{Answer, Evidence},
};
use crate::{
    Address,
    topology::{Info, Presence, Roster, trust::FORGET_AFTER},
};

/// Bounds the connections that servers' announcements can cause.
const MAX_ADDRESSES: usize = 1024;

impl Group {
    /// Returns whether the address is new.
    pub(super) fn add(&mut self, address: &Address, origin: Origin, relevant: Instant) -> bool {
        if let Some(post) = self.posts.get_mut(address) {
            post.origin = post.origin.min(origin);
            post.relevant = post.relevant.max(relevant);
            return false;
        }
        let has_room = self.posts.len() < MAX_ADDRESSES || origin <= Origin::Explicit;
        has_room && self.posts.insert(address.clone(), Post::new(origin, relevant)).is_none()
    }

    /// Confirms what the latest answers allow, and returns the new addresses that they lead to.
    /// `locate` turns an address that the first announced into one that can be dialled.
    pub(crate) fn crawl(
        &mut self,
        roster: &Roster,
        now: Instant,
        locate: impl Fn(&Address, &Address) -> Address,
    ) -> Vec<Address> {
        self.confirm_members(roster, now);
        let mut leads = Vec::new();
        let evidence = Evidence { group: self, roster, now };
        for Answer { address, post, seen } in evidence.answers().filter(|it| it.post.trusted) {
            // What a server names after it has left the group is forgotten along with it.
            let relevant = if post.is_given() { now } else { post.relevant };
            let info = &seen.report.info;
            let replicas = info.replicas.iter().filter(|_| !self.explicit);
            leads.extend(replicas.map(|it| (it.address.clone(), Origin::Listed, relevant)));
            let upstreams = upstreams(info, roster, now, |announced| locate(address, announced));
            leads
                .extend(upstreams.into_iter().map(|(address, origin)| (address, origin, relevant)));
        }
        leads.retain(|(address, origin, relevant)| self.add(address, *origin, *relevant));
        leads.into_iter().map(|(address, ..)| address).collect()
    }

    /// Works out afresh which addresses lead to servers of the group.
    fn confirm_members(&mut self, roster: &Roster, now: Instant) {
        for (address, post) in &mut self.posts {
            post.trusted = false;
            let answer = roster.current(address, now).map(|seen| Answer { address, post, seen });
            self.trust.note(address, &answer.map_or_else(Vec::new, |answer| answer.ids()));
            if answer
                .is_some_and(|it| it.is_a_copy() && self.trust.knows(&Vec::from_iter(it.runs())))
            {
                self.trust.note_capture(address);
            }
        }
        loop {
            let evidence = Evidence { group: self, roster, now };
            let confirmed =
                evidence.answers().filter(|it| !it.post.trusted && evidence.vouches_for(*it));
            let confirmed: Vec<_> = confirmed.map(|answer| answer.address.clone()).collect();
            if confirmed.is_empty() {
                return;
            }
            for address in &confirmed {
                if let Some((post, seen)) = self.posts.get_mut(address).zip(roster.last(address)) {
                    let (info, sent) = (&seen.report.info, seen.report.sent);
                    (post.trusted, post.identity, post.confirmed) =
                        (true, info.identity(), Some(sent));
                    let answer = Answer { address, post, seen };
                    let history = info.replid.filter(|_| !answer.kept_its_upstream());
                    self.trust.extend(answer.runs().chain(history), now);
                }
            }
        }
    }

    pub(super) fn forget(&mut self, now: Instant) {
        // While there is no primary, any address may be the way back to the group.
        if self.incumbent.as_ref().is_some_and(|incumbent| incumbent.lost.is_none()) {
            self.posts.retain(|_, post| {
                post.is_given() || now.saturating_duration_since(post.relevant) < FORGET_AFTER
            });
        }
    }
}

/// The addresses at which a replica's upstream may be found.
fn upstreams(
    info: &Info,
    roster: &Roster,
    now: Instant,
    locate: impl Fn(&Address) -> Address,
) -> Vec<(Address, Origin)> {
    let Some(upstream) = info.upstream.clone() else { return Vec::new() };
    let announced = info.announced_upstream.as_ref().filter(|_| info.dragonfly);
    let Some((host, port)) = announced.and_then(|it| it.host().zip(it.port())) else {
        return vec![(upstream, Origin::Upstream)];
    };
    // Dragonfly's operator replicates through the admin port. The server there tells its client
    // port; where it is closed to us, the replica's own is the best guess.
    let client_port = match roster.presence(&upstream, now) {
        Some(Presence::Answering) => roster.last(&upstream).and_then(|it| it.report.info.port),
        Some(_) => info.port,
        None => None,
    };
    let front = client_port.filter(|client_port| *client_port != port);
    let front = front.map(|port| (locate(&Address::tcp(host, port)), Origin::Upstream));
    front.into_iter().chain([(upstream, Origin::DragonflyUpstream(port))]).collect()
}
