//! How a card says that callers authenticate.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

/// Schemes that a caller must all satisfy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SecurityRequirement {
    /// The scopes needed, by the name of the scheme in the card.
    pub schemes: BTreeMap<String, Vec<String>>,
}

message! {
    struct WireRequirement {
        schemes: BTreeMap<String, StringList> = "schemes",
    }

    struct StringList {
        list: Vec<String> = "list",
    }
}

impl Serialize for SecurityRequirement {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let schemes = self.schemes.iter().map(|(name, scopes)| (name.clone(), StringList { list: scopes.clone() }));
        WireRequirement { schemes: schemes.collect() }.serialize(serializer)
    }
}

/// Reads the proto's `{"schemes": {"a": {"list": [..]}}}`, and OpenAPI's forms without either wrapper.
impl<'de> Deserialize<'de> for SecurityRequirement {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = serde_json::Map::deserialize(deserializer)?;
        match fields.get_mut("schemes") {
            Some(Value::Object(wrapped)) => fields = std::mem::take(wrapped),
            Some(Value::Null) => fields.clear(),
            _ => {}
        }
        let schemes = fields.into_iter().map(|(name, scopes)| {
            let scopes = match scopes {
                Value::Array(_) => Vec::deserialize(scopes),
                _ => StringList::deserialize(scopes).map(|scopes| scopes.list),
            };
            Ok((name, scopes.map_err(de::Error::custom)?))
        });
        Ok(Self { schemes: schemes.collect::<Result<_, D::Error>>()? })
    }
}

oneof! {
    /// One way to authenticate.
    pub enum SecurityScheme {
        /// A key in a header, a query parameter or a cookie.
        ApiKey(ApiKeySecurityScheme) = "apiKeySecurityScheme" | "api_key_security_scheme",
        /// An `Authorization` header.
        Http(HttpAuthSecurityScheme) = "httpAuthSecurityScheme" | "http_auth_security_scheme",
        /// OAuth 2.0.
        OAuth2(OAuth2SecurityScheme) = "oauth2SecurityScheme" | "oauth2_security_scheme",
        /// OpenID Connect.
        OpenIdConnect(OpenIdConnectSecurityScheme) = "openIdConnectSecurityScheme" | "open_id_connect_security_scheme",
        /// A client certificate.
        MutualTls(MutualTlsSecurityScheme) = "mtlsSecurityScheme" | "mtls_security_scheme",
    } else Unknown

    /// How to obtain an OAuth 2.0 token.
    pub enum OAuthFlows {
        /// Through the user's browser.
        AuthorizationCode(AuthorizationCodeOAuthFlow) = "authorizationCode" | "authorization_code",
        /// With the caller's own secret.
        ClientCredentials(ClientCredentialsOAuthFlow) = "clientCredentials" | "client_credentials",
        /// Deprecated by the specification.
        Implicit(ImplicitOAuthFlow) = "implicit",
        /// Deprecated by the specification.
        Password(PasswordOAuthFlow) = "password",
        /// With a code that the user enters on another device.
        DeviceCode(DeviceCodeOAuthFlow) = "deviceCode" | "device_code",
    } else Unknown
}

message! {
    /// Authentication by a key.
    pub struct ApiKeySecurityScheme {
        /// A note for people.
        description: String = "description",
        /// `header`, `query` or `cookie`.
        location: String = "location" [required],
        /// The name of that header, parameter or cookie.
        name: String = "name" [required],
    }

    /// Authentication by the `Authorization` header.
    pub struct HttpAuthSecurityScheme {
        /// A note for people.
        description: String = "description",
        /// Such as `Bearer` or `Basic`.
        scheme: String = "scheme" [required],
        /// A hint at the token's format, such as `JWT`.
        bearer_format: String = "bearerFormat",
    }

    /// Authentication by an OAuth 2.0 token.
    pub struct OAuth2SecurityScheme {
        /// A note for people.
        description: String = "description",
        /// How to obtain the token.
        flows: OAuthFlows = "flows" [required],
        /// The authorization server's metadata (RFC 8414).
        oauth2_metadata_url: String = "oauth2MetadataUrl",
    }

    /// Authentication by a token from an OpenID provider.
    pub struct OpenIdConnectSecurityScheme {
        /// A note for people.
        description: String = "description",
        /// The provider's discovery document.
        open_id_connect_url: String = "openIdConnectUrl" [required],
    }

    /// Authentication by a client certificate.
    pub struct MutualTlsSecurityScheme {
        /// A note for people.
        description: String = "description",
    }

    /// OAuth's authorization code flow.
    pub struct AuthorizationCodeOAuthFlow {
        /// Where the user signs in.
        authorization_url: String = "authorizationUrl" [required],
        /// Where tokens are issued.
        token_url: String = "tokenUrl" [required],
        /// Where tokens are refreshed.
        refresh_url: String = "refreshUrl",
        /// Each scope, with its description.
        scopes: BTreeMap<String, String> = "scopes" [required],
        /// Whether the client must use PKCE (RFC 7636).
        pkce_required: bool = "pkceRequired",
    }

    /// OAuth's client credentials flow.
    pub struct ClientCredentialsOAuthFlow {
        /// Where tokens are issued.
        token_url: String = "tokenUrl" [required],
        /// Where tokens are refreshed.
        refresh_url: String = "refreshUrl",
        /// Each scope, with its description.
        scopes: BTreeMap<String, String> = "scopes" [required],
    }

    /// OAuth's implicit flow.
    pub struct ImplicitOAuthFlow {
        /// Where the user signs in.
        authorization_url: String = "authorizationUrl",
        /// Where tokens are refreshed.
        refresh_url: String = "refreshUrl",
        /// Each scope, with its description.
        scopes: BTreeMap<String, String> = "scopes",
    }

    /// OAuth's password flow.
    pub struct PasswordOAuthFlow {
        /// Where tokens are issued.
        token_url: String = "tokenUrl",
        /// Where tokens are refreshed.
        refresh_url: String = "refreshUrl",
        /// Each scope, with its description.
        scopes: BTreeMap<String, String> = "scopes",
    }

    /// OAuth's device code flow (RFC 8628).
    pub struct DeviceCodeOAuthFlow {
        /// Where a device code is issued.
        device_authorization_url: String = "deviceAuthorizationUrl" [required],
        /// Where tokens are issued.
        token_url: String = "tokenUrl" [required],
        /// Where tokens are refreshed.
        refresh_url: String = "refreshUrl",
        /// Each scope, with its description.
        scopes: BTreeMap<String, String> = "scopes" [required],
    }
}
