//! The statements on webhooks. A task's are changed only under the lock on its own row.

use std::collections::HashMap;

use errand_model::TaskId;
use tokio_postgres::Client;

use super::{
    read,
    sql::{self, column, rows},
};
use crate::store::{Holding, Node, Progress, StoreError, Webhook, WebhookChange};

/// Some tasks' webhooks, and which of those have been changed.
#[derive(Default)]
pub(super) struct Webhooks {
    pub of: HashMap<TaskId, Vec<Webhook>>,
    changed: std::collections::HashSet<TaskId>,
}

impl Webhooks {
    #[allow(clippy::ptr_arg, reason = "a statement takes a Vec")]
    pub async fn read(sql: &Client, tasks: &Vec<&[u8]>) -> Result<Self, StoreError> {
        Self::from_rows(&rows(sql, "SELECT * FROM errand.webhooks WHERE task = ANY($1) ORDER BY id", &[tasks]).await?)
    }

    pub fn from_rows(found: &[tokio_postgres::Row]) -> Result<Self, StoreError> {
        let mut all = Self::default();
        for row in found {
            let progress = Progress {
                serial: row.get("serial"),
                delivered: row.get::<_, i64>("delivered") as u64,
                failing_since: row.get("failing_since"),
                given_up: row.get("given_up"),
            };
            let [id, settings] = ["id", "settings"].map(|column| sql::text(row, column).unwrap_or_default());
            let holder = row.get::<_, Option<_>>("holder").map(Node);
            all.of.entry(sql::id(row, "task")).or_default().push(Webhook {
                id,
                settings: settings.parse()?,
                progress,
                holder,
            });
        }
        Ok(all)
    }

    pub fn has(&self, task: &TaskId) -> bool {
        self.of.get(task).is_some_and(|all| !all.is_empty())
    }

    pub fn change<T>(&mut self, task: &TaskId, act: impl FnOnce(&mut Vec<Webhook>) -> T) -> T {
        let all = self.of.entry(task.clone()).or_default();
        let (before, value) = (all.clone(), act(all));
        self.changed.extend((before != *all).then(|| task.clone()));
        value
    }

    pub async fn store(&self, sql: &Client) -> Result<(), StoreError> {
        if self.changed.is_empty() {
            return Ok(());
        }
        let tasks: Vec<_> = self.changed.iter().map(|task| task.as_bytes()).collect();
        rows(sql, "DELETE FROM errand.webhooks WHERE task = ANY($1)", &[&tasks]).await?;
        let all: Vec<_> = self.changed.iter().flat_map(|task| std::iter::repeat(task).zip(&self.of[task])).collect();
        rows(
            sql,
            "INSERT INTO errand.webhooks SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7, $8)",
            &[
                &column(&all, |(task, _)| task.as_bytes()),
                &column(&all, |(_, own)| own.id.as_bytes()),
                &column(&all, |(_, own)| own.settings.as_str().as_bytes()),
                &column(&all, |(_, own)| own.progress.serial),
                &column(&all, |(_, own)| own.progress.delivered as i64),
                &column(&all, |(_, own)| own.progress.failing_since),
                &column(&all, |(_, own)| own.progress.given_up),
                &column(&all, |(_, own)| own.holder.map(|node| node.0)),
            ],
        )
        .await
        .map(drop)
    }
}

pub(super) async fn change(
    sql: &mut Client,
    node: Node,
    changes: &[WebhookChange],
) -> Result<Vec<Holding>, StoreError> {
    let (transaction, ids) = (sql::begin(sql).await?, column(changes, |own| own.task.as_bytes()));
    let sql = transaction.client();
    let lock = "SELECT id, agent, caller, last FROM errand.tasks WHERE id = ANY($1) ORDER BY id FOR UPDATE";
    let lasts: HashMap<_, i64> =
        rows(sql, lock, &[&ids]).await?.iter().map(|row| (read::key(row), row.get("last"))).collect();
    let mut webhooks = Webhooks::read(sql, &ids).await?;
    let holdings =
        column(changes, |WebhookChange { scope, task, change }| match lasts.get(&(scope.clone(), task.clone())) {
            Some(last) => webhooks.change(task, |all| change.apply(all, node, *last as u64)),
            None => Holding::Refused,
        });
    webhooks.store(sql).await?;
    sql::in_time(transaction.commit()).await.map(|()| holdings)
}
