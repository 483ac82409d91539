//! Recognises a message that is sent again, so that it gets its first answer instead of a second run.

use std::{net::IpAddr, sync::Arc, time::Duration};

use errand_model::{Error, Message, TaskId};
use indexmap::{IndexMap, map::Entry};
use parking_lot::{Mutex, MutexGuard};
use uuid::Uuid;

use super::ago;
use crate::store::{Head, Micros, Receipt, Scope, Store, StoreError};

/// An id with fewer characters is a hand-typed placeholder, such as `msg-1`, and is never taken for a repeat.
pub(crate) const SHORTEST_ID: usize = 16;

/// The first messages of the tasks that are unfinished or ended within the window. They are kept here rather than in
/// an index of the store, where their random order would triple the cost of a write.
#[derive(Clone)]
pub(super) struct Repeats {
    window: Option<Duration>,
    /// By a receipt's first byte, so that growing or sweeping one table is never a long pause.
    tables: Arc<[Mutex<Table>; 256]>,
    doors: Arc<std::sync::OnceLock<Vec<tokio::sync::Mutex<()>>>>,
}

/// Its entries lie in the order that they came, so a new one touches little memory that is cold.
type Table = IndexMap<Receipt, Begun, foldhash::fast::RandomState>;

#[derive(Clone, Copy)]
struct Begun {
    task: Uuid,
    /// In seconds since the Unix epoch, rounded up. An unfinished task has the maximum.
    ended: u32,
}

impl Begun {
    fn holds(self, horizon: Micros) -> bool {
        Micros::from(self.ended) * 1_000_000 >= horizon
    }
}

fn seconds(time: Micros) -> u32 {
    (time / 1_000_000 + 1) as u32
}

fn uuid(id: &str) -> Uuid {
    Uuid::try_parse(id).unwrap_or_default()
}

impl Repeats {
    pub fn new(window: Option<Duration>) -> Self {
        Self { window, tables: Arc::new(std::array::from_fn(|_| Mutex::default())), doors: Arc::default() }
    }

    fn table(&self, receipt: Receipt) -> MutexGuard<'_, Table> {
        self.tables[usize::from(receipt[0])].lock()
    }

    /// Whether the message could be a repeat at all.
    pub fn covers(&self, message: &Message) -> bool {
        self.window.is_some() && message.message_id.chars().count() >= SHORTEST_ID
    }

    /// The earliest end of a task whose messages are still recognised.
    pub fn horizon(&self) -> Micros {
        ago(self.window.unwrap_or_default())
    }

    pub fn receipt(&self, scope: &Scope, stranger: Option<IpAddr>, message: &Message) -> Option<Receipt> {
        self.covers(message).then(|| super::receipt::of(scope, stranger, message))
    }

    /// The task that this message began, if it is still recognised.
    pub fn find(&self, receipt: Receipt) -> Option<TaskId> {
        let begun = *self.table(receipt).get(&receipt)?;
        begun.holds(self.horizon()).then(|| begun.task.to_string().into())
    }

    /// Admits a message and records that it begins `task`, unless it has begun another in the meantime. The two are
    /// one step, or a repeat could be refused as busy because of its own first sending.
    pub fn claim<T>(
        &self,
        receipt: Option<Receipt>,
        task: &TaskId,
        admit: impl FnOnce() -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let mut table = receipt.map(|receipt| (self.table(receipt), receipt));
        let entry = match table.as_mut().map(|(table, receipt)| table.entry(*receipt)) {
            Some(Entry::Occupied(earlier)) if earlier.get().holds(self.horizon()) => return Ok(None),
            entry => entry,
        };
        let admitted = admit()?;
        if let Some(entry) = entry {
            entry.insert_entry(Begun { task: uuid(task), ended: u32::MAX });
        }
        Ok(Some(admitted))
    }

    /// Keeps out the same message while it is admitted through a shared store, as [`claim`](Self::claim) does without one.
    pub async fn enter(&self, receipt: Receipt) -> tokio::sync::MutexGuard<'_, ()> {
        let doors = self.doors.get_or_init(|| (0..4096).map(|_| Default::default()).collect());
        doors[u128::from_le_bytes(receipt) as usize % doors.len()].lock().await
    }

    pub fn ended(&self, head: &Head, task: &TaskId) {
        if let Some(receipt) = head.receipt
            && let Some(begun) = self.table(receipt).get_mut(&receipt)
            && begun.task == uuid(task)
        {
            begun.ended = seconds(head.updated);
        }
    }

    pub fn forget(&self, receipt: Receipt, task: &TaskId) {
        if let Entry::Occupied(begun) = self.table(receipt).entry(receipt)
            && begun.get().task == uuid(task)
        {
            begun.swap_remove();
        }
    }

    pub fn sweep(&self) {
        let horizon = self.horizon();
        for mut table in self.tables.iter().map(Mutex::lock) {
            // Removals would leave marks that make a table double under steady load, and this builds its index anew.
            table.retain(|_, begun| begun.holds(horizon));
            let room = 4 * table.len();
            table.shrink_to(room);
        }
    }

    pub async fn rebuild(&self, store: &dyn Store) -> Result<(), StoreError> {
        if self.window.is_none() {
            return Ok(());
        }
        let repeats = self.clone();
        let visit = move |receipt, id: &str, ended: Option<Micros>| {
            repeats.table(receipt).insert(receipt, Begun { task: uuid(id), ended: ended.map_or(u32::MAX, seconds) });
        };
        store.receipts(self.horizon(), Box::new(visit)).await
    }
}

#[test]
fn a_message_is_recognised_for_ten_minutes_after_its_task_has_ended() {
    for (age, is_known) in [(595, true), (602, false)] {
        let (repeats, receipt, task) = (Repeats::new(Some(crate::store::REPEAT_WINDOW)), [0; 16], TaskId::generate());
        repeats.claim(Some(receipt), &task, || Ok(())).unwrap();
        let updated = ago(Duration::from_secs(age));
        repeats.ended(&Head { receipt: Some(receipt), updated, ..Head::default() }, &task);
        assert_eq!(repeats.find(receipt).is_some(), is_known, "{age}");
    }
}
