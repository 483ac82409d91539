//! The store that keeps tasks in memory, up to a bound.

mod shelf;

use std::{collections::VecDeque, mem::take, sync::Arc, time::Duration};

use errand_model::{Detail, EncodedSize, TaskId, TaskState};
use foldhash::{HashMap, HashMapExt};
use parking_lot::RwLock;
use shelf::{Entry, Heading, Shelf};

use super::{
    Backlog, Batch, Changes, Document, Holding, Micros, Node, Outline, Page, Position, Pruning, Query, READ_AHEAD,
    ReceiptVisitor, Record, Scope, Store, StoreError, TaskKey, Verdict, Webhook, WebhookChange, Write, async_trait,
    leases::Leases,
};

/// What a task costs besides its content: its structs, its allocations and its places in the indexes.
const OVERHEAD: usize = 1024;

/// Keeps tasks until the process ends, or until their room is needed.
///
/// Past its capacity it forgets the tasks that ended longest ago. It never forgets an unfinished task: once those
/// alone fill it, it refuses new ones. Clones share their tasks.
#[derive(Clone)]
pub struct MemoryStore {
    capacity: usize,
    shelves: Arc<RwLock<Shelves>>,
    leases: Arc<Leases>,
    documents: Arc<RwLock<Documents>>,
}

/// The revision, and each document with the one that last changed it.
type Documents = (u64, HashMap<String, (u64, Document)>);

#[derive(Default)]
struct Shelves {
    by_scope: HashMap<Scope, Shelf>,
    ended: VecDeque<(Scope, TaskId)>,
    /// The bytes held by all tasks, and by those that have not ended.
    used: usize,
    pinned: usize,
}

impl MemoryStore {
    /// A store of about 512 MiB.
    pub fn new() -> Self {
        Self::with_capacity(512 << 20)
    }

    /// A store of about this many bytes.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { capacity: bytes, shelves: Arc::default(), leases: Arc::default(), documents: Arc::default() }
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl Shelves {
    fn entry(&self, scope: &Scope, id: &TaskId) -> Option<&Entry> {
        self.by_scope.get(scope)?.tasks.get(id)
    }

    fn take(&mut self, scope: &Scope, id: &TaskId) -> Option<Entry> {
        let shelf = self.by_scope.get_mut(scope)?;
        let entry = shelf.remove(id)?;
        if shelf.tasks.is_empty() {
            self.by_scope.remove(scope);
        }
        self.used -= entry.cost;
        self.pinned -= if entry.state.is_terminal() { 0 } else { entry.cost };
        Some(entry)
    }

    fn put(&mut self, scope: &Scope, id: &TaskId, mut entry: Entry) {
        let kept = entry.saved.iter().chain(&entry.notes).chain(entry.webhooks.iter().map(|webhook| &webhook.settings));
        let content = match &entry.snapshot {
            // A task is no larger than its events, and for a small one the difference is not worth finding.
            Some(_) if entry.log.is_empty() && entry.head.size < 2 * OVERHEAD => entry.head.size,
            Some((_, task)) if entry.log.is_empty() => task.view(Detail::ALL).encoded_size(),
            // A logged event is held as a value and as JSON.
            _ => entry.head.size * 2,
        };
        entry.cost = OVERHEAD + content + kept.map(|json| json.as_str().len()).sum::<usize>();
        self.used += entry.cost;
        self.pinned += if entry.state.is_terminal() { 0 } else { entry.cost };
        self.by_scope.entry(scope.clone()).or_default().insert(id, entry);
    }

    /// Changes an entry, and its places in the indexes with it.
    fn change<T>(&mut self, (scope, id): (&Scope, &TaskId), act: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let mut entry = self.take(scope, id)?;
        let value = act(&mut entry);
        self.put(scope, id, entry);
        Some(value)
    }

    /// The tasks under a heading that were last updated before `before`, oldest first within each scope.
    fn under(&self, heading: Heading, before: Micros) -> impl Iterator<Item = (TaskKey, &Entry)> {
        self.by_scope.iter().flat_map(move |(scope, shelf)| {
            shelf.under(heading, before).map(|(id, entry)| ((scope.clone(), id.clone()), entry))
        })
    }

    fn apply(&mut self, write: &Write, capacity: usize) -> Verdict {
        let Write { scope, id, .. } = write;
        if !write.may_follow(self.entry(scope, id).map(|entry| (entry.state, &entry.head))) {
            return Verdict::Fenced;
        }
        if write.after == 0 && self.pinned >= capacity {
            return Verdict::Full;
        }
        let earlier = if write.after == 0 { None } else { self.take(scope, id) };
        let mut entry = earlier.unwrap_or_default();
        (entry.context, entry.state, entry.head) = (write.context.clone(), write.state, write.head);
        entry.holder = write.head.held.then_some(write.node);
        entry.saved = write.saved.clone().or(entry.saved.take()).filter(|_| !write.state.is_terminal());
        entry.notes = write.notes.clone().unwrap_or(entry.notes.take());
        write.apply_to_webhooks(&mut entry.webhooks);
        let is_hooked = !entry.webhooks.is_empty();
        entry.log.extend(write.events_to_log(is_hooked).cloned());
        entry.snapshot = write.snapshot.clone().map(|task| (write.head.last, task)).or(entry.snapshot.take());
        self.put(scope, id, entry);
        while self.used > capacity
            && let Some((scope, id)) = self.ended.pop_front()
        {
            self.take(&scope, &id);
        }
        if write.state.is_terminal() {
            self.ended.push_back((scope.clone(), id.clone()));
        }
        if is_hooked { Verdict::Hooked } else { Verdict::Stored }
    }
}

#[async_trait]
impl Store for MemoryStore {
    fn is_durable(&self) -> bool {
        false
    }

    async fn commit(&self, writes: Arc<[Write]>) -> Result<Vec<Verdict>, StoreError> {
        let mut shelves = self.shelves.write();
        Ok(writes.iter().map(|write| shelves.apply(write, self.capacity)).collect())
    }

    async fn load(&self, scope: &Scope, id: &TaskId) -> Result<Option<Record>, StoreError> {
        let found = self.shelves.read().entry(scope, id).map(Entry::unfolded);
        found.map(|found| found.fold(Detail::ALL)).transpose()
    }

    async fn outline(&self, agent: &str, id: &TaskId) -> Result<Option<Outline>, StoreError> {
        let shelves = self.shelves.read();
        Ok(shelves.by_scope.iter().filter(|(scope, _)| *scope.agent == *agent).find_map(|(scope, shelf)| {
            let Entry { state, head, notes, .. } = shelf.tasks.get(id)?;
            Some(Outline { caller: scope.caller.clone(), state: *state, head: *head, notes: notes.clone() })
        }))
    }

    async fn events(&self, scope: &Scope, id: &TaskId, after: u64) -> Result<Vec<Arc<Batch>>, StoreError> {
        let (shelves, mut bytes) = (self.shelves.read(), 0);
        let log = shelves.entry(scope, id).map(|entry| entry.log_after(after)).unwrap_or_default();
        let wanted = |batch: &&Arc<Batch>| {
            bytes += batch.size();
            bytes - batch.size() < READ_AHEAD
        };
        Ok(log.iter().take_while(wanted).cloned().collect())
    }

    async fn list(&self, scope: &Scope, query: &Query) -> Result<Page, StoreError> {
        let shelves = self.shelves.read();
        let own: Vec<&Shelf> = match query.all_callers {
            true => {
                shelves.by_scope.iter().filter(|(own, _)| own.agent == scope.agent).map(|(_, shelf)| shelf).collect()
            }
            false => shelves.by_scope.get(scope).into_iter().collect(),
        };
        let mut found = Vec::new();
        own.iter()
            .for_each(|shelf| found.extend(shelf.candidates(query).into_iter().map(|position| (position, shelf))));
        found.sort_by(|a, b| b.0.cmp(a.0));
        let unfolded = |(position, shelf): (&Position, &&Shelf)| {
            Some((position.updated, shelf.tasks.get(&position.id)?.unfolded()))
        };
        let matches: Vec<_> = found.into_iter().take(query.limit.saturating_add(1)).filter_map(unfolded).collect();
        let total = own.iter().map(|shelf| shelf.total(query)).sum();
        drop(shelves);
        Page::fill(query, total, matches, |found| Ok(found.fold(query.detail)?.task))
    }

    fn compact(&self, scope: &Scope, id: &TaskId) {
        let unlog = |entry: &mut Entry| (entry.is_sealed() && entry.webhooks.is_empty()).then(|| take(&mut entry.log));
        // A long log takes a while to free, so it outlives the lock.
        let _log = self.shelves.write().change((scope, id), unlog);
    }

    async fn compact_older(&self, before: Micros) -> Result<(), StoreError> {
        let mut shelves = self.shelves.write();
        let spent = shelves.under(Heading::Logged, before).filter(|(_, entry)| !entry.owes_deliveries());
        for (scope, id) in spent.map(|(key, _)| key).collect::<Vec<_>>() {
            shelves.change((&scope, &id), |entry| entry.log = Vec::new());
        }
        Ok(())
    }

    async fn prune(&self, which: &Pruning, limit: usize) -> Result<usize, StoreError> {
        let (mut shelves, mut count) = (self.shelves.write(), 0);
        let mut ended = take(&mut shelves.ended);
        ended.retain(|(scope, id)| {
            let matches = |entry: &Entry| {
                which.before.is_none_or(|before| entry.head.updated < before)
                    && which.agent.as_ref().is_none_or(|agent| **agent == *scope.agent)
                    && which.caller.as_ref().is_none_or(|caller| *caller == scope.caller)
                    && which.context.as_ref().is_none_or(|context| *context == entry.context)
                    && !entry.owes_deliveries()
            };
            let goes =
                count < limit && shelves.entry(scope, id).is_some_and(matches) && shelves.take(scope, id).is_some();
            count += usize::from(goes);
            !goes
        });
        shelves.ended = ended;
        Ok(count)
    }

    async fn waiting(&self, agents: &[Arc<str>], before: Micros, limit: usize) -> Result<Vec<TaskKey>, StoreError> {
        let (shelves, states) = (self.shelves.read(), [TaskState::InputRequired, TaskState::AuthRequired]);
        let keys =
            states.into_iter().flat_map(|state| shelves.under(Heading::State(state), before)).map(|(key, _)| key);
        Ok(keys.filter(|(scope, _)| agents.contains(&scope.agent)).take(limit).collect())
    }

    async fn renew(&self, node: Node, term: Duration) -> Result<(), StoreError> {
        self.leases.renew(node, term);
        Ok(())
    }

    async fn claim(&self, node: Node, agents: &[Arc<str>], limit: usize) -> Result<Vec<(Scope, Record)>, StoreError> {
        let (protected, mut shelves) = (self.leases.protected_from(node), self.shelves.write());
        let orphans = shelves.under(Heading::Held, Micros::MAX).filter(|((scope, _), entry)| {
            entry.holder.is_some_and(|holder| !protected.contains(&holder)) && agents.contains(&scope.agent)
        });
        let orphans: Vec<_> = orphans.map(|(key, _)| key).take(limit).collect();
        let seize = |entry: &mut Entry| {
            (entry.holder, entry.head.epoch) = (Some(node), entry.head.epoch + 1);
            entry.unfolded()
        };
        let seized = orphans.into_iter().filter_map(|(scope, id)| Some((shelves.change((&scope, &id), seize)?, scope)));
        seized.map(|(found, scope)| Ok((scope, found.fold(Detail::ALL)?))).collect()
    }

    async fn webhooks(&self, scope: &Scope, id: &TaskId) -> Result<Vec<Webhook>, StoreError> {
        Ok(self.shelves.read().entry(scope, id).map(|entry| entry.webhooks.clone()).unwrap_or_default())
    }

    async fn change_webhooks(&self, node: Node, changes: Arc<[WebhookChange]>) -> Result<Vec<Holding>, StoreError> {
        let mut shelves = self.shelves.write();
        let apply = |WebhookChange { scope, task, change }: &WebhookChange| {
            let holding =
                shelves.change((scope, task), |entry| change.apply(&mut entry.webhooks, node, entry.head.last));
            holding.unwrap_or(Holding::Refused)
        };
        Ok(changes.iter().map(apply).collect())
    }

    async fn claim_webhooks(&self, node: Node, agents: &[Arc<str>]) -> Result<Vec<TaskKey>, StoreError> {
        let (protected, mut shelves) = (self.leases.protected_from(node), self.shelves.write());
        let is_orphan = |webhook: &Webhook| webhook.holder.is_some_and(|holder| !protected.contains(&holder));
        let orphans = shelves.under(Heading::Hooked, Micros::MAX);
        let orphans =
            orphans.filter(|((scope, _), entry)| entry.webhooks.iter().any(is_orphan) && agents.contains(&scope.agent));
        let orphans: Vec<_> = orphans.map(|(key, _)| key).collect();
        for (scope, id) in &orphans {
            shelves.change((scope, id), |entry| {
                entry.webhooks.iter_mut().filter(|own| is_orphan(own)).for_each(|own| own.holder = Some(node));
            });
        }
        Ok(orphans)
    }

    async fn backlog(&self) -> Result<Backlog, StoreError> {
        let (shelves, mut tasks, mut deliveries) = (self.shelves.read(), HashMap::new(), HashMap::new());
        for (scope, shelf) in &shelves.by_scope {
            for (state, all) in shelf.by_state().filter(|(state, all)| !state.is_terminal() && !all.is_empty()) {
                *tasks.entry((scope.agent.to_string(), state)).or_default() += all.len() as u64;
            }
        }
        for ((scope, _), entry) in shelves.under(Heading::Hooked, Micros::MAX) {
            let held = entry.webhooks.iter().filter(|own| own.holder.is_some());
            *deliveries.entry(scope.agent.to_string()).or_default() +=
                held.map(|own| entry.head.last.saturating_sub(own.progress.delivered)).sum::<u64>();
        }
        let tasks = tasks.into_iter().map(|((agent, state), count)| (agent, state, count)).collect();
        Ok(Backlog { tasks, deliveries: deliveries.into_iter().collect() })
    }

    async fn documents(&self, after: u64) -> Result<Changes, StoreError> {
        let (revision, all) = &*self.documents.read();
        let newer = (*revision > after).then(|| all.values().filter(|(revision, _)| *revision > after).cloned());
        Ok(Changes::gather(after, newer.into_iter().flatten()))
    }

    async fn set_documents(&self, seen: u64, changes: Arc<[Document]>) -> Result<bool, StoreError> {
        let (revision, all) = &mut *self.documents.write();
        let is_current = *revision == seen;
        if is_current {
            *revision += 1;
            all.extend(changes.iter().map(|own| (own.key.clone(), (*revision, own.clone()))));
        }
        Ok(is_current)
    }

    async fn receipts(&self, since: Micros, mut visit: ReceiptVisitor) -> Result<(), StoreError> {
        for (id, entry) in self.shelves.read().by_scope.values().flat_map(|shelf| &shelf.tasks) {
            let ended = entry.state.is_terminal().then_some(entry.head.updated);
            if let Some(receipt) = entry.head.receipt.filter(|_| ended.is_none_or(|ended| ended >= since)) {
                visit(receipt, id, ended);
            }
        }
        Ok(())
    }
}
