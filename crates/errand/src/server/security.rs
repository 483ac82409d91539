//! A server's settings for who can call it, and whom it calls.

use std::{sync::Arc, time::Duration};

use super::{Server, Tls};
use crate::{auth::Authenticator, keys::SigningKey};

impl Server {
    /// Authenticates callers by this scheme, which the cards declare under `name`. Any one of a server's schemes will do,
    /// unless it [requires](Self::require) combinations.
    pub fn auth(mut self, name: impl Into<String>, scheme: impl Authenticator) -> Self {
        self.policy.schemes.push((name.into(), Arc::new(scheme)));
        self
    }

    /// Adds a combination of schemes that a caller can meet all of. It has the scopes of them all, and is named by
    /// them all, as `all:["jwt:…","mtls:…"]`.
    pub fn require(mut self, schemes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.policy.combinations.push(schemes.into_iter().map(Into::into).collect());
        self
    }

    /// Takes calls without credentials even though other machines can reach the server, or it has schemes. Those callers
    /// are then one, kept apart only by ids that they cannot guess.
    pub fn allow_anonymous(mut self) -> Self {
        self.policy.anonymous = true;
        self
    }

    /// Serves every binding by TLS.
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Takes credentials from other machines at an `http` URL, for a network that encrypts by itself, as a service mesh does.
    pub fn trust_network(self) -> Self {
        Self { is_network_trusted: true, ..self }
    }

    /// Also answers requests whose `Host` is this name. The loopback names, the listening address and the public
    /// URL's host are always answered, and any other is refused. Like a public URL, a name makes the server one that
    /// other machines can reach.
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        self.hosts.push(host.into());
        self
    }

    /// Lets web pages from this origin, such as `https://app.example.com`, call the server (CORS).
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.pages.push(origin.into());
        self
    }

    /// Believes `X-Forwarded-For` from this address or CIDR range, for the limits that go by a caller's address.
    pub fn trust_proxy(mut self, range: impl Into<String>) -> Self {
        self.proxies.push(range.into());
        self
    }

    /// Signs every card with this key, and publishes it at `/.well-known/jwks.json`. The first key also signs webhook
    /// deliveries. To replace a key, add the new one, and remove the old one once verifiers have had time.
    pub fn signing_key(mut self, key: SigningKey) -> Self {
        self.keys.push(key);
        self
    }

    /// Lets webhooks be at this host, address or CIDR range. By default only public addresses can.
    pub fn allow_webhook(mut self, host_or_range: impl Into<String>) -> Self {
        self.webhook_hosts.push(host_or_range.into());
        self
    }

    /// How long a webhook that keeps failing is tried: by default a day.
    pub fn webhook_patience(self, webhook_patience: Duration) -> Self {
        Self { webhook_patience, ..self }
    }
}
