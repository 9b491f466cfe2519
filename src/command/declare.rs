//! The macros that declare typed commands and their options.
//!
//! Both take a signature, then the steps of [`Request`](super::Request) that write the arguments,
//! then after `=>` a decoder if the reply type's own `FromReply` will not do. A type parameter is a
//! payload, and is bound by `FromReply`. One in square brackets has no bound, and is inferred.

/// Declares each command as a function and as the `Client` method of the same name.
///
/// ```text
/// fn set(key: impl ToArg, value: impl ToArg) -> (), SetOptions = "SET".key(key).arg(value);
/// ```
macro_rules! commands {
    ($(
        $(#[$doc:meta])+
        fn $name:ident $(<$($payload:ident),+>)? $([$free:ident])? ($($arg:ident: $type:ty),* $(,)?)
            -> $reply:ty $(, $kind:ty)?
            = $command:literal $(.$step:ident($($value:expr),*))* $(=> $decode:expr)?;
    )+) => {
        $(
            $(#[$doc])+
            #[doc = concat!("\n\nSends `", $command, "`.")]
            #[inline]
            pub fn $name $(<$($payload: $crate::convert::FromReply),+>)? $(<$free>)? ($($arg: $type),*)
                -> $crate::command::Command<$reply $(, $kind)?>
            {
                #[allow(unused_mut, reason = "some commands take no arguments")]
                let mut request = $crate::command::Request::with_name($crate::command::spec!($command), $command);
                $(request.$step($($value),*);)*
                $crate::command::Command::new(request, $crate::command::decoder!($($decode)?))
            }
        )+

        impl $crate::Client {$(
            $(#[$doc])+
            #[doc = concat!("\n\nSends `", $command, "`.")]
            #[inline]
            pub fn $name $(<$($payload: $crate::convert::FromReply),+>)? $(<$free>)? (
                &self,
                $($arg: $type),*
            )
                -> $crate::command::Command<
                    $reply,
                    $crate::command::first!($($kind,)? $crate::command::Plain),
                    &Self,
                >
            {
                $name($($arg),*).on(self)
            }
        )+}
    };
}

/// Declares option methods for the commands that have a certain reply type and one of the listed
/// kinds. An option that changes the reply names the new type, and the new kind if it changes.
///
/// ```text
/// impl[] (), [SetOptions] {
///     fn nx() -> bool = .word("NX") => is_present;
/// }
/// ```
macro_rules! options {
    ($(impl $generics:tt $reply:ty, [$($kind:ty),+] $methods:tt)+) => {
        $($($crate::command::options! { @impl $generics $reply, $kind, $methods })+)+
    };
    (@impl [$($generics:tt)*] $reply:ty, $kind:ty, {$(
        $(#[$doc:meta])+
        fn $name:ident $(<$($payload:ident),+>)? ($($arg:ident: $type:ty),* $(,)?)
            $(-> $new_reply:ty $(, $new_kind:ty)?)?
            = $(.$step:ident($($value:expr),*))+ $(=> $decode:expr)?;
    )+}) => {
        impl<On, $($generics)*> $crate::command::Command<$reply, $kind, On> {$(
            $(#[$doc])+
            #[inline]
            pub fn $name $(<$($payload: $crate::convert::FromReply),+>)? (
                mut self,
                $($arg: $type),*
            ) -> $crate::command::Command<
                $crate::command::first!($($new_reply,)? $reply),
                $crate::command::first!($($($new_kind,)?)? $kind),
                On,
            > {
                let from = self.request.args.len();
                $(self.request.$step($($value),*);)+
                self.request.place_option(from);
                $crate::command::options!(@result self $($new_reply)? $(=> $decode)?)
            }
        )+}
    };
    (@result $command:ident) => {
        $command
    };
    (@result $command:ident $reply:ty $(=> $decode:expr)?) => {
        $command.decoded($crate::command::decoder!($($decode)?))
    };
}

/// Declares the types that select a command's options.
macro_rules! kinds {
    ($($kind:ident: $command:ident),+ $(,)?) => {$(
        #[doc = concat!(
            "Selects the [`Command`](crate::Command) methods that are options of [`",
            stringify!($command), "`](fn@", stringify!($command), ") and its like."
        )]
        #[derive(Debug)]
        pub enum $kind {}
    )+};
}

/// The first of its types, which makes the last a default.
macro_rules! first {
    ($first:ty $(, $rest:ty)*) => {
        $first
    };
}

macro_rules! decoder {
    () => {
        $crate::convert::FromReply::from_reply
    };
    ($decode:expr) => {
        $decode
    };
}

pub(crate) use commands;
pub(crate) use decoder;
pub(crate) use first;
pub(crate) use kinds;
pub(crate) use options;
