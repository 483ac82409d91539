//! The server's side of TLS, from files that can be replaced while it runs.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    server::{NoServerSessionStorage, WebPkiClientVerifier},
    sign::SingleCertAndKey,
};
use tokio_rustls::TlsAcceptor;

use super::StartError;
use crate::client::tls::{PROVIDER, certificates, certified_key};

/// How often the files are looked at, if connections come.
const LOOK: Duration = Duration::from_secs(1);

/// TLS 1.2 and 1.3, from PEM files. When they change, new connections use what they hold then.
pub struct Tls {
    certificate: PathBuf,
    key: PathBuf,
    pub(super) client_authority: Option<PathBuf>,
}

pub(super) struct Acceptor {
    tls: Tls,
    /// When the files were last read, what they held, and the settings from the last that were good.
    current: Mutex<(Instant, Texts, Arc<ServerConfig>)>,
}

type Texts = Result<[Option<String>; 3], String>;

impl Tls {
    /// With this certificate chain and its private key.
    pub fn new(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate: certificate.into(), key: key.into(), client_authority: None }
    }

    /// Asks callers for a certificate from these authorities, by which they are then
    /// [authenticated](crate::auth::ClientCertificates). One without can still read the card.
    pub fn with_client_authority(self, authority: impl Into<PathBuf>) -> Self {
        Self { client_authority: Some(authority.into()), ..self }
    }

    fn read(&self) -> Texts {
        let read = |path: &Path| {
            std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        Ok([
            Some(read(&self.certificate)?),
            Some(read(&self.key)?),
            self.client_authority.as_deref().map(read).transpose()?,
        ])
    }

    fn configure(&self, texts: Texts) -> Result<Arc<ServerConfig>, String> {
        let [chain, key, authority] = texts?;
        let own = certified_key(&chain.unwrap_or_default(), &key.unwrap_or_default());
        let own = own.map_err(|problem| {
            format!("cannot use {} with {}: {problem}", self.certificate.display(), self.key.display())
        })?;
        let verifier = |pem: String| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(&pem)?);
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), PROVIDER.clone());
            verifier.allow_unauthenticated().build().map_err(|error| error.to_string())
        };
        let verifier = authority
            .map(verifier)
            .transpose()
            .map_err(|problem| format!("cannot use the client authority: {problem}"))?;
        let builder = ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
        let builder = builder
            .map_err(|error| error.to_string())?
            .with_client_cert_verifier(verifier.unwrap_or_else(WebPkiClientVerifier::no_client_auth));
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(own)));
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        if self.client_authority.is_some() {
            // A resumed session keeps the certificate that it began with, though the client may have renewed it.
            config.session_storage = Arc::new(NoServerSessionStorage {});
        }
        Ok(config.into())
    }

    pub(super) fn acceptor(self) -> Result<Acceptor, StartError> {
        let texts = self.read();
        let current = (Instant::now(), texts.clone(), self.configure(texts).map_err(StartError::new)?).into();
        Ok(Acceptor { tls: self, current })
    }
}

impl Acceptor {
    pub fn current(&self) -> TlsAcceptor {
        let (looked, texts, config) = &mut *self.current.lock();
        if looked.elapsed() >= LOOK {
            let before = std::mem::replace(texts, self.tls.read());
            *looked = Instant::now();
            match (before != *texts).then(|| self.tls.configure(texts.clone())) {
                Some(Ok(new)) => {
                    tracing::info!("reloaded the TLS certificate");
                    *config = new;
                }
                Some(Err(cause)) => {
                    tracing::error!(cause, "the TLS files have changed and cannot be used, so the old ones stay")
                }
                None => {}
            }
        }
        config.clone().into()
    }
}
