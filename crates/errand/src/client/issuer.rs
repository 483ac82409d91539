//! An OAuth 2.0 or OpenID provider's metadata.

use errand_model::{Error, ErrorKind, from_json};
use serde_json::{Map, Value};
use url::Url;

use super::{ClientBuilder, discover::web_url, http};

const DOCUMENT_BYTES: usize = 1 << 20;
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Issuer(pub Map<String, Value>);

impl ClientBuilder {
    /// Fetches a public document that something is to be trusted by, and so only by TLS or on loopback.
    pub(crate) async fn document(&self, url: &Url) -> Result<String, Error> {
        self.check_origin(url, None)
            .map_err(|_| Error::invalid("URL", format_args!("{url} has no TLS, so it could be forged")))?;
        let response = http::send(self.http_client(url)?.get(url.clone()).timeout(PATIENCE)).await?;
        if !response.status().is_success() {
            return Err(http::refusal(response).await);
        }
        http::text(response, DOCUMENT_BYTES).await
    }
}

impl Issuer {
    pub async fn at(url: &str, http: &ClientBuilder) -> Result<Self, Error> {
        let read =
            async { from_json(&http.document(&web_url(url).ok_or(Error::invalid("URL", "is not one"))?).await?) };
        let unusable =
            |error| Error::new(ErrorKind::Unavailable, format!("Cannot read the issuer's metadata at {url}: {error}"));
        read.await.map(Self).map_err(unusable)
    }

    /// Looks where OpenID Connect has the metadata, and then where RFC 8414 does.
    pub async fn discover(issuer: &str, http: &ClientBuilder) -> Result<Self, Error> {
        let base = issuer.trim_end_matches('/');
        let found = match (Self::at(&format!("{base}/.well-known/openid-configuration"), http).await, web_url(base)) {
            (Err(error), Some(url)) => {
                let (origin, path) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
                Self::at(&format!("{origin}/.well-known/oauth-authorization-server{path}"), http)
                    .await
                    .map_err(|_| error)?
            }
            (found, _) => found?,
        };
        match found.0.get("issuer").and_then(Value::as_str) {
            Some(own) if own.trim_end_matches('/') == base => Ok(found),
            own => Err(Error::new(
                ErrorKind::Unavailable,
                format!("{issuer} calls itself {:?}; use that as the issuer", own.unwrap_or_default()),
            )),
        }
    }

    pub fn endpoint(&self, name: &str) -> Result<Url, Error> {
        let url = self.0.get(name).and_then(Value::as_str).and_then(web_url);
        url.ok_or_else(|| Error::new(ErrorKind::UnsupportedOperation, format!("The issuer has no {name}")))
    }
}
