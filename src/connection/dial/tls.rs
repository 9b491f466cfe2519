//! TLS on rustls. A node is trusted only under a name that the user gave or a trusted node announced.

use std::io;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{AlertDescription, CertificateError, ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::transport;
use super::transport::{Socket, Transport};
use crate::config::Pem;
use crate::{Address, Config, Error, ErrorKind, Result, Tls};

pub(super) type Name = ServerName<'static>;

impl Socket for TlsStream<Transport> {
    fn tcp(&self) -> Option<&TcpStream> {
        self.get_ref().0.tcp()
    }

    fn is_custom(&self) -> bool {
        self.get_ref().0.is_custom()
    }

    fn is_tls(&self) -> bool {
        true
    }
}

pub(super) struct TlsDialer {
    connector: TlsConnector,
    /// The user's choice, which replaces every other name.
    fixed_name: Option<Name>,
}

impl TlsDialer {
    pub(super) fn new(settings: &Tls) -> Result<Self> {
        let config = match &settings.custom {
            Some(custom) => custom.0.clone(),
            None => Arc::new(client_config(settings)?),
        };
        let fixed_name = settings.server_name.clone().map(Name::try_from).transpose();
        let fixed_name = fixed_name.map_err(|cause| unusable("`tls_server_name`", cause))?;
        Ok(Self { connector: config.into(), fixed_name })
    }

    /// Connects under the first name that the node's certificate has, starting with `proven`.
    ///
    /// Each name costs a handshake, because a caller's own configuration does not let its verifier
    /// be wrapped. The name is returned so that the next dial needs only one.
    pub(super) async fn connect(
        &self,
        config: &Config,
        address: &Address,
        proven: Option<Name>,
    ) -> Result<(Transport, Name)> {
        if address.host().is_none() {
            return Err(Error::new(ErrorKind::Config, "a Unix socket cannot carry TLS"));
        }
        let mut names = self.names(config, address);
        names.sort_by_key(|name| Some(name) != proven.as_ref());
        let mut mismatch = None;
        for name in names {
            let socket = transport::plain(address, config).await?;
            match self.connector.connect(name.clone(), socket).await {
                Ok(stream) => return Ok((Box::new(stream), name)),
                Err(cause) if is_wrong_name(&cause) => mismatch = mismatch.or(Some(cause)),
                Err(cause) => return Err(failed(cause)),
            }
        }
        Err(mismatch.map_or_else(
            || Error::new(ErrorKind::Config, "TLS needs a DNS name or an IP address to verify"),
            failed,
        ))
    }

    /// A seed answers to its own name alone. Any other node may instead hold a seed's certificate,
    /// as managed clusters that announce bare IP addresses do.
    fn names(&self, config: &Config, address: &Address) -> Vec<Name> {
        if let Some(name) = &self.fixed_name {
            return vec![name.clone()];
        }
        let announced = config.announced_as(address);
        let seeds = if config.seeds.contains(address) { &[] } else { &config.seeds[..] };
        let hosts = announced.iter().chain([address]).chain(seeds).filter_map(Address::host);
        let mut names = Vec::new();
        for name in hosts.filter_map(|host| Name::try_from(host.to_owned()).ok()) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names.sort_by_key(|name| matches!(name, ServerName::IpAddress(_)));
        names
    }
}

fn client_config(settings: &Tls) -> Result<ClientConfig> {
    // Named outright: the process-wide default panics when no provider, or two, are compiled in.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange; `Tls::from_rustls` can")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|cause| unusable("the crypto provider", cause))?
        .with_root_certificates(roots(&settings.roots)?);
    let (Some(chain), Some(key)) = (&settings.certificate, &settings.key) else {
        return Ok(builder.with_no_client_auth());
    };
    let chain = certificates(chain)?;
    let key = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|_| lacks(key, "private key"))?;
    builder
        .with_client_auth_cert(chain, key)
        .map_err(|cause| unusable("the client certificate", cause))
}

fn roots(sources: &[Pem]) -> Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    for source in sources {
        for root in certificates(source)? {
            store.add(root).map_err(|cause| unusable(&format!("{source:?}"), cause))?;
        }
    }
    if sources.is_empty() {
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if store.is_empty() {
        let advice = "the system has no root certificates; install them or set `tls_ca_file`";
        return Err(Error::new(ErrorKind::Config, advice));
    }
    Ok(store)
}

fn certificates(source: &Pem) -> Result<Vec<CertificateDer<'static>>> {
    // The parser's errors quote the line that they stop at, which may belong to a key.
    let parsed: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(&read(source)?).map(Result::ok).collect();
    parsed.filter(|found| !found.is_empty()).ok_or_else(|| lacks(source, "certificate"))
}

fn read(source: &Pem) -> Result<Vec<u8>> {
    source.read().map_err(|cause| unusable(&format!("{source:?}"), cause))
}

fn lacks(source: &Pem, wanted: &str) -> Error {
    Error::new(ErrorKind::Config, format!("no well-formed PEM {wanted} in {source:?}"))
}

fn unusable(what: &str, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::new(ErrorKind::Config, format!("TLS cannot use {what}")).with_source(cause)
}

fn reason(cause: &io::Error) -> Option<&rustls::Error> {
    cause.get_ref()?.downcast_ref()
}

fn is_wrong_name(cause: &io::Error) -> bool {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    matches!(
        reason(cause),
        Some(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
    )
}

/// The kind and text for a failure that trying again will not cure. Under TLS 1.3 the server's
/// verdict on our certificate arrives with the first read, after the handshake.
pub(super) fn refusal(cause: &io::Error) -> Option<(ErrorKind, &'static str)> {
    use AlertDescription as Alert;
    match reason(cause)? {
        rustls::Error::InvalidCertificate(_) => {
            Some((ErrorKind::Config, "the server's TLS certificate is not trusted"))
        }
        rustls::Error::AlertReceived(
            Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::DecryptError
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate,
        ) => Some((ErrorKind::Auth, "the server wants a TLS client certificate that it trusts")),
        _ => None,
    }
}

fn failed(cause: io::Error) -> Error {
    let passing = (ErrorKind::Connection, "the TLS handshake failed");
    let (kind, message) = refusal(&cause).unwrap_or(passing);
    Error::new(kind, message).with_source(cause)
}
