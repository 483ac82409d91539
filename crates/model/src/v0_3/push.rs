//! Webhook configurations, as 0.3 spells them.

use serde::Serialize;

use crate::{
    AuthenticationInfo, Error, GetTaskPushNotificationConfigRequest, Secret, TaskId, TaskPushNotificationConfig,
    from_json,
};

message! {
    pub struct OldPushConfig {
        id: String = "id",
        url: String = "url" [required],
        token: Option<Secret> = "token" via non_default,
        authentication: Option<OldAuthentication> = "authentication",
    }

    pub struct OldAuthentication {
        schemes: Vec<String> = "schemes" [required],
        credentials: Option<Secret> = "credentials" via non_default,
    }

    struct OldTaskConfig {
        task_id: Option<TaskId> = "taskId" via non_default,
        push_notification_config: OldPushConfig = "pushNotificationConfig" [required],
    }

    struct OldConfigId {
        id: TaskId = "id" [required],
        push_notification_config_id: String = "pushNotificationConfigId",
    }
}

impl From<TaskPushNotificationConfig> for OldPushConfig {
    fn from(TaskPushNotificationConfig { id, url, token, authentication, .. }: TaskPushNotificationConfig) -> Self {
        let authentication =
            authentication.map(|own| OldAuthentication { schemes: vec![own.scheme], credentials: own.credentials });
        Self { id, url, token, authentication }
    }
}

impl From<OldPushConfig> for TaskPushNotificationConfig {
    fn from(OldPushConfig { id, url, token, authentication }: OldPushConfig) -> Self {
        let authentication = authentication.map(|own| AuthenticationInfo {
            scheme: own.schemes.into_iter().next().unwrap_or_default(),
            credentials: own.credentials,
        });
        Self { id, url, token, authentication, ..Self::default() }
    }
}

/// A webhook's configuration, as a parameter or a result.
pub fn write_push_config(config: TaskPushNotificationConfig) -> impl Serialize {
    OldTaskConfig { task_id: config.task_id.clone(), push_notification_config: config.into() }
}

/// Reads a webhook's configuration.
pub fn read_push_config(json: &str) -> Result<TaskPushNotificationConfig, Error> {
    let OldTaskConfig { task_id, push_notification_config } = from_json(json)?;
    Ok(TaskPushNotificationConfig { task_id, ..push_notification_config.into() })
}

/// The parameters that name a task, and one of its webhooks unless `id` is empty.
pub fn write_push_config_id(task: TaskId, id: String) -> impl Serialize {
    OldConfigId { id: task, push_notification_config_id: id }
}

/// Reads those parameters.
pub fn read_push_config_id(json: &str) -> Result<GetTaskPushNotificationConfigRequest, Error> {
    let OldConfigId { id: task_id, push_notification_config_id: id } = from_json(json)?;
    Ok(GetTaskPushNotificationConfigRequest { tenant: None, task_id, id })
}
