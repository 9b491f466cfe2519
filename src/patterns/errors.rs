//! What the patterns make of a failure.

use crate::{Client, Error, ErrorKind};

/// Whether `error` is about the state of a deployment, and not about the command that met it.
pub(super) fn is_outage(error: &Error) -> bool {
    use ErrorKind::{Connection, Redirect, Timeout, Unavailable};
    matches!(error.kind(), Connection | Redirect | Timeout | Unavailable)
        || matches!(
            cause(error),
            Some("BUSY" | "CLUSTERDOWN" | "LOADING" | "MASTERDOWN" | "READONLY" | "TRYAGAIN")
        )
        || spares_reads(error)
}

/// Whether `error` comes from a server that refuses writes for now but still serves reads.
pub(super) fn spares_reads(error: &Error) -> bool {
    matches!(cause(error), Some("MISCONF" | "NOREPLICAS" | "OOM"))
}

/// Whether `error` comes from a server that is at `maxmemory`, and so takes only the writes that
/// need no memory.
pub(super) fn is_out_of_memory(error: &Error) -> bool {
    cause(error) == Some("OOM")
}

/// The server's code. Redis 6.2 and Dragonfly put that of a script's command inside an `ERR`, and
/// Dragonfly has none for a lack of memory.
fn cause(error: &Error) -> Option<&str> {
    let message = error.message();
    match error.code()? {
        "ERR" if message.contains("Out of memory") => Some("OOM"),
        "ERR" if message.starts_with("ERR Error running script") => {
            message.split(' ').find_map(|word| word.strip_prefix('-'))
        }
        code => Some(code),
    }
}

/// The error for a key that holds something else than a pattern expects.
pub(super) fn foreign(expected: &str) -> Error {
    let message =
        format!("the key holds other data than {expected} in a format that this release knows");
    Error::new(ErrorKind::Conversion, message)
}

/// Starts `task`, which closing `redis` waits for. The caller may be a destructor that runs after
/// the runtime has gone.
pub(super) fn spawn(redis: &Client, task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        let open = redis.delay_close();
        runtime.spawn(async move {
            task.await;
            drop(open);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_write_is_recognised_inside_a_script_s_error() {
        let script = "ERR Error running script (call to f_1): @user_script:9: @user_script: 9:";
        for (text, refused) in [
            (format!("{script} -OOM command not allowed when used memory > 'maxmemory'."), true),
            (format!("{script} -MISCONF Errors writing to the AOF file"), true),
            (format!("{script} -ERR Out of memory"), true),
            (format!("{script} Unknown Redis command called from Lua script"), false),
            ("ERR Out of memory".to_owned(), true),
        ] {
            assert_eq!(spares_reads(&Error::from_server(text.as_bytes())), refused, "{text}");
        }
    }
}
