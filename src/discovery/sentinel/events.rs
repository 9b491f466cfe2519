//! The subscription to one sentinel's failover events. An event only prompts a refresh.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::connection::{
    Connection, ConnectionKind, Connector, Listener, SendOptions, ServerHello,
};
use crate::resp::Args;
use crate::topology::{Id, Identity};
use crate::{Address, Reader};

/// The leader promotes a replica a moment after `+elected-leader`, and starts to name it with
/// `+promoted-slave`. Its `+switch-master` comes only after the replicas have been re-pointed.
const CHANNELS: [&str; 3] = ["+elected-leader", "+promoted-slave", "+switch-master"];

pub(super) struct SentinelEvents {
    connection: Connection,
    /// The socket on which the channels were last asked for.
    subscribed: Option<Id>,
}

/// Wakes discovery when a socket opens and on each confirmation and event.
struct Bell(Arc<Notify>);

impl SentinelEvents {
    pub(super) fn new(connector: &Connector, address: &Address, bell: Arc<Notify>) -> Self {
        let listener = Arc::new(Bell(bell));
        let connection = Connection::new(connector, address, ConnectionKind::Subscriber, listener);
        connection.want();
        Self { connection, subscribed: None }
    }

    /// Subscribes if the socket is new. Call it when the sentinel has answered as one of
    /// ours.
    pub(super) fn keep_up(&mut self) {
        let socket = self.connection.open_hello().map(|hello| hello.socket);
        if socket.is_some() && socket != self.subscribed {
            let options = SendOptions::internal(Instant::now(), Identity::UNKNOWN);
            let sent = self.connection.submit(options, |writer| {
                CHANNELS.iter().for_each(|channel| writer.push(&Args::of(["SUBSCRIBE", channel])));
            });
            self.subscribed = socket.filter(|_| sent.is_ok());
        }
    }
}

impl Listener for Bell {
    fn opened(&self, _hello: &ServerHello) {
        self.0.notify_one();
    }

    fn sift(&self, frames: &[Bytes], replies: &mut Vec<Bytes>) {
        for frame in frames {
            let mut reader = Reader::new(frame);
            let kind = reader.array().and_then(|_| reader.bytes()).unwrap_or_default();
            if matches!(kind, b"message" | b"subscribe") {
                self.0.notify_one();
            }
            replies.extend((kind != b"message").then(|| frame.clone()));
        }
    }
}
