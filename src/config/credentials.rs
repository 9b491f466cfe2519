//! Who the client logs in as. Nothing here prints a user name or a password, since either field
//! may have been given the secret.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

use crate::{Error, ErrorKind, Result};

/// A password or token, with its ACL user if it has one. Both are raw text, with no escapes.
///
/// ```
/// use std::time::Duration;
/// use keyway::{Config, Credentials};
/// # async fn fetch_token() -> std::io::Result<String> { Ok(String::new()) }
///
/// let config = "redis://cache:6379".parse::<Config>()?.credentials_provider(|| async {
///     let token = fetch_token().await?;
///     Ok(Credentials::new("app", token).expires_in(Duration::from_secs(900)))
/// });
/// # Ok::<(), keyway::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Credentials {
    pub(crate) username: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) lifetime: Option<Duration>,
}

impl Credentials {
    /// An ACL user and its password.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { username: Some(username.into()), ..Self::password(password) }
    }

    /// The password of the user that the URL or [`Config::username`](crate::Config::username)
    /// names, or else of the default user, as set by `requirepass`.
    pub fn password(password: impl Into<String>) -> Self {
        Self { password: Some(password.into()), ..Self::default() }
    }

    /// How long a provider's token has left. Live connections log in again before then.
    pub fn expires_in(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }

    /// Like [`expires_in`](Self::expires_in), for a token that states its end.
    pub fn expires_at(self, end: SystemTime) -> Self {
        self.expires_in(end.duration_since(SystemTime::now()).unwrap_or_default())
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials(<redacted>)")
    }
}

pub(super) type ProviderError = Box<dyn StdError + Send + Sync>;

/// Where credentials come from. The user and the password are set apart, so neither drops the other.
#[derive(Clone, Default)]
pub(crate) enum Login {
    #[default]
    None,
    Fixed(Credentials),
    Provider(Provider),
}

#[derive(Clone)]
pub(crate) struct Provider {
    ask: Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials>> + Send + Sync>,
    /// The user for credentials that name none.
    username: Option<String>,
}

impl Provider {
    pub(crate) async fn fetch(&self) -> Result<Credentials> {
        let mut credentials = (self.ask)().await?;
        let own = credentials.username.filter(|name| !name.is_empty());
        credentials.username = own.or_else(|| self.username.clone());
        Ok(credentials)
    }
}

impl Login {
    /// Takes the password from `provider`.
    pub(super) fn set_provider<F>(&mut self, provider: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<Credentials, ProviderError>> + Send + 'static,
    {
        // A token service that is down may come back, so this is not of kind Auth.
        let failed = |cause| {
            Error::new(ErrorKind::Connection, "the credentials provider failed")
                .with_source(std::io::Error::other(cause))
        };
        let ask = Arc::new(move || provider().map_err(failed).boxed());
        *self = Self::Provider(Provider { ask, username: self.take_fixed().username });
    }

    pub(super) fn set_username(&mut self, username: String) {
        let only = Credentials { username: Some(username), ..Credentials::default() };
        match self {
            Self::Provider(provider) => provider.username = only.username.filter(|n| !n.is_empty()),
            _ => self.set(only),
        }
    }

    /// Sets the parts that `new` has. Its password takes the place of any provider.
    pub(super) fn set(&mut self, new: Credentials) {
        let old = self.take_fixed();
        // Templates leave `redis://:@host` behind when no password is set.
        let username = new.username.or(old.username).filter(|name| !name.is_empty());
        let password = new.password.or(old.password);
        if username.is_some() || password.iter().any(|password| !password.is_empty()) {
            *self = Self::Fixed(Credentials { username, password, ..new });
        }
    }

    fn take_fixed(&mut self) -> Credentials {
        match std::mem::take(self) {
            Self::None => Credentials::default(),
            Self::Fixed(credentials) => credentials,
            Self::Provider(Provider { username, .. }) => {
                Credentials { username, ..Credentials::default() }
            }
        }
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Fixed(credentials) => credentials.fmt(f),
            Self::Provider(_) => f.write_str("Provider"),
        }
    }
}
