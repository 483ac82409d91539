//! The operations on a task's webhooks.

use std::sync::Arc;

use errand_model::{
    AuthenticationInfo, Error, ErrorKind, Json, ListTaskPushNotificationConfigsRequest,
    ListTaskPushNotificationConfigsResponse, TaskId, TaskPushNotificationConfig, Timestamp,
};

use super::{Runtime, not_found};
use crate::{
    push::{Delivery, DeliveryState, Settings},
    store::{Change, Holding, Outline, Progress, Scope, StoreError, Webhook, WebhookChange},
    trace::TraceContext,
};

const URL_BYTES: usize = 4096;

/// A webhook as its owner is shown it.
fn shown(task: &TaskId, webhook: &Webhook) -> Result<TaskPushNotificationConfig, Error> {
    let mut config = Settings::of(webhook)?.config;
    config.authentication.iter_mut().for_each(|own| own.credentials = None);
    Ok(TaskPushNotificationConfig { task_id: Some(task.clone()), ..config })
}

impl Runtime {
    /// Checks a configuration, and makes a webhook of it whose place in the log is yet to be set.
    pub async fn webhook(&self, mut settings: Settings) -> Result<Webhook, Error> {
        let config = &mut settings.config;
        for (field, text, limit) in [("url", &config.url, URL_BYTES), ("id", &config.id, self.limits.id_bytes)] {
            if text.len() > limit || text.contains('\0') {
                return Err(Error::invalid(
                    field,
                    format_args!("must be within {limit} bytes, and not contain U+0000"),
                ));
            }
        }
        if let Some(AuthenticationInfo { scheme, credentials }) = &config.authentication {
            if !(settings.old && scheme.is_empty()) && scheme.parse::<http::HeaderName>().is_err() {
                return Err(Error::invalid("authentication.scheme", "must be one word, such as Bearer"));
            }
            // A configuration that was read back has none, and its webhook would refuse every delivery.
            let is_signed = scheme.eq_ignore_ascii_case("bearer") && self.post.key.is_some();
            if credentials.is_none() && !scheme.is_empty() && !is_signed {
                let problem = "is required, unless the scheme is Bearer and the server has a signing key";
                return Err(Error::invalid("authentication.credentials", problem));
            }
        }
        self.post.rules.check_resolved(&config.url).await?;
        // The same URL, given again with each message of a task, is one webhook.
        if config.id.is_empty() {
            config.id = blake3::hash(config.url.as_bytes()).to_hex()[..16].into();
        }
        (config.tenant, config.task_id) = (None, None);
        let (id, progress) = (config.id.clone(), Progress { serial: rand::random(), ..Progress::default() });
        settings.headers()?;
        Ok(Webhook { id, settings: Json::new(&settings).map_err(StoreError::from)?, progress, holder: None })
    }

    /// How each of a task's webhooks is doing.
    pub async fn deliveries(&self, scope: &Scope, id: &TaskId) -> Result<Vec<Delivery>, Error> {
        let last = self.outline(scope, id).await?.head.last;
        let delivery = |webhook: Webhook| {
            let Progress { delivered, failing_since, given_up, .. } = webhook.progress;
            let state = match (given_up, webhook.holder, failing_since) {
                (true, ..) => DeliveryState::GivenUp,
                (_, None, _) => DeliveryState::Delivered,
                (_, _, None) => DeliveryState::Delivering,
                _ => DeliveryState::Retrying,
            };
            let origin =
                url::Url::parse(&Settings::of(&webhook)?.config.url).map(|url| url.origin().ascii_serialization());
            let failing_since = failing_since.map(|since| Timestamp::from_millis(since / 1000));
            Ok(Delivery {
                id: webhook.id,
                origin: origin.unwrap_or_default(),
                state,
                behind: last.saturating_sub(delivered),
                failing_since,
            })
        };
        self.store.webhooks(scope, id).await?.into_iter().map(delivery).collect()
    }

    /// Refuses a webhook that a task has no room for.
    pub async fn check_room_for(&self, scope: &Scope, task: &TaskId, webhook: &Webhook) -> Result<(), Error> {
        let others = self.store.webhooks(scope, task).await?.iter().filter(|own| own.id != webhook.id).count();
        if others < self.limits.webhooks { Ok(()) } else { Err(self.no_room()) }
    }

    fn no_room(&self) -> Error {
        Error::invalid(
            "pushNotificationConfig",
            format_args!("is past the limit of {} webhooks for a task", self.limits.webhooks),
        )
    }

    pub async fn outline(&self, scope: &Scope, task: &TaskId) -> Result<Outline, Error> {
        let outline = self.store.outline(&scope.agent, task).await?;
        outline.filter(|own| own.caller == scope.caller && !own.head.exchange).ok_or_else(|| not_found(task))
    }

    async fn change_webhook(self: &Arc<Self>, scope: &Scope, task: &TaskId, change: Change) -> Result<Holding, Error> {
        let (runtime, change) = (self.clone(), WebhookChange { scope: scope.clone(), task: task.clone(), change });
        // It is seen through even if its caller leaves, or this node could hold a webhook without knowing.
        let changed = tokio::spawn(async move {
            let holdings = runtime.store.change_webhooks(runtime.node, [change.clone()].into()).await;
            // Nothing is to be sent to a webhook once the call that deleted or replaced it has returned (§3.1.10).
            if let Some(look) = runtime.wake_webhooks((change.scope, change.task)).filter(|_| holdings.is_ok()) {
                look.cancelled().await;
            }
            holdings
        });
        Ok(changed
            .await
            .map_err(|error| StoreError::Failed(error.into()))??
            .pop()
            .ok_or_else(StoreError::unanswered)?)
    }

    pub async fn create_webhook(
        self: &Arc<Self>,
        scope: &Scope,
        config: TaskPushNotificationConfig,
        old: bool,
    ) -> Result<TaskPushNotificationConfig, Error> {
        let task = config.task_id.clone().unwrap_or_default();
        let Outline { state, head, .. } = self.outline(scope, &task).await?;
        let mut webhook =
            self.webhook(Settings { config, old, late: state.is_terminal(), trace: TraceContext::current() }).await?;
        webhook.progress.delivered = head.last - u64::from(state.is_terminal());
        match self.change_webhook(scope, &task, Change::Set(webhook.clone(), self.limits.webhooks)).await? {
            Holding::Refused => Err(self.no_room()),
            _ => shown(&task, &webhook),
        }
    }

    /// Gives a task the webhook that came with a repeat of its message, unless it has it.
    pub(super) async fn ensure_webhook(
        self: &Arc<Self>,
        scope: &Scope,
        task: &TaskId,
        webhook: &Webhook,
    ) -> Result<(), Error> {
        let Settings { config, old, .. } = Settings::of(webhook)?;
        let has = |own: &Webhook| Settings::of(own).is_ok_and(|own| own.config == config);
        if self.store.webhooks(scope, task).await?.iter().any(has) {
            return Ok(());
        }
        match self
            .create_webhook(scope, TaskPushNotificationConfig { task_id: Some(task.clone()), ..config }, old)
            .await
        {
            // A direct reply has no task to tell of.
            Err(error) if error.kind() == ErrorKind::TaskNotFound => Ok(()),
            created => created.map(drop),
        }
    }

    pub async fn list_webhooks(
        &self,
        scope: &Scope,
        request: ListTaskPushNotificationConfigsRequest,
    ) -> Result<ListTaskPushNotificationConfigsResponse, Error> {
        self.outline(scope, &request.task_id).await?;
        let all = self.store.webhooks(scope, &request.task_id).await?;
        let rest = &all[all.partition_point(|own| own.id <= request.page_token)..];
        let page = &rest[..if request.page_size > 0 { rest.len().min(request.page_size as usize) } else { rest.len() }];
        let next_page_token =
            page.last().filter(|_| page.len() < rest.len()).map(|last| last.id.clone()).unwrap_or_default();
        let configs = page.iter().map(|own| shown(&request.task_id, own)).collect::<Result<_, _>>()?;
        Ok(ListTaskPushNotificationConfigsResponse { configs, next_page_token })
    }

    /// Without an id it gives the first, as 0.3 expects.
    pub async fn get_webhook(
        &self,
        scope: &Scope,
        task: &TaskId,
        id: &str,
    ) -> Result<TaskPushNotificationConfig, Error> {
        self.outline(scope, task).await?;
        let found = self.store.webhooks(scope, task).await?.into_iter().find(|own| id.is_empty() || own.id == id);
        shown(
            task,
            &found
                .ok_or_else(|| Error::new(ErrorKind::TaskNotFound, format!("Task {task:?} has no webhook {id:?}")))?,
        )
    }

    pub async fn delete_webhook(self: &Arc<Self>, scope: &Scope, task: &TaskId, id: String) -> Result<(), Error> {
        self.outline(scope, task).await?;
        self.change_webhook(scope, task, Change::Delete(id)).await.map(drop)
    }
}
