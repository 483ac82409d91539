//! The statements on documents. Each function runs inside its caller's transaction.

use errand_model::Json;
use rusqlite::Connection;

use crate::store::{Changes, Document, StoreError};

pub(super) fn read(sql: &Connection, after: u64) -> Result<Changes, StoreError> {
    let mut select = sql.prepare_cached("SELECT revision, key, value FROM documents WHERE revision > ?")?;
    let found = select.query_map([after as i64], |row| <(i64, String, Option<String>)>::try_from(row))?.map(|found| {
        let (revision, key, value) = found?;
        Ok((revision as u64, Document { key, value: value.map(|text| text.parse()).transpose()? }))
    });
    Ok(Changes::gather(after, found.collect::<Result<Vec<_>, StoreError>>()?))
}

pub(super) fn set(sql: &Connection, seen: u64, changes: &[Document]) -> rusqlite::Result<bool> {
    let revision: i64 = sql.query_row("SELECT coalesce(max(revision), 0) FROM documents", [], |row| row.get(0))?;
    let is_current = revision as u64 == seen;
    for Document { key, value } in changes.iter().filter(|_| is_current) {
        sql.prepare_cached("REPLACE INTO documents VALUES (?, ?, ?)")?.execute((
            key,
            revision + 1,
            value.as_ref().map(Json::as_str),
        ))?;
    }
    Ok(is_current)
}
