//! Users and their permissions. Servers do not replicate them, so changes go to every node.

use super::ClientInfo;
use super::vocabulary::*;

kinds!(AclCatOptions: acl_cat, AclGenPassOptions: acl_genpass);

commands! {
    /// The user that this client logged in as.
    fn acl_whoami() -> String = "ACL WHOAMI"
        // Dragonfly answers with a sentence. No name holds a space.
        => |reply| Ok(text(reply)?.trim_start_matches("User is ").to_owned());
    /// The names of one node's users.
    fn acl_users() -> Vec<String> = "ACL USERS";
    /// One node's users, each as a line of an ACL file.
    fn acl_list() -> Vec<String> = "ACL LIST";
    /// A user's permissions on one node.
    fn acl_getuser(user: &str) -> Option<AclUser> = "ACL GETUSER".arg(user);
    /// Creates a user or adds to its rules, such as `on`, `>password`, `~app:*` and `+@read`.
    fn acl_setuser(user: &str, rules: impl ToArgs) -> () = "ACL SETUSER".arg(user).rest(rules);
    /// Deletes `users` and closes their connections. The count is that of one node.
    fn acl_deluser(users: impl ToArgs) -> u64 = "ACL DELUSER".list(users).or(ZERO);
    /// Why `user` may not run the command made of `words`, or `None` if it may. Redis 7.
    fn acl_dryrun(user: &str, words: impl ToArgs) -> Option<String>
        = "ACL DRYRUN".arg(user).list(words)
        => |reply| Ok(Some(text(reply)?).filter(|verdict| verdict != "OK"));
    /// The categories of commands.
    fn acl_cat() -> Vec<String>, AclCatOptions = "ACL CAT";
    /// A random password of 256 bits, in hexadecimal.
    fn acl_genpass() -> String, AclGenPassOptions = "ACL GENPASS";
    /// One node's newest `count` refusals.
    fn acl_log(count: usize) -> Vec<AclRefusal> = "ACL LOG".arg(count);
    /// Makes one node forget its refusals.
    fn acl_log_reset() -> () = "ACL LOG".word("RESET");
    /// Makes every node write its users to its ACL file.
    fn acl_save() -> () = "ACL SAVE";
    /// Makes one node replace its users with those of its ACL file.
    fn acl_load() -> () = "ACL LOAD";
}

options! {
    impl[R] R, [AclCatOptions] {
        /// Gives the commands in this category instead.
        fn category(name: &str) = .once(Group::Condition).arg(name.trim().trim_start_matches('@'));
    }
    impl[] String, [AclGenPassOptions] {
        /// Makes it this many bits instead.
        fn bits(bits: u16) = .once(Group::Count).arg(bits);
    }
}

records! {
    /// The reply to [`acl_getuser`].
    struct AclUser {
        /// Its flags, such as `on` and `nopass`.
        flags: Vec<String> = "flags",
        /// The SHA-256 of each of its passwords.
        password_hashes: Vec<String> = "passwords" => hashes,
        /// Its rules for commands, such as `-@all +get`.
        commands: String = "commands",
        /// Its rules for keys, such as `~app:*`.
        keys: Vec<String> = "keys" => |reply| rules(reply, "~"),
        /// Its rules for channels, such as `&news`.
        channels: Vec<String> = "channels" => |reply| rules(reply, "&"),
        /// Further sets of rules, any one of which may allow a command. Redis 7.
        selectors: Vec<AclSelector> = "selectors",
    }

    /// A further set of rules of an [`AclUser`].
    struct AclSelector {
        /// Its rules for commands.
        commands: String = "commands",
        /// Its rules for keys.
        keys: Vec<String> = "keys" => |reply| rules(reply, "~"),
        /// Its rules for channels.
        channels: Vec<String> = "channels" => |reply| rules(reply, "&"),
    }

    /// A login or a command that a node refused. See [`acl_log`](fn@acl_log).
    struct AclRefusal {
        /// How often it has happened lately. Dragonfly does not say.
        count: Option<u64> = "count",
        /// `auth`, `command`, `key` or `channel`.
        reason: String = "reason",
        /// Where it happened, such as `toplevel`, `multi` or `lua`. Dragonfly does not say.
        context: Option<String> = "context",
        /// The command, key or channel that was refused.
        object: Bytes = "object",
        /// The user.
        user: String = "username" => text,
        /// How long ago it last happened.
        age: Duration = "age-seconds" => seconds,
        /// The connection.
        client: ClientInfo = "client-info",
    }
}

/// Redis 6.2 lists bare patterns, where later servers give one line of rules.
fn rules(reply: &mut Reader<'_>, sigil: &str) -> Result<Vec<String>> {
    if reply.peek()? == ReplyKind::Bytes {
        let text = text(reply)?;
        // Dragonfly lists this rule, which grants nothing.
        let rules = text.split_whitespace().filter(|rule| *rule != "resetchannels");
        return Ok(rules.map(str::to_owned).collect());
    }
    Ok(reply.read::<Vec<String>>()?.iter().map(|pattern| format!("{sigil}{pattern}")).collect())
}

/// Dragonfly gives them as one line of rules.
fn hashes(reply: &mut Reader<'_>) -> Result<Vec<String>> {
    Ok(rules(reply, "")?.iter().map(|hash| hash.trim_start_matches('#').to_owned()).collect())
}
