//! TLS settings. Nothing here turns verification off.

use std::fmt;
use std::path::PathBuf;
#[cfg(feature = "tls")]
use std::sync::Arc;

/// Whom to trust and what to present. Connecting with it needs the `tls` feature.
///
/// Files are read once, when the client connects.
///
/// ```
/// use keyway::{Address, Config, Tls};
///
/// let tls = Tls::new().ca_file("ca.pem").identity_files("client.pem", "client.key");
/// let config = Config::new([Address::tcp("cache.internal", 6380)]).tls(tls);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tls {
    /// Empty for the system's roots.
    pub(crate) roots: Vec<Pem>,
    pub(crate) certificate: Option<Pem>,
    pub(crate) key: Option<Pem>,
    pub(crate) server_name: Option<String>,
    #[cfg(feature = "tls")]
    pub(crate) custom: Option<Custom>,
}

impl Tls {
    /// Trusts the system's roots and presents no certificate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses the caller's own rustls 0.23 configuration, which then supplies roots and identity.
    #[cfg(feature = "tls")]
    pub fn from_rustls(config: impl Into<Arc<rustls::ClientConfig>>) -> Self {
        Self { custom: Some(Custom(config.into())), ..Self::default() }
    }

    /// Trusts the certificates in this PEM file in place of the system's. Calls add up.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.roots.push(Pem::File(path.into()));
        self
    }

    /// Like [`ca_file`](Self::ca_file), for PEM text.
    pub fn ca_pem(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.roots.push(Pem::Text(pem.into()));
        self
    }

    /// Presents this certificate chain, with its private key, to servers that ask for one.
    pub fn identity_files(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self {
            certificate: Some(Pem::File(chain.into())),
            key: Some(Pem::File(key.into())),
            ..self
        }
    }

    /// Like [`identity_files`](Self::identity_files), for PEM text.
    pub fn identity_pem(self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        Self {
            certificate: Some(Pem::Text(chain.into())),
            key: Some(Pem::Text(key.into())),
            ..self
        }
    }

    /// Verifies every node against this name, whatever its address.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }

    /// Takes from `earlier` each part that is not set here. A rustls configuration stands for
    /// roots and identity together, so it is never taken and takes neither.
    pub(super) fn or(self, earlier: Self) -> Self {
        #[cfg(feature = "tls")]
        if self.custom.is_some() {
            return Self { server_name: self.server_name.or(earlier.server_name), ..self };
        }
        Self {
            roots: if self.roots.is_empty() { earlier.roots } else { self.roots },
            certificate: self.certificate.or(earlier.certificate),
            key: self.key.or(earlier.key),
            server_name: self.server_name.or(earlier.server_name),
            #[cfg(feature = "tls")]
            custom: None,
        }
    }
}

#[derive(Clone)]
pub(crate) enum Pem {
    File(PathBuf),
    Text(Vec<u8>),
}

#[cfg(feature = "tls")]
impl Pem {
    pub(crate) fn read(&self) -> std::io::Result<Vec<u8>> {
        match self {
            Self::File(path) => std::fs::read(path),
            Self::Text(text) => Ok(text.clone()),
        }
    }
}

impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // A key is sometimes pasted where its path belongs.
            Self::File(path) if path.to_string_lossy().contains("-----") => {
                f.write_str("PEM text given as a path")
            }
            Self::File(path) => path.display().fmt(f),
            Self::Text(text) => write!(f, "{} bytes of PEM text", text.len()),
        }
    }
}

/// Keeps whatever the caller's resolvers print out of `Debug`.
#[cfg(feature = "tls")]
#[derive(Clone)]
pub(crate) struct Custom(pub(crate) Arc<rustls::ClientConfig>);

#[cfg(feature = "tls")]
impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientConfig").finish_non_exhaustive()
    }
}

#[cfg(all(test, feature = "tls"))]
mod tests {
    use super::*;

    #[allow(deprecated, reason = "no connection is made")]
    fn custom() -> Tls {
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = rustls::ClientConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let roots = rustls::RootCertStore::empty();
        Tls::from_rustls(builder.with_root_certificates(roots).with_no_client_auth())
    }

    #[test]
    fn a_rustls_configuration_is_never_inherited() {
        let tls = Tls::new().or(custom().server_name("a"));
        assert!(tls.custom.is_none() && tls.server_name.is_some());
    }

    #[test]
    fn a_rustls_configuration_inherits_only_the_server_name() {
        let tls = custom().or(Tls::new().ca_file("ca").identity_files("c", "k").server_name("a"));
        assert!(tls.roots.is_empty() && tls.certificate.is_none() && tls.key.is_none());
        assert!(tls.custom.is_some() && tls.server_name.is_some());
    }
}
