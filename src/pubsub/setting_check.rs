//! Keeps the state told of the `notify-keyspace-events` behind one subscriber connection.
//!
//! A server confirms a subscription whatever the setting is, and announces no change to it. So it is
//! read before each keyspace subscription is sent, and again every `ping_interval`. The question
//! takes the node's control connection, since a RESP2 subscriber cannot ask it.

use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::Instant;

use super::keyspace::Setting;
use super::state::PubSubState;
use super::topic_state::ConnId;
use crate::node::NodeRegistry;
use crate::{Address, Error, ErrorKind, Result};

pub(super) enum SettingCheck {
    Idle,
    Due(Instant),
    Asked(BoxFuture<'static, Result<Option<Setting>>>),
    Answered(Result<Option<Setting>>),
}

impl SettingCheck {
    /// Ready when an answer has just come.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Self::Asked(question) = self else { return Poll::Pending };
        question.poll_unpin(cx).map(|answer| *self = Self::Answered(answer))
    }

    /// Passes an answer on, asks if that is due, and says when to come back.
    pub(super) fn tend(
        &mut self,
        registry: &NodeRegistry,
        state: &mut PubSubState,
        conn: ConnId,
        address: &Address,
        now: Instant,
    ) -> Option<Instant> {
        let due = match self {
            Self::Asked(_) => return None,
            Self::Idle => None,
            Self::Due(due) => Some(*due),
            Self::Answered(answer) => {
                // Each refusal would add to the server's ACL log.
                let repeats = state.learn_setting(conn, answer) && !matches!(answer, Ok(None));
                repeats.then(|| now + registry.config().ping_interval)
            }
        };
        if !state.take_setting_due(conn) && due.is_none_or(|due| now < due) {
            *self = due.map_or(Self::Idle, Self::Due);
            return due;
        }
        let table = registry.table();
        let server = table.targets().find(|server| server.node.address() == address);
        let (node, timeout) = (server.map(|it| it.node.clone()), registry.config().connect_timeout);
        *self = Self::Asked(Box::pin(async move {
            let unknown = || Error::new(ErrorKind::Unavailable, "the server has left the topology");
            Setting::of(&*node.ok_or_else(unknown)?, timeout).await
        }));
        None
    }
}
