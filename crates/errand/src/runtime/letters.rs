//! Passes an answer or a decision to the node whose run waits for it.

use std::{sync::Arc, time::Duration};

use errand_model::{Error, Json, SendMessageRequest, TaskId};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{Decision, Runtime, live::Locked, replicas::unavailable};
use crate::{
    envelope::Envelope,
    store::{Progress, Scope, StoreError, TaskKey, Webhook},
    trace::TraceContext,
};

/// How long a letter lies unread before its task is looked at again, and how long a caller is kept waiting in all.
const UNREAD: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(15);

fn unanswered() -> Error {
    unavailable("The server that runs the task has not answered. Try again.")
}

#[derive(Serialize, Deserialize)]
pub(super) enum Letter {
    Message {
        request: Box<SendMessageRequest>,
        scopes: Vec<String>,
        extensions: Vec<String>,
        webhook: Option<(String, Json)>,
        trace: Option<TraceContext>,
    },
    Decision(Decision),
}

impl Letter {
    pub fn message(envelope: &Envelope, request: &SendMessageRequest) -> Self {
        Self::Message {
            request: request.clone().into(),
            scopes: envelope.scopes.to_vec(),
            extensions: envelope.extensions.clone(),
            trace: envelope.trace.clone(),
            webhook: envelope.webhook.as_ref().map(|own| (own.id.clone(), own.settings.clone())),
        }
    }
}

impl Runtime {
    /// Says whether the task's holder has acted on the letter. If not, the letter has been taken back.
    pub(super) async fn post_letter(&self, id: &TaskId, letter: Letter, began: Instant) -> Result<bool, Error> {
        let shared = self.store.shared().filter(|_| began.elapsed() < PATIENCE).ok_or_else(unanswered)?;
        let (number, posted) = (shared.post(id, &Json::new(&letter).map_err(StoreError::from)?).await?, Instant::now());
        while began.elapsed() < PATIENCE {
            sleep(posted.elapsed() / 4 + Duration::from_millis(5)).await;
            let Some(answer) = shared.collect(number, posted.elapsed() > UNREAD).await? else { continue };
            return match answer
                .map(|answer| answer.parse::<Option<serde_json::Value>>())
                .transpose()
                .map_err(StoreError::from)?
            {
                Some(Some(refusal)) => Err(Error::from_wire(&refusal)),
                answer => Ok(answer.is_some()),
            };
        }
        Err(unanswered())
    }

    pub(super) async fn act_on(self: Arc<Self>, (number, (scope, id), letter): (i64, TaskKey, Json)) {
        let refusal = self.perform(&scope, &id, letter).await.err().map(|error| error.to_json_rpc());
        if let Some(shared) = self.store.shared() {
            _ = shared.answer(number, &serde_json::json!(refusal).into()).await;
        }
    }

    async fn perform(self: &Arc<Self>, scope: &Scope, id: &TaskId, letter: Json) -> Result<(), Error> {
        let runner = &self.runner(&scope.agent).ok_or_else(unanswered)?;
        let is_done = match letter.parse().map_err(StoreError::from)? {
            Letter::Decision(decision) => {
                self.with_task(scope, id, |live| self.apply_decision(runner, live, decision.clone())).await?
            }
            Letter::Message { request, scopes, extensions, webhook, trace } => {
                let progress = Progress { serial: rand::random(), ..Progress::default() };
                let webhook = webhook.map(|(id, settings)| Webhook { id, settings, progress, holder: None }.into());
                let envelope = Envelope {
                    caller: scope.caller.clone(),
                    scopes: scopes.into(),
                    extensions,
                    webhook,
                    trace,
                    ..Envelope::default()
                };
                let resume = |live: &mut Locked| self.resume(runner, envelope.clone(), (*request).clone(), live);
                self.with_task(scope, id, resume).await?.is_some()
            }
        };
        is_done.then_some(()).ok_or_else(unanswered)
    }
}
