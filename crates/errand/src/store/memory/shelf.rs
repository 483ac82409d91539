//! One scope's tasks in memory, and their indexes.

use std::{collections::BTreeSet, sync::Arc};

use errand_model::{ContextId, Detail, Json, Task, TaskId, TaskState};
use foldhash::HashMap;
use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::store::{Batch, Head, Micros, Node, Position, Query, Record, StoreError, Webhook};

/// A context is quick enough to count at each list until it has this many tasks.
const FEW: u64 = 64;

#[derive(Default)]
pub(super) struct Shelf {
    /// It keeps its keys' hashes, so it grows without reading an id.
    pub tasks: IndexMap<TaskId, Entry, foldhash::fast::RandomState>,
    headings: HashMap<Heading, BTreeSet<Position>>,
    by_context: BTreeSet<(ContextId, Position)>,
    /// How many tasks each of the large contexts has that have been listed.
    totals: Mutex<HashMap<ContextId, u64>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Heading {
    /// A task in this state, and not an exchange.
    State(TaskState),
    /// With a run, whether as a task or not.
    Held,
    /// Ended, and still with its log.
    Logged,
    Hooked,
}

#[derive(Default)]
pub(super) struct Entry {
    pub context: ContextId,
    pub state: TaskState,
    pub head: Head,
    pub holder: Option<Node>,
    pub saved: Option<Json>,
    pub notes: Option<Json>,
    pub webhooks: Vec<Webhook>,
    /// The task as of an event's number.
    pub snapshot: Option<(u64, Arc<Task>)>,
    pub log: Vec<Arc<Batch>>,
    pub cost: usize,
}

impl Entry {
    pub fn log_after(&self, number: u64) -> &[Arc<Batch>] {
        &self.log[self.log.partition_point(|batch| batch.last() <= number)..]
    }

    pub fn unfolded(&self) -> Unfolded {
        let (number, snapshot) = self.snapshot.clone().unwrap_or_default();
        let record = Record { task: snapshot, head: self.head, saved: self.saved.clone(), notes: self.notes.clone() };
        Unfolded { record, log: self.log_after(number).to_vec() }
    }

    /// Whether the task has ended, and can do without its log.
    pub fn is_sealed(&self) -> bool {
        self.state.is_terminal() && self.snapshot.as_ref().is_some_and(|(number, _)| *number == self.head.last)
    }

    pub fn owes_deliveries(&self) -> bool {
        self.webhooks.iter().any(|webhook| webhook.holder.is_some())
    }

    fn headings(&self) -> impl Iterator<Item = Heading> + use<> {
        let all = [
            (!self.head.exchange).then_some(Heading::State(self.state)),
            self.head.held.then_some(Heading::Held),
            (self.is_sealed() && !self.log.is_empty()).then_some(Heading::Logged),
            self.owes_deliveries().then_some(Heading::Hooked),
        ];
        all.into_iter().flatten()
    }
}

/// What a task is made from. Folding a long log takes a while, so it is done after the lock is let go.
pub(super) struct Unfolded {
    record: Record,
    log: Vec<Arc<Batch>>,
}

impl Unfolded {
    pub fn fold(mut self, detail: Detail) -> Result<Record, StoreError> {
        for batch in self.log.iter().filter(|batch| detail.artifacts || !batch.is_only_artifacts()) {
            batch.apply_to(Arc::make_mut(&mut self.record.task))?;
        }
        Ok(self.record)
    }
}

fn earliest_at(updated: Micros) -> Position {
    Position { updated, id: TaskId::default() }
}

impl Shelf {
    pub fn insert(&mut self, id: &TaskId, entry: Entry) {
        let position = Position { updated: entry.head.updated, id: id.clone() };
        entry.headings().for_each(|heading| _ = self.headings.entry(heading).or_default().insert(position.clone()));
        self.by_context.insert((entry.context.clone(), position));
        self.totals
            .get_mut()
            .get_mut(&entry.context)
            .into_iter()
            .for_each(|total| *total += u64::from(!entry.head.exchange));
        self.tasks.insert(id.clone(), entry);
    }

    pub fn remove(&mut self, id: &TaskId) -> Option<Entry> {
        let entry = self.tasks.swap_remove(id)?;
        if self.tasks.capacity() > 4 * self.tasks.len() + 64 {
            self.tasks.shrink_to(2 * self.tasks.len());
        }
        let position = Position { updated: entry.head.updated, id: id.clone() };
        entry.headings().for_each(|heading| _ = self.headings.entry(heading).or_default().remove(&position));
        self.by_context.remove(&(entry.context.clone(), position));
        if let Some(total) = self.totals.get_mut().get_mut(&entry.context) {
            *total -= u64::from(!entry.head.exchange);
            if *total < FEW {
                self.totals.get_mut().remove(&entry.context);
            }
        }
        Some(entry)
    }

    /// The tasks under a heading that were last updated before `before`, oldest first.
    pub fn under(&self, heading: Heading, before: Micros) -> impl Iterator<Item = (&TaskId, &Entry)> {
        let positions = self.headings.get(&heading).into_iter().flat_map(move |all| all.range(..earliest_at(before)));
        positions.filter_map(|position| Some((&position.id, self.tasks.get(&position.id)?)))
    }

    pub fn by_state(&self) -> impl Iterator<Item = (TaskState, &BTreeSet<Position>)> {
        self.headings
            .iter()
            .filter_map(|(heading, all)| if let Heading::State(state) = heading { Some((*state, all)) } else { None })
    }

    fn in_states(&self, query: &Query) -> impl Iterator<Item = &BTreeSet<Position>> {
        self.by_state().filter(|(state, _)| query.state.is_none_or(|own| own == *state)).map(|(_, all)| all)
    }

    fn in_context<'a>(
        &'a self,
        context: &ContextId,
        query: &Query,
        end: Position,
    ) -> impl Iterator<Item = &'a Position> {
        let start = earliest_at(query.since).min(end.clone());
        let positions = self.by_context.range((context.clone(), start)..(context.clone(), end)).rev();
        let is_wanted = |entry: &Entry| {
            (query.conversation || !entry.head.exchange) && query.state.is_none_or(|state| state == entry.state)
        };
        positions
            .map(|(_, position)| position)
            .filter(move |position| self.tasks.get(&position.id).is_some_and(is_wanted))
    }

    /// Among them are the query's page, and the match after it. They come in runs that are each newest first.
    pub fn candidates(&self, query: &Query) -> Vec<&Position> {
        let end = query.before.clone().unwrap_or(earliest_at(Micros::MAX));
        let Some(context) = &query.context else {
            let newest =
                self.in_states(query).flat_map(|all| all.range(..&end).rev().take(query.limit.saturating_add(1)));
            return newest.filter(|position| position.updated >= query.since).collect();
        };
        self.in_context(context, query, end).take(query.limit.saturating_add(1)).collect()
    }

    pub fn total(&self, query: &Query) -> u64 {
        let count = |context| self.in_context(context, query, earliest_at(Micros::MAX)).count() as u64;
        match (query, &query.context) {
            (Query { conversation: true, .. }, _) => 0,
            (Query { since: Micros::MIN, .. }, None) => self.in_states(query).map(|all| all.len() as u64).sum(),
            (_, None) => self.in_states(query).map(|all| all.range(earliest_at(query.since)..).count() as u64).sum(),
            (Query { since: Micros::MIN, state: None, .. }, Some(context)) => {
                let mut totals = self.totals.lock();
                let total = totals.get(context).copied().unwrap_or_else(|| count(context));
                totals.extend((total >= FEW).then(|| (context.clone(), total)));
                total
            }
            (_, Some(context)) => count(context),
        }
    }
}

#[test]
fn the_table_shrinks_as_its_tasks_go() {
    let (mut shelf, ids) = (Shelf::default(), Vec::from_iter((0..1000).map(|_| TaskId::generate())));
    ids.iter().for_each(|id| shelf.insert(id, Entry::default()));
    ids[10..].iter().for_each(|id| _ = shelf.remove(id));
    assert!(shelf.tasks.len() == 10 && shelf.tasks.capacity() <= 4 * 10 + 64, "{}", shelf.tasks.capacity());
}
