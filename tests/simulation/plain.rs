//! The control: one ordinary connection to the primary, which pipelines calls and times them out.

use std::time::Duration;

use futures::future::join;
use keyway::Outcome;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::network::{address, connect};
use crate::status::{array, bulk};
use crate::world::SECRET;

#[derive(Clone)]
pub struct PlainConnection(mpsc::UnboundedSender<(String, oneshot::Sender<String>)>);

impl PlainConnection {
    pub async fn open(client: usize) -> Self {
        let (reader, mut writer) = tokio::io::split(connect(client, address(0)).await.unwrap());
        let (calls, mut queued) = mpsc::unbounded_channel::<(String, oneshot::Sender<_>)>();
        let (sent, mut callers) = mpsc::unbounded_channel();
        let write = async move {
            writer.write_all(array(["AUTH", SECRET].map(bulk)).as_bytes()).await.unwrap();
            while let Some((command, caller)) = queued.recv().await {
                sent.send(caller).unwrap();
                writer.write_all(command.as_bytes()).await.unwrap();
            }
        };
        let read = async move {
            let mut lines = BufReader::new(reader).lines();
            // Replies are bulk strings of one line, which begins with a number.
            while let Ok(Some(line)) = lines.next_line().await {
                if line.starts_with(|first: char| first.is_ascii_digit()) {
                    drop(callers.recv().await.unwrap().send(line));
                }
            }
        };
        tokio::spawn(join(write, read));
        Self(calls)
    }

    pub fn call(
        &self,
        words: Vec<String>,
        limit: Duration,
    ) -> impl Future<Output = Result<Option<String>, (Outcome, String)>> + use<> {
        let (caller, reply) = oneshot::channel();
        self.0.send((array(words.iter().map(bulk)), caller)).unwrap();
        async move {
            let reply = timeout(limit, reply).await;
            reply.map(Result::ok).map_err(|late| (Outcome::Unknown, late.to_string()))
        }
    }
}
