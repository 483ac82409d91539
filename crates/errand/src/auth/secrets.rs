//! API keys and HTTP Basic, of which the server keeps only digests.

use std::{collections::HashMap, fmt};

use aws_lc_rs::digest::{SHA256, digest};
use errand_model::{ApiKeySecurityScheme, Error, HttpAuthSecurityScheme, SecurityScheme};
use subtle::ConstantTimeEq;

use super::{Authenticator, Identity, Presented, async_trait, refusal};
use crate::operation::API_KEY_HEADER;

/// The SHA-256 digest of a key or a password. A fast digest protects only a secret that is long and random.
#[derive(Clone, Copy, Default)]
pub struct Hashed([u8; 32]);

impl Hashed {
    /// The digest of this secret.
    pub fn of(secret: impl AsRef<[u8]>) -> Self {
        Self(digest(&SHA256, secret.as_ref()).as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }

    /// Reads a digest in hex, as `sha256sum` prints it.
    pub fn from_hex(hex: &str) -> Option<Self> {
        blake3::Hash::from_hex(hex.trim()).ok().map(|bytes| Self(bytes.into()))
    }

    /// The part that it is looked up by. The time that takes can show no more than this, which gives no secret away.
    fn place(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|at| self.0[at]))
    }
}

/// It takes the same time wherever the two differ.
impl PartialEq for Hashed {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl fmt::Debug for Hashed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Hashed(..)")
    }
}

/// Keys, sent in `X-API-Key` or as bearer tokens. Their callers' names have no prefix, and so cannot hold a colon.
#[derive(Debug, Default)]
pub struct ApiKeys(HashMap<u64, (Hashed, Identity)>);

impl ApiKeys {
    /// Adds a key. A caller can have several, as it does while one replaces another.
    pub fn with(mut self, key: Hashed, caller: Identity) -> Result<Self, Error> {
        self.add(key, caller).map(|()| self)
    }

    /// The same in place. A key that is refused changes nothing.
    pub fn add(&mut self, key: Hashed, caller: Identity) -> Result<(), Error> {
        if caller.name.is_empty() || caller.name.contains(':') || &*caller.name == "anonymous" {
            return Err(Error::invalid(
                "API key",
                format_args!(
                    "its caller cannot be called {:?}: a name has no colon, and is not `anonymous`",
                    caller.name
                ),
            ));
        }
        if key == Hashed::of("") {
            return Err(Error::invalid("API key", format_args!("that of {:?} is empty", caller.name)));
        }
        match self.0.get(&key.place()) {
            Some((_, other)) => {
                Err(Error::invalid("API key", format_args!("{:?} and {:?} have the same one", other.name, caller.name)))
            }
            None => {
                self.0.insert(key.place(), (key, caller));
                Ok(())
            }
        }
    }
}

#[async_trait]
impl Authenticator for ApiKeys {
    fn scheme(&self) -> SecurityScheme {
        SecurityScheme::ApiKey(ApiKeySecurityScheme {
            location: "header".into(),
            name: "X-API-Key".into(),
            ..Default::default()
        })
    }

    async fn authenticate(&self, presented: &Presented<'_>) -> Result<Option<Identity>, Error> {
        let find = |key: &[u8]| {
            let key = Hashed::of(key);
            self.0.get(&key.place()).filter(|(own, _)| *own == key).map(|(_, caller)| caller.clone())
        };
        match presented.headers.get(API_KEY_HEADER) {
            Some(key) => find(key.as_bytes()).map(Some).ok_or_else(|| refusal("The API key is not known")),
            // A bearer token that is not known here may be another scheme's.
            None => Ok(presented.authorization("Bearer").and_then(|key| find(key.as_bytes()))),
        }
    }

    fn prefix(&self, _: &str) -> String {
        String::new()
    }
}

/// HTTP Basic (RFC 7617).
#[derive(Debug, Default)]
pub struct Basic(HashMap<std::sync::Arc<str>, (Hashed, Identity)>);

impl Basic {
    /// Adds a user, whose name is the identity's.
    pub fn with(mut self, password: Hashed, user: Identity) -> Self {
        self.0.insert(user.name.clone(), (password, user));
        self
    }
}

#[async_trait]
impl Authenticator for Basic {
    fn scheme(&self) -> SecurityScheme {
        SecurityScheme::Http(HttpAuthSecurityScheme { scheme: "Basic".into(), ..Default::default() })
    }

    async fn authenticate(&self, presented: &Presented<'_>) -> Result<Option<Identity>, Error> {
        let Some(encoded) = presented.authorization("Basic") else { return Ok(None) };
        let decoded = base64_simd::forgiving_decode_to_vec(encoded.as_bytes()).unwrap_or_default();
        let user = str::from_utf8(&decoded).ok().and_then(|pair| pair.split_once(':')).and_then(|(user, password)| {
            let password = Hashed::of(password);
            self.0.get(user).filter(|(own, _)| *own == password && password != Hashed::of(""))
        });
        user.map(|(_, user)| Some(user.clone())).ok_or_else(|| refusal("The user name or the password is wrong"))
    }
}
