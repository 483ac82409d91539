//! The checks on pruning and on finding abandoned tasks.

use errand_model::TaskState::*;

use super::{Author, fresh_scope, listed, webhooks::webhook};
use crate::store::{Caller, Change, Pruning, Query, Scope, Store};

pub(super) async fn check(store: &dyn Store) {
    prunes_only_ended_tasks_that_match(store).await;
    finds_tasks_that_have_waited_long(store).await;
    counts_what_is_unfinished(store).await;
}

async fn counts_what_is_unfinished(store: &dyn Store) {
    let own = fresh_scope();
    let other = Scope { caller: Caller::named("other"), ..own.clone() };
    for (scope, state) in [(&own, Working), (&other, Working), (&own, InputRequired), (&own, Completed)] {
        Author::new(scope, "c").status(state, 1).save(store).await.change(store, Change::Set(webhook("w", 0), 1)).await;
    }
    let mut backlog = store.backlog().await.expect("backlog");
    backlog.tasks.retain(|(agent, ..)| *agent == *own.agent);
    backlog.tasks.sort();
    assert_eq!(backlog.tasks, [(own.agent.to_string(), Working, 2), (own.agent.to_string(), InputRequired, 1)]);
    assert!(backlog.deliveries.contains(&(own.agent.to_string(), 8)));
}

async fn prunes_only_ended_tasks_that_match(store: &dyn Store) {
    let own = fresh_scope();
    let other = Scope { caller: Caller::named("other"), ..own.clone() };
    let end =
        async |scope, context, at| Author::new(scope, context).save(store).await.status(Failed, at).save(store).await;
    let ended = [end(&own, "a", 1).await, end(&own, "b", 5).await, end(&other, "a", 5).await, end(&own, "a", 9).await];
    let (stranger, owing) = (fresh_scope(), end(&own, "a", 1).await);
    owing.change(store, Change::Set(webhook("w", 0), 1)).await;
    let kept = [owing, end(&stranger, "a", 1).await, Author::new(&own, "a").status(InputRequired, 1).save(store).await];
    let agent = Pruning { agent: Some(own.agent.to_string()), ..Pruning::default() };
    assert_eq!(store.prune(&agent, 0).await.expect("prune"), 0);
    let steps = [
        Pruning { before: Some(5), ..agent.clone() },
        Pruning { context: Some("b".into()), ..agent.clone() },
        Pruning { caller: Some(other.caller.clone()), ..agent.clone() },
        Pruning { caller: Some(Caller::default()), ..agent },
    ];
    for (which, author) in steps.iter().zip(&ended) {
        assert_eq!(store.prune(which, 9).await.expect("prune"), 1, "{which:?}");
        assert_eq!(store.load(&author.scope, &author.task.id).await.expect("load"), None);
    }
    for author in &kept {
        author.assert_loads(store).await;
    }
    assert_eq!(listed(store, &own, Query::default()).await.1, 2);
    assert_eq!(listed(store, &other, Query::default()).await, (vec![], 0));
}

async fn finds_tasks_that_have_waited_long(store: &dyn Store) {
    let (scope, mut expected) = (fresh_scope(), Vec::new());
    for (state, at) in [(InputRequired, 1), (AuthRequired, 2), (InputRequired, 3), (Working, 1), (Completed, 1)] {
        expected.push(Author::new(&scope, "c").status(state, at).save(store).await.task.id);
    }
    let agents = [scope.agent.clone()];
    let found = store.waiting(&agents, 3, 9).await.expect("waiting");
    assert!(found.len() == 2 && expected[..2].iter().all(|id| found.contains(&(scope.clone(), id.clone()))));
    assert_eq!(store.waiting(&agents, 3, 1).await.expect("waiting").len(), 1);
}
