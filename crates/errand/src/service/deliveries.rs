//! The extension that tells how a task's webhooks are doing.

use errand_model::TaskId;
use serde::Deserialize;

use crate::{Extension, Invocation, push::DELIVERIES_EXTENSION};

pub(crate) fn deliveries() -> Extension {
    #[derive(Deserialize)]
    struct Params {
        id: TaskId,
    }
    let method = async |call: Invocation| {
        let (Params { id }, runtime) = (call.params()?, &call.service.runtime);
        let scope = call.service.owner(&call.served, &call.envelope, &id, false).await?;
        runtime.deliveries(&scope, &id).await
    };
    let extension = Extension::new(DELIVERIES_EXTENSION, "tasks/deliveries tells how a task's webhooks are doing");
    Extension { has_own_scopes: true, ..extension.with_method("tasks/deliveries", method) }
}
