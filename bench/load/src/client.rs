//! One connection to one interface of an agent, and the few reply fields that get checked.

use std::{cell::Cell, env, sync::Arc, time::SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Uri, body::Incoming, client::conn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto::ring};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

thread_local! {
    /// Response body bytes read so far.
    pub static BYTES: Cell<usize> = const { Cell::new(0) };
    static NEXT_ID: Cell<u128> = Cell::new(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos());
}

/// Unique and scattered like the UUIDs that real clients send: ordered ids would flatter an index.
pub fn message_id() -> String {
    const ODD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
    format!("{:036x}", NEXT_ID.replace(NEXT_ID.get() + 1).wrapping_mul(ODD))
}

pub fn excerpt(body: &[u8]) -> String {
    String::from_utf8_lossy(&body[..body.len().min(200)]).into()
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Task {
    pub id: String,
    pub status: Status,
    pub artifacts: Vec<Artifact>,
}

#[derive(Deserialize, Default)]
pub struct Status {
    pub state: String,
}

#[derive(Deserialize)]
pub struct Artifact {
    pub parts: Vec<Part>,
}

#[derive(Deserialize, PartialEq)]
pub struct Part {
    pub text: Option<String>,
    raw: Option<String>,
    data: Option<Value>,
}

/// A SendMessage reply or a stream event.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    #[serde(alias = "statusUpdate")]
    pub task: Option<Task>,
    pub artifact_update: Option<Chunk>,
}

#[derive(Deserialize)]
pub struct Chunk {
    pub artifact: Artifact,
}

#[derive(Deserialize)]
pub struct Page {
    pub tasks: Vec<Task>,
}

fn rpc_result<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Reply<T> {
        result: T,
    }
    let reply: Reply<T> = serde_json::from_slice(body).map_err(|_| excerpt(body))?;
    Ok(reply.result)
}

#[derive(Clone)]
pub struct Endpoint {
    pub address: String,
    pub path: String,
    http2: bool,
    version: &'static str,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    pub authorization: Option<String>,
}

/// Trusts only the certificate at `BENCH_TLS_CERT`.
#[allow(deprecated, reason = "ring has no post-quantum handshake, but builds fast, and handshakes are not measured")]
fn tls(host: &str) -> Result<(TlsConnector, ServerName<'static>)> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(env::var("BENCH_TLS_CERT")?)?)?;
    let config = ClientConfig::builder_with_provider(ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    Ok((Arc::new(config).into(), host.to_owned().try_into()?))
}

impl Endpoint {
    /// Finds `binding` in the agent card. Only the port and path are taken from the card, never the host.
    pub async fn discover(base: &str, binding: &str, version: &'static str) -> Result<Option<Self>> {
        let base: Uri = base.parse()?;
        let host = base.host().ok_or("no host")?;
        let tls = (base.scheme_str() == Some("https")).then(|| tls(host)).transpose()?;
        let at = |url: &Uri, http2| Endpoint {
            address: format!("{host}:{}", url.port_u16().unwrap_or(80)),
            path: url.path().trim_end_matches('/').into(),
            http2,
            version,
            tls: tls.clone(),
            authorization: None,
        };
        let mut conn = Conn::open(&Endpoint { version: "1.0", ..at(&base, false) }).await?;
        let card = conn.request("GET", "/.well-known/agent-card.json", Vec::new()).await?;
        let card: Value = serde_json::from_slice(&read(card).await?)?;
        let interfaces = card["supportedInterfaces"].as_array().ok_or("no supportedInterfaces")?;
        let found = interfaces.iter().find(|i| i["protocolBinding"] == binding && i["protocolVersion"] == version);
        let Some(url) = found.and_then(|i| i["url"].as_str()) else { return Ok(None) };
        Ok(Some(at(&url.parse()?, binding == "GRPC")))
    }
}

enum Sender {
    Http1(conn::http1::SendRequest<Full<Bytes>>),
    Http2(conn::http2::SendRequest<Full<Bytes>>),
}

pub struct Conn {
    sender: Sender,
    endpoint: Endpoint,
}

impl Conn {
    pub async fn open(endpoint: &Endpoint) -> Result<Self> {
        let tcp = tokio::net::TcpStream::connect(&endpoint.address).await?;
        tcp.set_nodelay(true)?;
        match &endpoint.tls {
            Some((connector, name)) => Self::over(connector.connect(name.clone(), tcp).await?, endpoint).await,
            None => Self::over(tcp, endpoint).await,
        }
    }

    async fn over(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, endpoint: &Endpoint) -> Result<Self> {
        let sender = if endpoint.http2 {
            let (sender, driver) = conn::http2::handshake(TokioExecutor::new(), TokioIo::new(io)).await?;
            tokio::spawn(driver);
            Sender::Http2(sender)
        } else {
            let (sender, driver) = conn::http1::handshake(TokioIo::new(io)).await?;
            tokio::spawn(driver);
            Sender::Http1(sender)
        };
        Ok(Conn { sender, endpoint: endpoint.clone() })
    }

    pub async fn request(&mut self, method: &str, suffix: &str, body: Vec<u8>) -> Result<Incoming> {
        let Endpoint { address, path, version, authorization, .. } = &self.endpoint;
        let path = format!("{path}{suffix}");
        let mut request = Request::builder().method(method).header("a2a-version", *version);
        if let Some(authorization) = authorization {
            request = request.header("authorization", authorization);
        }
        let response = match &mut self.sender {
            Sender::Http1(sender) => {
                let request = request.uri(if path.is_empty() { "/" } else { &path });
                let request = request.header("host", address).header("content-type", "application/json");
                sender.ready().await?;
                sender.send_request(request.body(body.into())?).await?
            }
            Sender::Http2(sender) => {
                let request = request.uri(format!("http://{address}{path}"));
                let request = request.header("te", "trailers").header("content-type", "application/grpc");
                sender.ready().await?;
                sender.send_request(request.body(body.into())?).await?
            }
        };
        match response.status() {
            hyper::StatusCode::OK => Ok(response.into_body()),
            status => Err(format!("{status}: {}", excerpt(&read(response.into_body()).await?)).into()),
        }
    }

    async fn call(&mut self, method: &str, params: &str) -> Result<Incoming> {
        let body = [r#"{"jsonrpc":"2.0","id":1,"method":""#, method, r#"","params":"#, params, "}"].concat();
        self.request("POST", "", body.into()).await
    }

    pub async fn rpc<T: DeserializeOwned>(&mut self, method: &str, params: &str) -> Result<T> {
        rpc_result(&read(self.call(method, params).await?).await?)
    }

    pub async fn stream(&mut self, params: &str) -> Result<Events> {
        Ok(Events::new(self.call("SendStreamingMessage", params).await?, rpc_result))
    }

    pub async fn subscribe(&mut self, id: &str) -> Result<Events> {
        Ok(Events::new(self.call("SubscribeToTask", &format!(r#"{{"id":"{id}"}}"#)).await?, rpc_result))
    }

    pub async fn stream_rest(&mut self, params: String) -> Result<Events> {
        let body = self.request("POST", "/message:stream", params.into()).await?;
        Ok(Events::new(body, |data| Ok(serde_json::from_slice(data).map_err(|_| excerpt(data))?)))
    }
}

pub async fn read(body: Incoming) -> Result<Bytes> {
    let bytes = body.collect().await?.to_bytes();
    BYTES.set(BYTES.get() + bytes.len());
    Ok(bytes)
}

/// Server-sent events, one `data:` line each.
pub struct Events {
    body: Incoming,
    buffer: Vec<u8>,
    at: usize,
    decode: fn(&[u8]) -> Result<Event>,
}

impl Events {
    fn new(body: Incoming, decode: fn(&[u8]) -> Result<Event>) -> Self {
        Events { body, buffer: Vec::new(), at: 0, decode }
    }

    pub async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            while let Some(length) = self.buffer[self.at..].iter().position(|&b| b == b'\n') {
                let line = &self.buffer[self.at..][..length];
                self.at += length + 1;
                if let Some(data) = line.strip_prefix(b"data:") {
                    return (self.decode)(data).map(Some);
                }
            }
            self.buffer.drain(..std::mem::take(&mut self.at));
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            if let Some(data) = frame?.data_ref() {
                BYTES.set(BYTES.get() + data.len());
                self.buffer.extend_from_slice(data);
            }
        }
    }
}
