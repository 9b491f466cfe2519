//! The rows of the table. Adding one for an existing workload is one line here.

use harness::{Layout, Runtime, Workload};

#[derive(Clone, Copy)]
pub struct Row {
    pub name: &'static str,
    pub about: &'static str,
    pub workload: Workload,
    pub tasks: usize,
    pub layout: Layout,
    pub runtime: Runtime,
}

impl Row {
    /// Whether the row means nothing if the primaries end up serving its reads.
    pub fn spares_primaries(&self) -> bool {
        self.workload == Workload::CacheHit
            || self.workload == Workload::Get && self.layout.has_replicas()
    }

    const fn on(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    const fn with(self, runtime: Runtime) -> Self {
        Self { runtime, ..self }
    }
}

const fn row(name: &'static str, workload: Workload, tasks: usize, about: &'static str) -> Row {
    Row { name, about, workload, tasks, layout: Layout::Single, runtime: Runtime::Workers(1) }
}

#[rustfmt::skip]
pub static ROWS: &[Row] = {
    use {Layout::*, Runtime::*, Workload::*};
    &[
        row("mixed-1", Mixed, 1, "80% GET and 20% SET of 100 bytes, 1 task"),
        row("mixed-2", Mixed, 2, "the mix, 2 tasks"),
        row("mixed-4", Mixed, 4, "the mix, 4 tasks"),
        row("mixed-8", Mixed, 8, "the mix, 8 tasks"),
        row("mixed-16", Mixed, 16, "the mix, 16 tasks"),
        row("mixed-16-two-workers", Mixed, 16, "the mix, 16 tasks, two workers").with(Workers(2)),
        row("mixed-64", Mixed, 64, "the mix, 64 tasks"),
        row("mixed-256", Mixed, 256, "the mix, 256 tasks"),
        row("mixed-512", Mixed, 512, "the mix, 512 tasks"),
        row("current-thread", Mixed, 256, "the mix, 256 tasks, current-thread runtime").with(CurrentThread),
        row("two-workers", Mixed, 256, "the mix, 256 tasks, two workers").with(Workers(2)),
        row("raw", Raw, 256, "the mix as raw commands, 256 tasks"),
        row("open-loop", OpenLoop { per_second: 100_000 }, 1, "the mix, arriving at 100,000 a second"),
        row("spans", Spans, 256, "the mix, 256 tasks; keyway opens a span for each call"),
        row("metrics", Metrics, 256, "the mix, 256 tasks; keyway records metrics"),
        row("handlers", Handler, 32, "two GETs in turn and 10 µs of work, 32 tasks; counts handlers"),
        row("handlers-two-workers", Handler, 32, "the same handlers, two workers").with(Workers(2)),
        row("medium-values", MediumValues, 16, "the mix with values of 16 KiB, 16 tasks"),
        row("large-get", LargeGet, 1, "GET of 1 MiB, 1 task"),
        row("large-set", LargeSet, 1, "SET of 1 MiB, 1 task"),
        row("beside-large", BesideLarge, 8, "GET of 100 bytes, 8 tasks, while 2 more GET 8 MiB; counts the small ones"),
        row("pipeline", Pipeline, 1, "pipelines of 1,000 GETs, 1 task; counts commands"),
        row("huge-pipeline", HugePipeline, 1, "pipelines of 2,000,000 GETs, 1 task, for peak memory; counts commands"),
        row("hgetall", Hgetall, 64, "HGETALL of 50 fields, 64 tasks"),
        row("hgetall-borrowed", HgetallBorrowed, 64, "the same, with each field visited as `&str`"),
        row("lrange", Lrange, 1, "LRANGE of 100,000 elements, 1 task"),
        row("lrange-borrowed", LrangeBorrowed, 1, "the same, with each element visited as `&str`"),
        row("transaction", Transaction, 64, "MULTI, SET, GET, EXEC, 64 tasks; counts transactions"),
        row("script", Script, 64, "a short script, 64 tasks"),
        row("scan", Scan, 1, "SCAN of 1,000 keys in pages of 100, 1 task; counts keys"),
        row("blocking-pop", BlockingPop, 16, "BLPOP met by an LPUSH, 16 tasks; counts pairs"),
        row("stream-add", StreamAdd, 64, "XADD, 64 tasks"),
        row("stream-read", StreamRead, 8, "XREAD of 100 entries, 8 tasks"),
        row("receive", Receive, 1, "one subscriber, bursts of 1,000; counts messages"),
        row("cache-hit", CacheHit, 1, "client-side cache hits, one thread"),
        row("cache-hit-two-workers", CacheHit, 2, "client-side cache hits, two threads").with(Workers(2)),
        row("get-1", Get, 1, "GET of 100 bytes, 1 task"),
        row("cache-aside-1", CacheAside, 1, "cache-aside hits on keys that this process put, 1 task"),
        row("get-256", Get, 256, "GET of 100 bytes, 256 tasks"),
        row("cache-aside-256", CacheAside, 256, "cache-aside hits on keys that this process put, 256 tasks"),
        row("tls", Mixed, 256, "the mix over TLS, 256 tasks").on(Tls),
        row("replica", Get, 256, "GET from one replica, 256 tasks").on(Replicated),
        row("replica-mixed", Mixed, 256, "the mix with reads from one replica, 256 tasks").on(Replicated),
        row("cluster", Mixed, 256, "the mix on 3 shards, 256 tasks").on(Cluster),
        row("cluster-two-workers", Mixed, 256, "the mix on 3 shards, 256 tasks, two workers").on(Cluster).with(Workers(2)),
        row("cluster-pipeline", Pipeline, 1, "pipelines of 1,000 GETs across slots, 1 task; counts commands").on(Cluster),
        row("cluster-mget", Mget, 1, "MGET of 1,000 keys across slots, 1 task").on(Cluster),
        row("cluster-replica", Get, 256, "GET from the replicas of 3 shards, 256 tasks").on(ReplicatedCluster),
    ]
};
