//! Telling the other servers which tasks have changed, by NOTIFY. It is sent apart from commits, which it would serialise.

use std::time::Duration;

use deadpool_postgres::Pool;
use errand_model::TaskId;
use tokio::sync::mpsc;
use tokio_postgres::{AsyncMessage, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::sql::rows;

const PAUSE: Duration = Duration::from_millis(4);
/// The ids that fit in the 8,000 bytes of one notification.
const IDS: usize = 200;
pub(super) const WAITING: usize = 4096;

/// Each notification starts with `mark`, by which its sender knows it.
pub(super) async fn send(pool: Pool, mark: String, mut changed: mpsc::Receiver<TaskId>) {
    let mut ids = Vec::new();
    while changed.recv_many(&mut ids, WAITING).await > 0 {
        ids.sort();
        ids.dedup();
        let payloads: Vec<_> =
            ids.chunks(IDS).map(|ids| ids.iter().fold(mark.clone(), |all, id| all + " " + id)).collect();
        if let Ok(sql) = pool.get().await {
            let notify = "SELECT count(pg_notify('errand', payload)) FROM unnest($1) payload";
            _ = rows(&sql, notify, &[&payloads.iter().map(String::as_str).collect::<Vec<_>>()]).await;
        }
        ids.clear();
        tokio::time::sleep(PAUSE).await;
    }
}

pub(super) async fn receive(config: Config, tls: MakeRustlsConnect, mark: String, hints: mpsc::Sender<TaskId>) {
    let listen = async || {
        let (client, mut connection) = config.connect(tls.clone()).await.ok()?;
        let read = async {
            while let Some(Ok(message)) = std::future::poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(hint) = message
                    && !hint.payload().starts_with(&mark)
                {
                    hint.payload().split(' ').skip(1).for_each(|id| _ = hints.try_send(id.into()));
                }
            }
        };
        tokio::join!(client.batch_execute("LISTEN errand"), read).0.ok()
    };
    while !hints.is_closed() {
        tokio::select! {
            _ = listen() => tokio::time::sleep(Duration::from_secs(1)).await,
            () = hints.closed() => {}
        }
    }
}
