//! Client certificates.

use std::{collections::HashMap, sync::Arc, time::Duration};

use errand_model::{Error, SecurityScheme};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use super::{Authenticator, Identity, Presented, async_trait, refusal};
use crate::store::wall_clock;

/// The certificate that a connection's other end has proved to be its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientCertificate {
    /// Its first URI name, as SPIFFE has one, or else its common name, or else its first DNS name.
    pub name: Option<String>,
    /// Its issuer's distinguished name.
    pub issuer: String,
    /// The whole of it.
    pub der: Vec<u8>,
    /// The last second since 1970 in which it holds. A subscription can outlast that.
    not_after: i64,
}

impl ClientCertificate {
    /// The time until its last second.
    pub(crate) fn life(&self) -> Duration {
        Duration::from_secs(self.not_after.max(0) as u64).saturating_sub(Duration::from_micros(wall_clock() as u64))
    }

    pub(crate) fn read(der: &[u8]) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(der).ok()?;
        let others = certificate
            .subject_alternative_name()
            .ok()?
            .map(|names| &names.value.general_names[..])
            .unwrap_or_default();
        let uri = others.iter().find_map(|name| if let GeneralName::URI(uri) = name { Some(*uri) } else { None });
        let host =
            others.iter().find_map(|name| if let GeneralName::DNSName(host) = name { Some(*host) } else { None });
        let common = certificate.subject().iter_common_name().find_map(|name| name.as_str().ok());
        Some(Self {
            name: uri.or(common).or(host).map(str::to_owned),
            issuer: certificate.issuer().to_string(),
            der: der.into(),
            not_after: certificate.validity().not_after.timestamp(),
        })
    }
}

/// Mutual TLS: whoever has a certificate from the [client authority](crate::Tls::with_client_authority) is a caller,
/// named `ISSUER#NAME`.
#[derive(Debug, Default)]
pub struct ClientCertificates(HashMap<Arc<str>, Arc<[String]>>);

impl ClientCertificates {
    /// Gives the identity's scopes to the certificates that have its name: `ISSUER#NAME`, or `NAME` from any issuer.
    pub fn with(mut self, caller: Identity) -> Self {
        self.0.insert(caller.name, caller.scopes);
        self
    }
}

#[async_trait]
impl Authenticator for ClientCertificates {
    fn scheme(&self) -> SecurityScheme {
        SecurityScheme::MutualTls(Default::default())
    }

    async fn authenticate(&self, presented: &Presented<'_>) -> Result<Option<Identity>, Error> {
        let Some(ClientCertificate { name, issuer, not_after, .. }) = presented.certificate else { return Ok(None) };
        if wall_clock() / 1_000_000 > *not_after {
            return Err(refusal("The client certificate has expired"));
        }
        let name = name.as_deref().ok_or_else(|| refusal("The client certificate has no name"))?;
        let issuer = issuer.replace('%', "%25").replace('#', "%23");
        let whole = format!("{issuer}#{name}");
        let scopes =
            self.0.get(&*whole).or(self.0.get(name).filter(|_| !name.contains('#'))).cloned().unwrap_or_default();
        Ok(Some(Identity { name: whole.into(), scopes }))
    }

    fn is_guessable(&self) -> bool {
        false
    }
}
