//! The statements that read tasks. Each is one statement, and so sees one moment.

use std::sync::Arc;

use errand_model::{Detail, Task, TaskId, TaskState};
use serde::de::DeserializeOwned;
use tokio_postgres::{Client, Row};

use super::sql::{self, rows};
use crate::store::{Batch, Caller, Head, Micros, Page, Query, Record, Scope, Standing, StoreError, TaskKey};

/// The columns that [`standing`] reads.
pub(super) const HEAD: &str = "t.id, agent, caller, state, last, epoch, updated, size, exchange, t.holder, receipt";

/// The columns that [`record`] reads.
pub(super) fn whole() -> String {
    format!("{HEAD}, saved, notes, {}", content("true", Detail::ALL))
}

/// The snapshot and the log since then, where `wanted`.
fn content(wanted: &str, Detail { artifacts, history }: Detail) -> String {
    format!(
        "outline, CASE WHEN {wanted} AND {artifacts} THEN artifacts END AS artifacts,
         CASE WHEN {wanted} AND {} THEN history END AS history,
         CASE WHEN {wanted} AND folded < t.last THEN ARRAY(
             SELECT events FROM errand.log l
             WHERE task = t.id AND l.last > folded AND ({artifacts} OR NOT only_artifacts) ORDER BY l.last
         ) END AS log",
        history > 0
    )
}

pub(super) fn key(row: &Row) -> TaskKey {
    let caller = sql::text(row, "caller").map(Caller::named).unwrap_or_default();
    (Scope { agent: row.get::<_, &str>("agent").into(), caller }, sql::id(row, "id"))
}

pub(super) fn standing(row: &Row) -> Standing {
    let number = |column| row.get::<_, i64>(column);
    let head = Head {
        last: number("last") as u64,
        epoch: number("epoch") as u64,
        updated: number("updated"),
        size: number("size") as usize,
        exchange: row.get("exchange"),
        held: row.get::<_, Option<i64>>("holder").is_some(),
        receipt: row.get::<_, Option<&[u8]>>("receipt").and_then(|bytes| bytes.try_into().ok()),
    };
    (key(row), TaskState::from_number(number("state")).unwrap_or_default(), head)
}

pub(super) fn record(row: &Row) -> Result<(Scope, Record), StoreError> {
    let ((scope, _), _, head) = standing(row);
    Ok((scope, Record { task: task(row)?, head, saved: sql::json(row, "saved")?, notes: sql::json(row, "notes")? }))
}

fn task(row: &Row) -> Result<Arc<Task>, StoreError> {
    fn part<T: DeserializeOwned + Default>(row: &Row, column: &str) -> Result<T, StoreError> {
        Ok(row.get::<_, Option<&[u8]>>(column).map(serde_json::from_slice).transpose()?.unwrap_or_default())
    }
    let mut task = Task { artifacts: part(row, "artifacts")?, history: part(row, "history")?, ..part(row, "outline")? };
    for events in row.get::<_, Option<Vec<&[u8]>>>("log").unwrap_or_default() {
        Batch::unpack(0, 0, events)?.apply_to(&mut task)?;
    }
    Ok(task.into())
}

pub(super) async fn events(
    sql: &Client,
    scope: &Scope,
    id: &TaskId,
    after: u64,
) -> Result<Vec<Arc<Batch>>, StoreError> {
    // The log is compressed to about an eighth.
    let found = rows(
        sql,
        "SELECT first, last, events FROM (
             SELECT *, sum(octet_length(events)) OVER (ORDER BY last) - octet_length(events) AS before FROM (
                 SELECT * FROM errand.log WHERE task = $1 AND last > $3 ORDER BY last LIMIT 256
             ) next
         ) sized
         WHERE before < $4 / 8 AND EXISTS (SELECT FROM errand.tasks WHERE id = $1 AND scope = $2) ORDER BY last",
        &[&id.as_bytes(), &sql::key(scope), &(after as i64), &(crate::store::READ_AHEAD as i64)],
    )
    .await?;
    found.iter().map(|row| Batch::unpack(row.get(0), row.get(1), row.get(2)).map(Arc::new)).collect()
}

pub(super) async fn list(sql: &Client, scope: &Scope, query: &Query) -> Result<Page, StoreError> {
    let matching = format!(
        "FROM errand.tasks WHERE {} AND ($3 IS NULL OR conversation = $3) AND ($4 IS NULL OR state = $4)
             AND updated >= $5 AND ({} OR NOT exchange)",
        if query.all_callers { "agent = $1" } else { "scope = $2" },
        query.conversation,
    );
    let total = if query.conversation { "0::bigint".into() } else { format!("(SELECT count(*) {matching})") };
    let bytes = match query.detail {
        Detail { artifacts: true, .. } => "size",
        Detail { history: 0, .. } => "0",
        _ => "coalesce(octet_length(history), 0)",
    };
    let statement = format!(
        "SELECT total, updated, wanted, {} FROM (SELECT {total} AS total) counted LEFT JOIN (
             SELECT *, sum({bytes}) OVER (ORDER BY updated DESC, id DESC) - {bytes} <= $9 AS wanted FROM (
                 SELECT * {matching} AND updated <= $6 AND (updated < $6 OR id < $7)
                 ORDER BY updated DESC, id DESC LIMIT $8 + 1
             ) page
         ) t ON true ORDER BY updated DESC, id DESC",
        content("wanted", query.detail),
    );
    let (updated, id) = query.before.as_ref().map_or((Micros::MAX, ""), |before| (before.updated, before.id.as_str()));
    let (context, state) = (query.context.as_ref().map(sql::digest), query.state.map(|state| state as i64));
    let [limit, max_bytes] = [query.limit, query.max_bytes].map(|most| most.min(1 << 60) as i64);
    let found = rows(
        sql,
        &statement,
        &[
            &&*scope.agent,
            &sql::key(scope),
            &context,
            &state,
            &query.since,
            &updated,
            &id.as_bytes(),
            &limit,
            &max_bytes,
        ],
    )
    .await?;
    let limit = query.limit.min(found.iter().filter(|row| row.get::<_, Option<bool>>("wanted") == Some(true)).count());
    let matches = found.iter().filter_map(|row| Some((row.get::<_, Option<_>>("updated")?, row)));
    Page::fill(&Query { limit, ..query.clone() }, found[0].get::<_, i64>("total") as u64, matches, task)
}
