//! A record as ARD shows it, and as the index holds it.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock},
};

use errand::{Access, AgentCard, auth::OPERATOR, catalog::AGENT_CARD};
use serde_json::{Value, json};
use url::Url;

use super::{
    SCOPE, fetch,
    record::{Origin, Record},
    words,
};

/// BM25's constants. The usual length is fixed, so that an entry's weights do not depend on the other entries.
const SATURATION: f32 = 1.2;
const LENGTH_EFFECT: f32 = 0.5;
const USUAL_LENGTH: f32 = 150.0;

/// These bound the memory that an entry can take, whatever its shape. What is past them is shown, and not searched.
const MOST_FACTS: usize = 1024;
const FACT_BYTES: usize = 256;
const MOST_TERMS: usize = 8192;

pub struct Entry {
    pub identifier: String,
    pub name: String,
    /// Its name for people, folded.
    pub title: String,
    pub record: Arc<Record>,
    /// Its JSON.
    pub json: String,
    /// Its fields' dotted paths and values, and the [`mark`] of each pair. Both are in order.
    facts: Vec<(Box<str>, Box<str>)>,
    pub marks: Vec<u64>,
    /// What each of its terms counts for, from 0 to 1.
    pub terms: Vec<(Arc<str>, f32)>,
}

/// Stands for a field having a value, in any letter case.
pub fn mark(path: &str, value: &str) -> u64 {
    static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEYS.hash_one((path, words::fold(value.trim())))
}

/// An identifier whose publisher is the URL's host (ARD §4.2.1).
pub fn identifier(url: &str, namespace: &str, name: &str) -> String {
    let host = Url::parse(url).ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default();
    // This is the name that ARD's guide gives a publisher that has no domain.
    let is_local = Url::parse(&format!("http://{host}")).is_ok_and(|url| errand::is_private(&url));
    let host = if is_local || host.is_empty() { "agent.localhost".into() } else { host };
    format!(
        "urn:air:{}:{namespace}:{name}",
        host.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-")
    )
}

/// Shows `visit` every value that is not an object or a list, with its dotted path.
fn leaves(path: &str, value: &Value, visit: &mut impl FnMut(&str, &str)) {
    match value {
        Value::Object(fields) => {
            for (name, own) in fields.iter().filter(|(name, _)| path.len() + name.len() < FACT_BYTES) {
                leaves(format!("{path}.{name}").trim_start_matches('.'), own, visit);
            }
        }
        Value::Array(items) => items.iter().for_each(|own| leaves(path, own, visit)),
        Value::String(text) => visit(path, text),
        Value::Null => {}
        other => visit(path, &other.to_string()),
    }
}

impl Entry {
    pub fn new(key: &str, record: Arc<Record>) -> Self {
        let found = record.source.as_ref().map(|source| source.url.clone());
        let url = found.or_else(|| Some(fetch::card_places(record.address.as_ref()?).ok()?.first()?.to_string()));
        let namespace = if record.origin == Origin::Hosted { "agents" } else { "registered" };
        let mut fields = match &record.listing {
            Some(listing) => listing.parse().unwrap_or_default(),
            None => {
                json!({"identifier": identifier(url.as_deref().unwrap_or_default(), namespace, key), "type": AGENT_CARD, "url": url})
            }
        };
        let identifier = fields["identifier"].as_str().unwrap_or_default().to_owned();
        let (name, card) =
            (identifier.rsplit(':').next().unwrap_or_default(), record.card.as_ref().and_then(|card| card.read()));
        let is_reachable = record.problem.is_none() && (card.is_some() || record.address.is_none());
        let facts = [
            ("name", json!(name)),
            ("origin", json!(record.origin)),
            ("catalog", json!(key.split_once('/').map(|(catalog, _)| catalog))),
            ("reachable", json!(is_reachable)),
            ("signature", json!(record.card.as_ref().map(|card| card.signature))),
            ("provider", json!(card.as_ref().and_then(|card| Some(&card.provider.as_ref()?.organization)))),
        ];
        // What another catalog says under these names is replaced, since callers take them for this one's word.
        let mut metadata = fields["metadata"].as_object().cloned().unwrap_or_default();
        metadata.extend(facts.map(|(name, value)| (name.into(), value)));
        metadata.retain(|_, value| !matches!(value, Value::Null | Value::Array(_) | Value::Object(_)));
        fields["metadata"] = metadata.into();
        if record.origin != Origin::Hosted {
            fields["updatedAt"] = json!(record.updated);
        }
        card.iter().for_each(|card| describe(&mut fields, card));
        if fields["displayName"].as_str().is_none_or(str::is_empty) {
            fields["displayName"] = name.into();
        }
        let terms = weigh(&fields, card.as_ref());
        // ARD's schema takes two to five of these.
        let mut queries = fields["representativeQueries"].take().as_array().cloned().unwrap_or_default();
        queries.retain(Value::is_string);
        fields["representativeQueries"] = json!((queries.len() > 1).then(|| &queries[..queries.len().min(5)]));
        fields
            .as_object_mut()
            .into_iter()
            .for_each(|all| all.retain(|name, own| !own.is_null() && name != "score" && name != "source"));

        let title = words::fold(fields["displayName"].as_str().unwrap_or_default());
        let mut facts = BTreeSet::<(Box<str>, Box<str>)>::new();
        let mut add = |path: &str, value: &str| {
            if facts.len() < MOST_FACTS && value.len() <= FACT_BYTES {
                facts.insert((path.into(), value.into()));
            }
        };
        add("publisher", identifier.split(':').nth(2).unwrap_or_default());
        // These come first, so that no number of others can crowd them out.
        ["type", "metadata"].into_iter().for_each(|name| leaves(name, &fields[name], &mut add));
        leaves("", &fields, &mut add);
        let marks: BTreeSet<_> = facts.iter().map(|(path, value)| mark(path, value)).collect();
        let mut json = fields.to_string();
        if let Some(data) =
            record.data.as_ref().or(record.card.as_ref().map(|card| &card.json)).filter(|_| fields["url"].is_null())
        {
            json.insert_str(json.len() - 1, &format!(r#","data":{data}"#));
        }
        let (name, facts, marks) = (name.to_owned(), Vec::from_iter(facts), Vec::from_iter(marks));
        Self { identifier, name, title, record, json, facts, marks, terms }
    }

    /// The values at a dotted path.
    pub fn values(&self, path: &str) -> impl Iterator<Item = &str> + use<'_> {
        let rest = &self.facts[self.facts.partition_point(|(own, _)| **own < *path)..];
        rest[..rest.partition_point(|(own, _)| **own == *path)].iter().map(|(_, value)| &**value)
    }

    /// Whether this caller, or one without credentials, may know of it.
    pub fn is_for(&self, access: Option<&Access>) -> bool {
        let has = |scope: &str| access.is_some_and(|access| access.has(scope));
        self.record.scopes.iter().all(|scope| has(scope)) || has(OPERATOR) || has(SCOPE)
    }
}

fn describe(fields: &mut Value, card: &AgentCard) {
    fn distinct<'a>(values: impl Iterator<Item = &'a String>) -> Value {
        let mut seen = BTreeSet::new();
        values.filter(|value| !value.is_empty() && seen.insert(*value)).map(String::as_str).collect()
    }
    let listed = |name: &str| serde_json::from_value::<Vec<String>>(fields[name].clone()).unwrap_or_default();
    let (tags, examples, can, skills) =
        (listed("tags"), listed("representativeQueries"), &card.capabilities, || card.skills.iter());
    let capabilities = listed("capabilities");
    let features = [
        ("streaming", can.streaming),
        ("pushNotifications", can.push_notifications),
        ("extendedAgentCard", can.extended_agent_card),
    ];
    let features = features.into_iter().filter(|(_, is)| *is == Some(true)).map(|(name, _)| name);
    let described = [
        ("displayName", json!(card.name)),
        ("description", json!(card.description)),
        ("version", json!(card.version)),
        ("tags", distinct(tags.iter().chain(skills().flat_map(|skill| &skill.tags)))),
        ("capabilities", distinct(capabilities.iter().chain(skills().map(|skill| &skill.id)))),
        ("representativeQueries", distinct(examples.iter().chain(skills().flat_map(|skill| &skill.examples)))),
        ("features", features.chain(can.extensions.iter().map(|own| &*own.uri)).collect()),
        ("inputModes", distinct(card.default_input_modes.iter().chain(skills().flat_map(|skill| &skill.input_modes)))),
        (
            "outputModes",
            distinct(card.default_output_modes.iter().chain(skills().flat_map(|skill| &skill.output_modes))),
        ),
        ("bindings", distinct(card.supported_interfaces.iter().map(|own| &own.protocol_binding))),
    ];
    described.into_iter().filter(|(_, value)| value != "").for_each(|(name, value)| fields[name] = value);
}

fn weigh(fields: &Value, card: Option<&AgentCard>) -> Vec<(Arc<str>, f32)> {
    let (mut counts, mut length) = (HashMap::<String, f32>::new(), 0.0);
    let mut add = |text: &str, weight: f32| {
        words::terms(text, false, |term, _| {
            if counts.len() < MOST_TERMS {
                *counts.entry(term).or_default() += weight;
            }
            length += 1.0;
        })
    };
    let weights = [
        ("displayName", 2.0),
        ("description", 1.5),
        ("tags", 1.5),
        ("capabilities", 1.0),
        ("representativeQueries", 1.0),
    ];
    weights.into_iter().for_each(|(name, weight)| leaves("", &fields[name], &mut |_, text| add(text, weight)));
    ["name", "provider"].into_iter().flat_map(|name| fields["metadata"][name].as_str()).for_each(|text| add(text, 1.0));
    for skill in card.iter().flat_map(|card| &card.skills) {
        add(&skill.name, 1.0);
        add(&skill.description, 1.0);
    }
    let damping = SATURATION * (1.0 - LENGTH_EFFECT + LENGTH_EFFECT * length / USUAL_LENGTH);
    counts.into_iter().map(|(term, count)| (term.into(), count / (count + damping))).collect()
}
