//! Tasks that keep large replies coming on the client under test. Their calls are not counted.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Result;
use tokio::task::JoinSet;

use crate::{Adapter, data::*, step::large_get};

const TASKS: usize = 2;

pub(crate) struct LargeReaders {
    stop: Arc<AtomicBool>,
    tasks: JoinSet<Result<()>>,
}

impl LargeReaders {
    pub(crate) fn start(client: &impl Adapter) -> Self {
        let (stop, mut tasks) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
        for _ in 0..TASKS {
            let (mut client, stop) = (client.clone(), stop.clone());
            tasks.spawn(async move {
                while !stop.load(Relaxed) {
                    large_get(&mut client, HUGE_VALUE_COPIES, fastrand::usize(..KEY_COUNT)).await?;
                }
                Ok(())
            });
        }
        Self { stop, tasks }
    }

    /// Fails if any of their calls did, since the small calls then had the client to themselves.
    pub(crate) async fn finish(mut self) -> Result<()> {
        self.stop.store(true, Relaxed);
        while let Some(finished) = self.tasks.join_next().await {
            finished??;
        }
        Ok(())
    }
}
