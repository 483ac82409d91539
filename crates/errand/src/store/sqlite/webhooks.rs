//! The statements on webhooks. Each function runs inside its caller's transaction.

use rusqlite::Connection;

use super::read;
use crate::store::{Holding, Node, Progress, StoreError, TaskKey, Webhook, WebhookChange};

pub(super) fn of_task(sql: &Connection, row: i64) -> Result<Vec<Webhook>, StoreError> {
    let mut select = sql.prepare_cached(
        "SELECT id, settings, serial, delivered, failing_since, given_up, holder FROM webhooks WHERE task = ? ORDER BY id",
    )?;
    let rows = select.query_map([row], |row| <(_, String, _, i64, _, _, Option<i64>)>::try_from(row))?;
    rows.map(|found| {
        let (id, settings, serial, delivered, failing_since, given_up, holder) = found?;
        let progress = Progress { serial, delivered: delivered as u64, failing_since, given_up };
        Ok(Webhook { id, settings: settings.parse()?, progress, holder: holder.map(Node) })
    })
    .collect()
}

/// Lets `act` change a task's webhooks, and stores the difference.
pub(super) fn change<T>(sql: &Connection, row: i64, act: impl FnOnce(&mut Vec<Webhook>) -> T) -> Result<T, StoreError> {
    let before = of_task(sql, row)?;
    let mut after = before.clone();
    let value = act(&mut after);
    for gone in before.iter().filter(|old| after.iter().all(|new| new.id != old.id)) {
        sql.prepare_cached("DELETE FROM webhooks WHERE task = ? AND id = ?")?.execute((row, &gone.id))?;
    }
    for Webhook { id, settings, progress, holder } in after.iter().filter(|new| !before.contains(new)) {
        let Progress { serial, delivered, failing_since, given_up } = *progress;
        let values =
            (row, id, settings.as_str(), serial, delivered as i64, failing_since, given_up, holder.map(|node| node.0));
        sql.prepare_cached("REPLACE INTO webhooks VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?.execute(values)?;
    }
    if before.is_empty() && !after.is_empty() {
        sql.prepare_cached("UPDATE tasks SET hooked = 1 WHERE n = ?")?.execute([row])?;
    }
    Ok(value)
}

pub(super) fn apply(sql: &Connection, node: Node, wanted: &WebhookChange) -> Result<Holding, StoreError> {
    let Some(row) = read::find(sql, &wanted.scope, &wanted.task)? else { return Ok(Holding::Refused) };
    let (_, head, _) = read::head(sql, row)?;
    change(sql, row, |webhooks| wanted.change.apply(webhooks, node, head.last))
}

pub(super) fn claim(sql: &Connection, node: Node, protected: &str, agents: &str) -> Result<Vec<TaskKey>, StoreError> {
    let orphans: Vec<(TaskKey, i64)> = sql
        .prepare_cached(
            "SELECT DISTINCT agent, caller, tasks.id, task
             FROM webhooks INDEXED BY webhooks_by_holder CROSS JOIN tasks ON tasks.n = task
             CROSS JOIN scopes ON scopes.n = scope
             WHERE webhooks.holder IS NOT NULL AND webhooks.holder NOT IN (SELECT value FROM json_each(?))
               AND agent IN (SELECT value FROM json_each(?))",
        )?
        .query_map((protected, agents), |row| Ok(((read::owner(row)?, row.get::<_, String>(2)?.into()), row.get(3)?)))?
        .collect::<Result<_, _>>()?;
    let mut take = sql.prepare_cached(
        "UPDATE webhooks SET holder = ?
         WHERE task = ? AND holder IS NOT NULL AND holder NOT IN (SELECT value FROM json_each(?))",
    )?;
    orphans.into_iter().map(|(key, row)| Ok(take.execute((node.0, row, protected)).map(|_| key)?)).collect()
}
