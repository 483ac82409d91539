//! ARD's filters, orders and page tokens (§7.1, §7.4 and appendix A).

use std::{cmp::Ordering, collections::BTreeMap, sync::LazyLock};

use base64_simd::URL_SAFE_NO_PAD;
use errand::{Error, model::Timestamp};
use regex::Regex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    entry::{Entry, mark},
    words::fold,
};

const MOST_VALUES: usize = 100;

/// The fields that a name in a filter or a facet stands for.
pub fn paths(name: &str) -> Vec<&str> {
    match name {
        "skill" => vec!["capabilities"],
        "tag" => vec!["tags"],
        "provider" => vec!["metadata.provider"],
        "mediaType" => vec!["inputModes", "outputModes"],
        "capability" => vec!["features", "capabilities"],
        "publisherId" => vec!["publisher"],
        path => vec![path],
    }
}

enum Condition {
    AnyOf(Vec<u64>),
    TitleHas(String),
    CreatedAfter(Timestamp),
    UpdatedAfter(Timestamp),
}

#[derive(Default)]
pub struct Filter {
    conditions: Vec<Condition>,
    values: usize,
}

impl Filter {
    fn add(&mut self, name: &str, values: Vec<String>) -> Result<(), Error> {
        self.values += values.len().max(1);
        if self.values > MOST_VALUES {
            return Err(Error::invalid("filter", format_args!("is past the limit of {MOST_VALUES} values")));
        }
        let mut marks = Vec::new();
        for (path, value) in paths(name).into_iter().flat_map(|path| values.iter().map(move |value| (path, value))) {
            marks.push(mark(path, value));
            // An agent that takes a range of media types takes each one in it.
            if let Some((kind, _)) = value.split_once('/').filter(|_| path.ends_with("putModes")) {
                marks.extend([mark(path, &format!("{kind}/*")), mark(path, "*/*")]);
            }
        }
        self.conditions.push(Condition::AnyOf(marks));
        Ok(())
    }

    /// The filter of a search: for each field, a value or a list of them.
    pub fn from_fields(fields: BTreeMap<String, Value>) -> Result<Self, Error> {
        let mut filter = Self::default();
        for (name, given) in fields {
            let text = |value: &Value| match value {
                Value::String(text) => Ok(text.clone()),
                Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
                _ => Err(Error::invalid(format!("query.filter.{name}"), "must be a value, or a list of them")),
            };
            let values = given.as_array().map_or(std::slice::from_ref(&given), Vec::as_slice);
            filter.add(&name, values.iter().map(text).collect::<Result<_, _>>()?)?;
        }
        Ok(filter)
    }

    /// The filter of a list, such as `tags = 'a,b' AND updatedAfter > '2026-01-01'`.
    pub fn from_expression(mut rest: &str) -> Result<Self, Error> {
        static CLAUSE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"^\s*([\w.@-]+)\s*([=>])\s*(?:'((?:[^']|'')*)'|"([^"]*)"|([^\s'"]+))(?:\s+(?i:and)\s|\s*$)"#)
                .expect("a pattern")
        });
        let mut filter = Self::default();
        while !rest.trim().is_empty() {
            let problem = || {
                Error::invalid(
                    "filter",
                    format_args!("cannot read {rest:?}; write FIELD = 'VALUE,VALUE', joined by AND"),
                )
            };
            let clause = CLAUSE.captures(rest).ok_or_else(problem)?;
            let quoted = clause.get(3).map(|value| value.as_str().replace("''", "'"));
            let value = quoted.or_else(|| Some(clause.get(4).or(clause.get(5))?.as_str().into())).unwrap_or_default();
            let time = || value.parse().map_err(|error| Error::invalid(format!("filter.{}", &clause[1]), error));
            match (&clause[1], &clause[2]) {
                ("createdAfter", _) => filter.conditions.push(Condition::CreatedAfter(time()?)),
                ("updatedAfter", _) => filter.conditions.push(Condition::UpdatedAfter(time()?)),
                (_, ">") => return Err(problem()),
                ("displayName", _) => filter.conditions.push(Condition::TitleHas(fold(&value))),
                (name, _) => filter.add(
                    name,
                    value.split(',').chain(value.contains(',').then_some(&*value)).map(str::to_owned).collect(),
                )?,
            }
            rest = &rest[clause[0].len()..];
        }
        Ok(filter)
    }

    pub fn keeps(&self, entry: &Entry) -> bool {
        self.conditions.iter().all(|condition| match condition {
            Condition::AnyOf(marks) => marks.iter().any(|mark| entry.marks.binary_search(mark).is_ok()),
            Condition::TitleHas(text) => entry.title.contains(text),
            Condition::CreatedAfter(time) => entry.record.created > *time,
            Condition::UpdatedAfter(time) => entry.record.updated > *time,
        })
    }
}

/// An entry's place in a list: its time or its text, and then its identifier.
pub type Position<Text> = (i64, Text, Text);

pub struct Order {
    position: fn(&Entry) -> (Timestamp, &str),
    is_descending: bool,
}

impl Order {
    pub fn new(text: &str) -> Result<Self, Error> {
        let text = text.to_lowercase().replace('_', "");
        let (field, direction) = text.trim().split_once(' ').unwrap_or((text.trim(), "asc"));
        let problem =
            || Error::invalid("orderBy", "takes displayName, identifier, createdAt or updatedAt, and then ASC or DESC");
        let position: fn(&Entry) -> (Timestamp, &str) = match field {
            "" | "name" | "displayname" => |entry| (Timestamp::default(), &entry.title),
            "identifier" => |_| (Timestamp::default(), ""),
            "createdat" => |entry| (entry.record.created, ""),
            "updatedat" => |entry| (entry.record.updated, ""),
            _ => return Err(problem()),
        };
        let is_descending = ["asc", "desc"].iter().position(|own| *own == direction.trim()).ok_or_else(problem)? == 1;
        Ok(Self { position, is_descending })
    }

    pub fn position<'a>(&self, entry: &'a Entry) -> Position<&'a str> {
        let (time, text) = (self.position)(entry);
        // A token holds it, and has to fit in a URL.
        ((time.as_nanos() / 1000) as i64, &text[..text.floor_char_boundary(128)], &entry.identifier)
    }

    pub fn compare(&self, a: &Position<&str>, b: &Position<&str>) -> Ordering {
        if self.is_descending { b.cmp(a) } else { a.cmp(b) }
    }
}

/// Keeps the first `count` in this order, and says whether there were more.
pub fn keep_first<T>(items: &mut Vec<T>, count: usize, compare: impl Fn(&T, &T) -> Ordering) -> bool {
    let has_more = items.len() > count;
    if has_more {
        items.select_nth_unstable_by(count, &compare);
        items.truncate(count);
    }
    items.sort_unstable_by(compare);
    has_more
}

pub fn page_size(given: Option<i64>, usual: usize) -> Result<usize, Error> {
    let size = usize::try_from(given.unwrap_or(0)).map_err(|_| Error::invalid("pageSize", "must not be negative"))?;
    Ok(if size == 0 { usual } else { size.min(100) })
}

/// The member that gives the next page's token, with a comma before it, if there is such a page.
pub fn write_token(next: Option<impl Serialize>) -> String {
    let token = next.map(|next| URL_SAFE_NO_PAD.encode_to_string(json!(next).to_string()));
    token.map(|token| format!(r#","pageToken":"{token}""#)).unwrap_or_default()
}

pub fn read_token<T: DeserializeOwned>(token: Option<&str>) -> Result<Option<T>, Error> {
    let read = |token| serde_json::from_slice(&URL_SAFE_NO_PAD.decode_to_vec(token).ok()?).ok();
    let problem = || Error::invalid("pageToken", "is not one that this operation has given");
    token.filter(|token| !token.is_empty()).map(|token| read(token).ok_or_else(problem)).transpose()
}
