//! Reading another catalog, with those that it nests, into records.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::LazyLock,
    time::Duration,
};

use ai_catalog::{CatalogEntry, MEDIA_TYPE_AGENT_CARD, MEDIA_TYPE_CATALOG};
use anyhow::{Context, anyhow, bail, ensure};
use errand::{
    catalog::AGENT_CARD,
    model::{Json, Timestamp, from_json},
};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::{
    entry::identifier,
    fetch::{Fetcher, Found},
    record::{Origin, Record, Source},
};

/// The depth that AI Catalog recommends as a limit.
const DEPTH: usize = 4;
/// These four hold for a catalog together with those that it links to.
const MOST_ENTRIES: usize = 20_000;
const MOST_FETCHES: usize = 32;
const MOST_BYTES: usize = 32 << 20;
const PATIENCE: Duration = Duration::from_secs(50);
/// An entry's size without its `data`, and the size of that.
const LISTING_BYTES: usize = 32 << 10;
const DATA_BYTES: usize = 256 << 10;

/// Its entries are read one by one, so that a bad one costs only itself.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest<'a> {
    spec_version: String,
    #[serde(borrow)]
    entries: Vec<&'a serde_json::value::RawValue>,
}

#[derive(Default)]
pub struct Imported {
    /// It has no validators if other documents had to be fetched, since those can change on their own.
    pub source: Option<Source>,
    /// By identifier.
    pub records: BTreeMap<String, Record>,
    pub skipped: Vec<String>,
}

/// An entry in the form that ARD's schema has, from that or from AI Catalog's earlier one, and apart from it its `data`.
fn listing(json: &str, base: &Url) -> anyhow::Result<(CatalogEntry, Option<Json>)> {
    static URN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("^urn:air:[a-zA-Z0-9.-]+(:[a-zA-Z0-9._-]+)+$").expect("a pattern"));
    let mut fields: BTreeMap<String, Json> = from_json(json)?;
    let (data, text) = (fields.remove("data"), serde_json::to_string(&fields)?);
    ensure!(text.len() <= LISTING_BYTES, "it is past the limit of {LISTING_BYTES} bytes");
    let mut entry: CatalogEntry = from_json(&text)?;
    if let Some(Value::String(earlier)) = entry.extra_fields.remove("mediaType").filter(|_| entry.entry_type.is_empty())
    {
        entry.entry_type = earlier;
    }
    if entry.entry_type == MEDIA_TYPE_AGENT_CARD {
        entry.entry_type = AGENT_CARD.into();
    }
    ensure!(
        (1..=256).contains(&entry.identifier.len()) && !entry.entry_type.is_empty(),
        "it needs a `type`, and an `identifier` of up to 256 bytes"
    );
    ensure!(
        data.as_ref().map_or(entry.url.is_some(), |data| entry.url.is_none() && data.as_str().starts_with('{')),
        "it needs either a `url`, or an object as its `data`"
    );
    if !URN.is_match(&entry.identifier) {
        // What such an identifier cannot hold is spelled in hex, so that no two become one.
        let spell = |byte: u8| {
            if byte.is_ascii_alphanumeric() || b".-".contains(&byte) {
                char::from(byte).into()
            } else {
                format!("_{byte:02x}")
            }
        };
        let segments =
            entry.identifier.trim_start_matches("urn:").split([':', '/']).filter(|segment| !segment.is_empty());
        let name =
            segments.map(|segment| segment.bytes().map(spell).collect::<String>()).reduce(|a, b| format!("{a}:{b}"));
        entry.identifier = identifier(base.as_str(), "imported", &name.context("its identifier has no name")?);
    }
    if let Some(url) = entry.url.as_ref().map(|url| base.join(url)).transpose().context("its `url` is not one")? {
        ensure!(url.username().is_empty() && url.password().is_none(), "its `url` holds a user or a password");
        ensure!(
            matches!(url.scheme(), "http" | "https") || entry.entry_type != AGENT_CARD,
            "an agent's `url` must be an HTTP one"
        );
        entry.url = Some(url.into());
    }
    Ok((entry, data))
}

/// Orders the entries that share an identifier: by version, with a pre-release before its release, and then by time.
fn recency(entry: &CatalogEntry) -> (Vec<u64>, bool, Option<Timestamp>) {
    let version =
        entry.version.as_deref().unwrap_or_default().trim_start_matches('v').split('+').next().unwrap_or_default();
    let numbers = version.split('-').next().unwrap_or_default().split('.').map_while(|number| number.parse().ok());
    (numbers.collect(), !version.contains('-'), entry.updated_at.as_ref().and_then(|time| time.parse().ok()))
}

impl Fetcher {
    /// All that the catalog at an address lists, unless it is as it was at `known`. The cards that it points to are
    /// left to be fetched.
    pub async fn import(&self, address: &str, known: Option<&Source>) -> anyhow::Result<Option<Imported>> {
        let read = async {
            let Some(found) = self.catalog(address, known, MOST_BYTES).await? else { return Ok(None) };
            self.read_all(found).await.map(Some)
        };
        tokio::time::timeout(PATIENCE, read).await.map_err(|_| anyhow!("it took longer than {PATIENCE:?} to read"))?
    }

    async fn read_all(&self, Found { text, mut source, base }: Found) -> anyhow::Result<Imported> {
        let (mut imported, mut fetched, mut latest) =
            (Imported::default(), HashSet::from([source.url.clone()]), BTreeMap::new());
        let (mut room, mut count, mut waiting) = (MOST_BYTES - text.len(), 0, VecDeque::from([(text, base, 1)]));
        while let Some((text, base, depth)) = waiting.pop_front() {
            let Manifest { spec_version, entries } =
                from_json(&text).context("it is not an AI Catalog, or nests what is not")?;
            ensure!(
                spec_version.split('.').next() == Some("1"),
                "it has the specVersion {spec_version:?}, and this errand reads version 1"
            );
            count += entries.len();
            ensure!(count <= MOST_ENTRIES, "it is past the limit of {MOST_ENTRIES} entries");
            for json in entries {
                tokio::task::coop::consume_budget().await;
                let name = || {
                    from_json::<Named>(json.get()).map_or("an entry".into(), |own| format!("{:.200}", own.identifier))
                };
                let mut skip = |cause: anyhow::Error| imported.skipped.push(format!("{}: {cause:#}", name()));
                let Ok((entry, data)) = listing(json.get(), &base).map_err(&mut skip) else { continue };
                match (&entry.url, data) {
                    (_, data) if entry.entry_type != MEDIA_TYPE_CATALOG => {
                        if latest.get(&entry.identifier).is_none_or(|other| *other < recency(&entry))
                            && let Ok(record) = self.record(&entry, data).await.map_err(skip)
                        {
                            latest.insert(entry.identifier.clone(), recency(&entry));
                            imported.records.insert(entry.identifier, record);
                        }
                    }
                    _ if depth == DEPTH => skip(anyhow!("it is nested more than {DEPTH} deep")),
                    (_, Some(data)) => waiting.push_back((data.to_string(), base.clone(), depth + 1)),
                    (Some(url), _) if fetched.insert(url.clone()) => {
                        ensure!(
                            fetched.len() <= MOST_FETCHES,
                            "it is past the limit of {MOST_FETCHES} linked catalogs"
                        );
                        // Going on without it would remove what it listed before.
                        let nested =
                            self.catalog(url, None, room).await.with_context(|| format!("its catalog {}", name()))?;
                        room -= nested.as_ref().map_or(0, |nested| nested.text.len());
                        waiting.extend(nested.map(|nested| (nested.text, nested.base, depth + 1)));
                        (source.etag, source.last_modified) = (None, None);
                    }
                    _ => {}
                }
            }
        }
        Ok(Imported { source: Some(source), ..imported })
    }

    async fn record(&self, entry: &CatalogEntry, data: Option<Json>) -> anyhow::Result<Record> {
        let (is_agent, listing) = (entry.entry_type == AGENT_CARD, Json::new(entry)?);
        let record = Record {
            listing: Some(listing),
            ..Record::new(Origin::Imported, entry.url.clone().filter(|_| is_agent), Vec::new())
        };
        match data {
            Some(data) if data.as_str().len() > DATA_BYTES => {
                bail!("its `data` is past the limit of {DATA_BYTES} bytes")
            }
            Some(card) if is_agent => Ok(Record { card: Some(self.check(card.as_str(), None).await?), ..record }),
            data => Ok(Record { data, ..record }),
        }
    }
}

#[derive(Deserialize)]
struct Named {
    identifier: String,
}
