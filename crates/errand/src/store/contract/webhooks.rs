//! The checks on webhooks.

use std::time::Duration;

use errand_model::TaskState::*;

use super::{Author, HOUR, fresh_scope};
use crate::store::{
    Change, Holding, Holding::*, Micros, Node, Progress, Store, Verdict, Webhook, WebhookChange, Write,
};

pub(super) async fn check(store: &dyn Store) {
    sets_replaces_and_deletes(store).await;
    holds_a_webhook_while_it_is_behind(store).await;
    hands_over_webhooks_whose_lease_lapsed(store).await;
}

pub(super) fn webhook(id: &str, delivered: u64) -> Webhook {
    let progress = Progress { serial: rand::random(), delivered, ..Progress::default() };
    Webhook { id: id.into(), settings: serde_json::json!({"url": id}).into(), progress, holder: None }
}

impl Author {
    pub(super) async fn change(&self, store: &dyn Store, change: Change) -> Holding {
        let change = WebhookChange { scope: self.scope.clone(), task: self.task.id.clone(), change };
        store.change_webhooks(self.node, [change].into()).await.expect("change_webhooks")[0]
    }

    async fn webhooks(&self, store: &dyn Store) -> Vec<Webhook> {
        store.webhooks(&self.scope, &self.task.id).await.expect("webhooks")
    }
}

async fn sets_replaces_and_deletes(store: &dyn Store) {
    let (author, [b, a]) = (Author::new(&fresh_scope(), "c").save(store).await, [webhook("b", 1), webhook("a", 1)]);
    assert_eq!(author.change(store, Change::Set(b.clone(), 2)).await, Free);
    assert_eq!(author.change(store, Change::Set(a.clone(), 2)).await, Free);
    assert_eq!(author.change(store, Change::Set(webhook("c", 1), 2)).await, Refused);
    assert_eq!(author.webhooks(store).await, [a, b.clone()]);
    let stranger = Author { scope: fresh_scope(), ..author.clone() };
    assert_eq!(stranger.change(store, Change::Delete("b".into())).await, Refused);
    assert_eq!(stranger.webhooks(store).await, []);
    assert_eq!(author.change(store, Change::Set(webhook("a", 0), 2)).await, Held);
    assert_eq!(author.change(store, Change::Set(webhook("a", 1), 2)).await, Held, "its place is passed on");
    assert_eq!(author.change(store, Change::Delete("a".into())).await, Free);
    assert_eq!(author.webhooks(store).await, [b]);
}

async fn holds_a_webhook_while_it_is_behind(store: &dyn Store) {
    let (mut author, hook) = (Author::new(&fresh_scope(), "c").status(InputRequired, 0), webhook("w", 0));
    let first = Write { webhooks: vec![hook.clone()], ..author.write() };
    assert_eq!(store.commit([first].into()).await.expect("commit"), [Verdict::Hooked]);
    author.stored = 2;
    let advance = |delivered| Change::Advance(Progress { delivered, failing_since: Some(7), ..hook.progress });
    assert_eq!(Author { node: Node(2), ..author.clone() }.change(store, advance(2)).await, Free);
    assert_eq!(author.change(store, advance(1)).await, Held, "only its holder advances it");
    assert_eq!(author.change(store, advance(2)).await, Free);
    let progress = Progress { delivered: 2, failing_since: Some(7), ..hook.progress };
    assert_eq!(author.webhooks(store).await, [Webhook { progress, ..hook.clone() }]);

    let author = Author { node: Node(2), ..author }.status(Completed, 1);
    author.expect(store, Verdict::Hooked, "the next write takes hold of it").await;
    store.compact(&author.scope, &author.task.id);
    Author::new(&author.scope, "c").save(store).await;
    store.compact_older(2).await.expect("compact_older");
    assert!(author.stored_log(store, 0).await == author.log, "the whole log stays while a webhook is behind");
    assert_eq!(author.webhooks(store).await[0].holder, Some(Node(2)));
    assert_eq!(author.change(store, Change::Advance(Progress { given_up: true, ..progress })).await, Free);
    store.compact_older(Micros::MIN).await.expect("compact_older");
    assert!(!author.stored_log(store, 0).await.is_empty(), "and until it is old enough");
    store.compact_older(2).await.expect("compact_older");
    assert!(author.stored_log(store, 0).await.is_empty());
    author.assert_loads(store).await;
}

async fn hands_over_webhooks_whose_lease_lapsed(store: &dyn Store) {
    let (scope, holder, heir) = (fresh_scope(), Node(rand::random()), Node(rand::random()));
    let author = Author { node: holder, ..Author::new(&scope, "c") }.status(Completed, 1).save(store).await;
    let agents = [scope.agent.clone()];
    store.renew(holder, HOUR).await.expect("renew");
    store.renew(heir, HOUR).await.expect("renew");
    for (id, delivered) in [("behind", 0), ("caught up", 2), ("late", 1)] {
        author.change(store, Change::Set(webhook(id, delivered), 9)).await;
    }
    assert_eq!(store.claim_webhooks(heir, &agents).await.expect("claim"), [], "a live lease is respected");
    store.renew(holder, Duration::ZERO).await.expect("renew");
    assert_eq!(store.claim_webhooks(heir, &["other".into()]).await.expect("claim"), []);
    assert_eq!(store.claim_webhooks(heir, &agents).await.expect("claim"), [(scope, author.task.id.clone())]);
    let holders: Vec<_> = author.webhooks(store).await.iter().map(|webhook| webhook.holder).collect();
    assert_eq!(holders, [Some(heir), None, Some(heir)]);
}
