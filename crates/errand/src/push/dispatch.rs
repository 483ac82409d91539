//! Keeps one courier at work for each webhook that this node holds, and shares out what they need.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use dashmap::{DashMap, Entry};
use errand_model::Error;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot},
    task::{AbortHandle, JoinSet},
};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{WebhookRules, courier::Courier};
use crate::{
    keys::SigningKey,
    runtime::Runtime,
    store::{Holding, TaskKey, WebhookChange},
};

/// How long progress waits for more to share its commit, so that webhooks take few of the store's syncs.
const LINGER: Duration = Duration::from_millis(20);
pub(super) const STORE_RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Dispatcher {
    pub rules: WebhookRules,
    /// The key that signs deliveries, and the URL that they give as their issuer.
    pub key: Option<SigningKey>,
    pub issuer: Option<String>,
    /// How long a webhook can keep failing.
    pub patience: Duration,
    /// For plain HTTP, and for HTTPS.
    clients: [OnceLock<reqwest::Client>; 2],
    lanes: Mutex<(HashMap<String, Weak<Semaphore>>, usize)>,
    /// The tasks that have a dispatcher.
    tasks: DashMap<TaskKey, Desk>,
    progress: Mutex<Vec<(WebhookChange, oneshot::Sender<Holding>)>>,
}

#[derive(Default)]
struct Desk {
    woken: Arc<Notify>,
    /// There is one if it has been woken since it last looked, which is canceled once it has acted on the next look.
    look: Option<CancellationToken>,
}

impl Dispatcher {
    pub fn new(rules: WebhookRules, key: Option<SigningKey>, issuer: Option<String>, patience: Duration) -> Self {
        Self { rules, key, issuer, patience, ..Self::default() }
    }

    pub fn is_dispatching(&self, task: &TaskKey) -> bool {
        self.tasks.contains_key(task)
    }

    pub(super) fn client(&self, url: &Url) -> Result<reqwest::Client, Error> {
        let place = &self.clients[usize::from(url.scheme() == "https")];
        place
            .get()
            .cloned()
            .map_or_else(|| self.rules.http_client(url).map(|client| place.get_or_init(|| client).clone()), Ok)
    }

    /// Waits for one of the `width` places in a lane.
    pub(super) async fn enter(&self, lane: String, width: usize) -> Option<OwnedSemaphorePermit> {
        let places = {
            let (lanes, kept) = &mut *self.lanes.lock();
            if lanes.len() > *kept * 2 {
                lanes.retain(|_, places| places.strong_count() > 0);
                *kept = lanes.len().max(64);
            }
            let known = lanes.entry(lane).or_default();
            known.upgrade().unwrap_or_else(|| {
                let places = Arc::new(Semaphore::new(width));
                *known = Arc::downgrade(&places);
                places
            })
        };
        places.acquire_owned().await.ok()
    }
}

impl Runtime {
    /// Has the task's webhooks looked at again. The token, if there are couriers, tells when the unwanted have stopped.
    pub fn wake_webhooks(self: &Arc<Self>, key: TaskKey) -> Option<CancellationToken> {
        match self.post.tasks.entry(key.clone()) {
            Entry::Occupied(mut desk) => {
                desk.get().woken.notify_one();
                Some(desk.get_mut().look.get_or_insert_with(|| self.stopped.child_token()).clone())
            }
            Entry::Vacant(place) => {
                let (runtime, woken) = (self.clone(), place.insert(Desk::default()).woken.clone());
                tokio::spawn(
                    self.stopped.clone().run_until_cancelled_owned(async move { runtime.dispatch(key, &woken).await }),
                );
                None
            }
        }
    }

    /// Resolves when every webhook that this node holds has caught up or is failing.
    pub async fn flush_webhooks(&self) {
        let is_flowing =
            |own: &crate::store::Webhook| own.holder == Some(self.node) && own.progress.failing_since.is_none();
        for (scope, id) in self.post.tasks.iter().map(|entry| entry.key().clone()).collect::<Vec<_>>() {
            while self.store.webhooks(&scope, &id).await.is_ok_and(|all| all.iter().any(is_flowing)) {
                tokio::time::sleep(LINGER).await;
            }
        }
    }

    async fn dispatch(self: Arc<Self>, key: TaskKey, woken: &Notify) {
        let (mut couriers, mut running) = (JoinSet::new(), HashMap::<i64, AbortHandle>::new());
        loop {
            let look = self.post.tasks.get_mut(&key).and_then(|mut desk| Some(desk.look.take()?.drop_guard()));
            // Those that are over are forgotten before the store is read, so that what it says of them is not stale.
            running.retain(|_, courier| !courier.is_finished());
            let Ok(mut held) = self.store.webhooks(&key.0, &key.1).await else {
                tokio::time::sleep(STORE_RETRY).await;
                continue;
            };
            held.retain(|webhook| webhook.holder == Some(self.node));
            running
                .iter()
                .filter(|(serial, _)| held.iter().all(|own| own.progress.serial != **serial))
                .for_each(|(_, courier)| courier.abort());
            for webhook in held {
                running
                    .entry(webhook.progress.serial)
                    .or_insert_with(|| couriers.spawn(Courier::run(self.clone(), key.clone(), webhook)));
            }
            drop(look);
            if couriers.is_empty() && self.post.tasks.remove_if(&key, |_, desk| desk.look.is_none()).is_some() {
                return;
            }
            tokio::select! {
                () = woken.notified() => {}
                Some(_) = couriers.join_next() => {}
            }
            // A stream of commits is no reason to read the store as often.
            if !couriers.is_empty() {
                tokio::time::sleep(LINGER).await;
            }
        }
    }

    /// Stores a webhook's progress, together with all others' that comes meanwhile.
    pub(super) async fn advance_webhook(self: &Arc<Self>, change: WebhookChange) -> Option<Holding> {
        let ((sender, holding), runtime) = (oneshot::channel(), self.clone());
        let is_first = {
            let mut waiting = self.post.progress.lock();
            waiting.push((change, sender));
            waiting.len() == 1
        };
        if is_first {
            tokio::spawn(async move {
                tokio::time::sleep(LINGER).await;
                let (changes, senders): (Vec<_>, Vec<_>) =
                    std::mem::take(&mut *runtime.post.progress.lock()).into_iter().unzip();
                let holdings = runtime.store.change_webhooks(runtime.node, changes.into()).await.map_err(Error::from);
                holdings.into_iter().flatten().zip(senders).for_each(|(holding, sender)| _ = sender.send(holding));
            });
        }
        holding.await.ok()
    }
}
