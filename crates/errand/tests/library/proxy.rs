//! A TCP proxy that cuts each connection after a random number of bytes.

use std::{
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
};

pub struct Proxy {
    pub address: String,
    limit: Arc<Mutex<Range<u64>>>,
    cuts: Arc<AtomicUsize>,
}

impl Proxy {
    /// `limit` is the range of how many bytes of answers a connection carries.
    pub async fn start(upstream: &str, limit: Range<u64>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap().to_string(),
            limit: Arc::new(limit.into()),
            cuts: Arc::default(),
        };
        let (upstream, limit, cuts) = (upstream.to_owned(), proxy.limit.clone(), proxy.cuts.clone());
        tokio::spawn(async move {
            let mut random = StdRng::seed_from_u64(1);
            while let Ok((client, _)) = listener.accept().await {
                let answers = random.random_range(limit.lock().unwrap().clone());
                // Where a cut may come before any answer, it may come in the middle of a request too.
                let cuts_early = limit.lock().unwrap().start == 0 && random.random_bool(0.1);
                let requests = if cuts_early { random.random_range(0..500) } else { u64::MAX };
                tokio::spawn(relay(
                    client,
                    upstream.clone(),
                    (requests, answers),
                    random.random_bool(0.5),
                    cuts.clone(),
                ));
            }
        });
        proxy
    }

    /// Changes the range for new connections.
    pub fn limit(&self, limit: Range<u64>) {
        *self.limit.lock().unwrap() = limit;
    }

    pub fn cuts(&self) -> usize {
        self.cuts.load(Ordering::SeqCst)
    }
}

async fn relay(mut client: TcpStream, upstream: String, limits: (u64, u64), resets: bool, cuts: Arc<AtomicUsize>) {
    let mut server = TcpStream::connect(upstream).await.unwrap();
    _ = (client.set_nodelay(true), server.set_nodelay(true));
    let ((from_client, mut to_client), (from_server, mut to_server)) = (client.split(), server.split());
    let (mut requests, mut answers) = (from_client.take(limits.0), from_server.take(limits.1));
    tokio::select! {
        _ = copy(&mut requests, &mut to_server) => {}
        _ = copy(&mut answers, &mut to_client) => {}
    }
    cuts.fetch_add(usize::from(requests.limit() == 0 || answers.limit() == 0), Ordering::SeqCst);
    // A reset may overtake the bytes before it, so it is kept for proxies that promise none.
    _ = if resets && limits.0 != u64::MAX { client.set_zero_linger() } else { client.shutdown().await };
}
