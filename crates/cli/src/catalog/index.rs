//! The entries in memory, and ranking them for a text by BM25.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
    sync::Arc,
};

use errand::Access;

use super::{entry::Entry, record::Origin, words};

/// A match that scores less than this part of the best one's score is none.
const CUTOFF: f32 = 0.15;
/// How many words an unfinished one can stand for.
const COMPLETIONS: usize = 32;

/// The entries that have a term, by their places and in that order, each with what the term counts for.
type Postings = Vec<(u32, f32)>;

#[derive(Default)]
pub struct Index {
    entries: Vec<Option<Entry>>,
    free: Vec<u32>,
    by_key: HashMap<String, u32>,
    /// Each entry under its [`names`].
    by_name: BTreeSet<(String, u32)>,
    terms: BTreeMap<Arc<str>, Postings>,
    /// Those that not everybody may see.
    restricted: BTreeSet<u32>,
}

impl Index {
    /// Puts an entry in the place of whatever had its key.
    pub fn set(&mut self, key: &str, entry: Option<Entry>) {
        self.remove(key);
        let Some(mut entry) = entry else { return };
        let place = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() as u32 - 1
        });
        for (term, weight) in &mut entry.terms {
            let known = self.terms.entry(term.clone());
            *term = known.key().clone();
            let postings = known.or_default();
            postings.insert(postings.partition_point(|(own, _)| *own < place), (place, *weight));
        }
        self.by_name.extend(names(&entry, place));
        self.restricted.extend((!entry.record.scopes.is_empty()).then_some(place));
        self.by_key.insert(key.into(), place);
        self.entries[place as usize] = Some(entry);
    }

    fn remove(&mut self, key: &str) -> Option<()> {
        let place = self.by_key.remove(key)?;
        let entry = self.entries[place as usize].take()?;
        for (term, _) in &entry.terms {
            let postings = self.terms.get_mut(term)?;
            postings.remove(postings.partition_point(|(own, _)| *own < place));
            if postings.is_empty() {
                self.terms.remove(term);
            }
        }
        names(&entry, place).iter().for_each(|name| _ = self.by_name.remove(name));
        self.restricted.remove(&place);
        self.free.push(place);
        Some(())
    }

    fn at(&self, place: u32) -> Option<&Entry> {
        self.entries[place as usize].as_ref()
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.at(*self.by_key.get(key)?)
    }

    /// The entries with this identifier or name.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Entry> {
        let name = name.to_lowercase();
        self.by_name.range((name.clone(), 0)..=(name, u32::MAX)).filter_map(|(_, place)| self.at(*place))
    }

    pub fn visible(&self, access: &Access) -> impl Iterator<Item = &Entry> {
        self.entries.iter().flatten().filter(move |entry| entry.is_for(Some(access)))
    }

    /// The entries that match the text and `keep`, in no order, each with a score from 0 to 1. Those that the caller
    /// may not see have no part in the others' scores.
    pub fn rank(&self, text: &str, access: &Access, keep: impl Fn(&Entry) -> bool) -> Vec<(f32, &Entry)> {
        let is_hidden = |place: &&u32| self.at(**place).is_some_and(|entry| !entry.is_for(Some(access)));
        // A hidden entry's score starts so low that it never comes above zero.
        let (mut scores, mut hidden, mut most) = (vec![0.0; self.entries.len()], 0, 0.0);
        for place in self.restricted.iter().filter(is_hidden) {
            (scores[*place as usize], hidden) = (f32::NEG_INFINITY, hidden + 1);
        }
        let total = (self.by_key.len() - hidden) as f32;
        let seen = |postings: &Postings, scores: &[f32]| match hidden {
            0 => postings.len(),
            _ => postings.iter().filter(|(place, _)| scores[*place as usize].is_finite()).count(),
        };
        let mut wanted = BTreeMap::new();
        words::terms(text, true, |term, weight| _ = wanted.insert(term, weight));
        // The last word may not have been typed to its end.
        let last = words::loose(&words::fold(
            text.rsplit(|letter: char| !letter.is_alphanumeric()).next().unwrap_or_default(),
        ));
        if let Some(weight) =
            wanted.get(&last).copied().filter(|_| self.terms.get(&*last).is_none_or(|own| seen(own, &scores) == 0))
        {
            let longer = self.terms.range::<str, _>((Bound::Excluded(&*last), Bound::Unbounded));
            let longer =
                longer.take_while(|(term, _)| term.starts_with(&last)).filter(|(_, own)| seen(own, &scores) > 0);
            wanted.extend(longer.take(COMPLETIONS).map(|(term, _)| (term.to_string(), weight)));
        }
        for (term, weight) in wanted {
            let postings = self.terms.get(&*term);
            let count = postings.map_or(0, |postings| seen(postings, &scores)) as f32;
            let rarity = weight * (1.0 + (total - count + 0.5) / (count.max(1.0) + 0.5)).ln();
            most += rarity;
            postings.into_iter().flatten().for_each(|(place, own)| scores[*place as usize] += rarity * own);
        }
        let found = scores.iter().zip(&self.entries).filter(|(score, _)| **score > 0.0);
        let found =
            found.filter_map(|(score, entry)| Some((score / most, entry.as_ref().filter(|entry| keep(entry))?)));
        let mut found: Vec<_> = found.collect();
        let least = CUTOFF * found.iter().map(|(score, _)| *score).fold(0.0, f32::max);
        found.retain(|(score, _)| *score >= least);
        found
    }
}

/// An imported entry goes by its identifier alone, or another catalog could take over a name that people call by.
fn names(entry: &Entry, place: u32) -> Vec<(String, u32)> {
    let name = Some(&entry.name).filter(|_| entry.record.origin != Origin::Imported);
    name.into_iter().chain([&entry.identifier]).map(|name| (name.to_lowercase(), place)).collect()
}
