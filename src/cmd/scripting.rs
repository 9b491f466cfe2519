//! Lua scripts and functions. Keys and arguments travel beside the code, never inside it.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use memchr::memmem;

use super::FlushOptions;
use super::vocabulary::*;
use crate::command::Flags;

kinds! {
    CallOptions: eval,
    FunctionLoadOptions: function_load,
    FunctionListOptions: function_list,
}

/// The keys of a script or function that uses none.
pub const NO_KEYS: [&str; 0] = [];

commands! {
    /// Runs `script` with `keys` as its `KEYS`. The options `arg` and `args` add to its `ARGV`.
    ///
    /// A server that does not have the script is sent its source.
    fn eval<T>(script: &Script, keys: impl ToArgs) -> T, CallOptions
        = "EVALSHA".with(write_script, script).with(write_call_keys, keys);
    /// Calls a function with `keys`. The options `arg` and `args` add the rest. Redis 7.
    fn fcall<T>(function: &str, keys: impl ToArgs) -> T, CallOptions
        = "FCALL".arg(function).with(write_call_keys, keys);
    /// Like `fcall`, as a read, for a function that has the `no-writes` flag. Redis 7.
    fn fcall_ro<T>(function: &str, keys: impl ToArgs) -> T, CallOptions
        = "FCALL_RO".arg(function).with(write_call_keys, keys);

    /// Compiles a script on every node, and gives its digest. `eval` does not need this.
    fn script_load(script: &Script) -> String = "SCRIPT LOAD".arg(script.source());
    /// Whether every primary has the script of each digest.
    fn script_exists(digests: impl ToArgs) -> Vec<bool> = "SCRIPT EXISTS".list(digests).or(EMPTY);
    /// The source of a script that the server has. Valkey 8.
    fn script_show(digest: &str) -> String = "SCRIPT SHOW".arg(digest);
    /// Makes every node forget its scripts.
    fn script_flush() -> (), FlushOptions = "SCRIPT FLUSH";
    /// Stops the running script, if it has not written.
    fn script_kill() -> () = "SCRIPT KILL";

    /// Loads a library on every primary, and gives its name. Functions need Redis 7.
    fn function_load(source: impl ToArg) -> String, FunctionLoadOptions
        = "FUNCTION LOAD".options().arg(source);
    /// Deletes a library.
    fn function_delete(library: &str) -> () = "FUNCTION DELETE".arg(library);
    /// Deletes every library.
    fn function_flush() -> (), FlushOptions = "FUNCTION FLUSH";
    /// The libraries and their functions.
    fn function_list() -> Vec<Library>, FunctionListOptions = "FUNCTION LIST";
    /// Every library in the server's own format, for `function_restore`.
    fn function_dump() -> Bytes = "FUNCTION DUMP";
    /// Loads what `function_dump` gave.
    fn function_restore(dump: impl ToArg, policy: RestorePolicy) -> ()
        = "FUNCTION RESTORE".arg(dump).arg(policy);
    /// The running function, and the number of libraries of each engine.
    fn function_stats() -> Value = "FUNCTION STATS";
    /// Stops the running function, if it has not written.
    fn function_kill() -> () = "FUNCTION KILL";
}

options! {
    impl[R] R, [CallOptions] {
        /// Adds one argument.
        fn arg(arg: impl ToArg) = .with(write_call_arg, arg);
        /// Adds each item of a list as an argument.
        fn args(args: impl ToArgs) = .with(write_call_args, args);
    }
    impl[] String, [FunctionLoadOptions] {
        /// Overwrites a library of the same name.
        fn replace() = .once(Group::Mode).word("REPLACE");
    }
    impl[R] R, [FunctionListOptions] {
        /// Only the libraries whose names match a glob.
        fn matching(pattern: &str) = .once(Group::Condition).named("LIBRARYNAME", pattern);
        /// Gives each library's source too.
        fn with_source() = .once(Group::Shape).word("WITHCODE");
    }
}

/// A Lua script with its SHA-1 digest. It is cheap to clone, and belongs to no client.
///
/// ```
/// use std::sync::LazyLock;
/// use keyway::{Script, cmd};
///
/// static ADD: LazyLock<Script> =
///     LazyLock::new(|| Script::new("return redis.call('INCRBY', KEYS[1], ARGV[1])"));
///
/// let call = cmd::eval::<i64>(&ADD, ["visits"]).arg(5);
/// ```
#[derive(Clone)]
pub struct Script {
    source: Arc<str>,
    digest: Arc<str>,
    read_only: bool,
    declared_keys_only: bool,
    may_forge: bool,
}

impl Script {
    /// A script that may write.
    pub fn new(source: impl Into<Arc<str>>) -> Self {
        let source = source.into();
        let digest = sha1_smol::Sha1::from(&*source).digest().to_string().into();
        let may_forge = may_forge(source.as_bytes());
        Self { source, digest, read_only: false, declared_keys_only: false, may_forge }
    }

    /// Makes the script a read: it may go to a replica and be retried, and the server stops it
    /// from writing. A Redis 6.2 primary does not stop it.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// Declares that the script writes no key outside `KEYS`. After a call, only reads of those
    /// keys then have to wait for the replicas to catch up, instead of all reads.
    ///
    /// Nothing checks this. If the script does write another key, a later read of that key may
    /// miss the write.
    ///
    /// ```
    /// let count = keyway::Script::new("return redis.call('INCR', KEYS[1])").declared_keys_only();
    /// ```
    #[must_use]
    pub fn declared_keys_only(self) -> Self {
        Self { declared_keys_only: true, ..self }
    }

    /// The Lua text.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The SHA-1 of the text in hexadecimal, by which servers know it.
    pub fn digest(&self) -> &str {
        &self.digest
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Script");
        fields.field("digest", &self.digest).field("read_only", &self.read_only).finish()
    }
}

/// A script can write and then return the very error that asks for it to be sent again. A call
/// that holds that error's code goes as EVAL, to which the error means nothing.
fn may_forge(text: &[u8]) -> bool {
    memmem::find(text, b"NOSCRIPT").is_some()
}

pub(super) fn write_script(request: &mut Request, script: &Script) {
    if script.read_only {
        *request = Request::new(spec!("EVALSHA_RO"));
    }
    request.flags.set(Flags::DECLARED_KEYS, script.declared_keys_only);
    request.word(script.digest());
    request.carry(&script.source);
    if script.may_forge {
        request.inline_script();
    }
}

fn write_call_keys(request: &mut Request, keys: impl ToArgs) {
    request.counted(1, Request::any_keys, keys);
    if request.keys.is_empty() {
        request.flags.remove(Flags::DECLARED_KEYS);
    }
    if request.keys().any(may_forge) {
        request.inline_script();
    }
}

fn write_call_arg(request: &mut Request, arg: impl ToArg) {
    if request.push(arg).is_some_and(|arg| may_forge(request.args.get(arg))) {
        request.inline_script();
    }
}

fn write_call_args<L: ToArgs>(request: &mut Request, args: L) {
    request.refuse_bytes(type_name::<L::Item>());
    args.into_iter().for_each(|arg| write_call_arg(request, arg));
}

words! {
    /// What [`function_restore`] does about the libraries that are there.
    enum RestorePolicy {
        /// Keeps them, and fails if a name is taken.
        Append = "APPEND",
        /// Overwrites those of the same name.
        Replace = "REPLACE",
        /// Deletes them all first.
        Flush = "FLUSH",
    }
}

records! {
    /// A library of functions. See [`function_list`](fn@function_list).
    struct Library {
        /// Its name.
        name: String = "library_name",
        /// What runs it, such as `LUA`.
        engine: String = "engine",
        /// Its functions.
        functions: Vec<Function> = "functions",
        /// Its source, if that was asked for.
        source: Option<String> = "library_code",
    }

    /// One function of a [`Library`].
    struct Function {
        /// Its name.
        name: String = "name",
        /// What its author said of it.
        description: Option<String> = "description",
        /// Its flags, such as `no-writes`.
        flags: Vec<String> = "flags",
    }
}
