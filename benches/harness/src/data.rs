//! The keys and values, built once so that the timed loops format nothing.
//!
//! Every key starts with `kwbench:`. Each value names its own key, so a reply that reaches the wrong
//! caller is noticed.

use std::sync::LazyLock;

use bytes::Bytes;

pub const KEY_COUNT: usize = 1_000;
pub const VALUE_BYTES: usize = 100;
pub const MEDIUM_BYTES: usize = 16 << 10;
/// The value that is read beside small ones is this many copies of [`LARGE_VALUE`].
pub const HUGE_VALUE_COPIES: usize = 8;
pub const HUGE_PIPELINE: usize = 2_000_000;
pub const HASH_FIELDS: usize = 50;
pub const LIST_LENGTH: usize = 100_000;
pub const STREAM_LENGTH: usize = 100;
/// The messages published at a time.
pub const BURST: usize = 1_000;

/// The keys in [`KEYS`], as `redis-benchmark -r` spells them.
pub const KEY_TEMPLATE: &str = "kwbench:__rand_int__";
/// The keys in [`KEYS`], as SCAN matches them.
pub const KEY_PATTERN: &str = "kwbench:0*";
pub const LARGE_KEY: &str = "kwbench:large";
pub const HASH_KEY: &str = "kwbench:hash";
pub const LIST_KEY: &str = "kwbench:list";
pub const STREAM_KEY: &str = "kwbench:stream";
pub const CHANNEL: &str = "kwbench:channel";
pub const FIELD: &str = "body";

pub static KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| texts(|n| format!("kwbench:{n:012}")));
pub static FIELDS: LazyLock<Vec<&str>> = LazyLock::new(|| texts(|n| format!("field:{n}")));
pub static TEXTS: LazyLock<Vec<&str>> = LazyLock::new(|| texts(|n| format!("{n:x<VALUE_BYTES$}")));
/// [`TEXTS`] as bytes.
pub static VALUES: LazyLock<Vec<Bytes>> =
    LazyLock::new(|| TEXTS.iter().map(|text| Bytes::from_static(text.as_bytes())).collect());
pub static LARGE_VALUE: LazyLock<Bytes> =
    LazyLock::new(|| (0..1 << 20).map(|n| (n % 251) as u8).collect());
/// Overlapping parts of one buffer, so that they differ and yet add nothing to the peak memory.
pub static MEDIUM_VALUES: LazyLock<Vec<Bytes>> = LazyLock::new(|| {
    let buffer = vec![0; KEY_COUNT + MEDIUM_BYTES].leak();
    fastrand::Rng::with_seed(0).fill(buffer);
    buffer.windows(MEDIUM_BYTES).take(KEY_COUNT).map(Bytes::from_static).collect()
});
/// [`KEYS`], again and again.
pub static HUGE_PIPELINE_KEYS: LazyLock<Vec<&str>> =
    LazyLock::new(|| KEYS.repeat(HUGE_PIPELINE / KEY_COUNT));

fn texts(text: fn(usize) -> String) -> Vec<&'static str> {
    (0..KEY_COUNT).map(|n| &*text(n).leak()).collect()
}
