//! Webhook configurations and the operations on them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::TaskId;

/// A credential. `Debug` does not show it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl From<String> for Secret {
    fn from(secret: String) -> Self {
        Self(secret)
    }
}

impl From<Secret> for String {
    fn from(Secret(secret): Secret) -> Self {
        secret
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

message! {
    /// A webhook that receives a task's events.
    pub struct TaskPushNotificationConfig {
        /// Selects one of several agents behind an endpoint.
        tenant: Option<String> = "tenant" via non_default,
        /// Names the configuration within its task.
        id: String = "id",
        /// The task. It is left out when the configuration comes with a message.
        task_id: Option<TaskId> = "taskId" via non_default,
        /// Where to post events.
        url: String = "url" [required],
        /// Sent with each event, so that the receiver can recognise it.
        token: Option<Secret> = "token" via non_default,
        /// How the agent authenticates to the webhook.
        authentication: Option<AuthenticationInfo> = "authentication",
    }

    /// The `Authorization` header for a webhook.
    pub struct AuthenticationInfo {
        /// An HTTP authentication scheme, such as `Bearer`.
        scheme: String = "scheme" [required],
        /// What follows the scheme.
        credentials: Option<Secret> = "credentials" via non_default,
    }

    /// The parameters of GetTaskPushNotificationConfig.
    pub struct GetTaskPushNotificationConfigRequest {
        /// Selects one of several agents behind an endpoint.
        tenant: Option<String> = "tenant" via non_default,
        /// The task.
        task_id: TaskId = "taskId" [required],
        /// The configuration.
        id: String = "id" [required],
    }

    /// The parameters of ListTaskPushNotificationConfigs.
    pub struct ListTaskPushNotificationConfigsRequest {
        /// Selects one of several agents behind an endpoint.
        tenant: Option<String> = "tenant" via non_default,
        /// The task.
        task_id: TaskId = "taskId" [required],
        /// The most configurations in a page. Zero leaves it to the server.
        page_size: i32 = "pageSize" via int32,
        /// The previous page's `next_page_token`.
        page_token: String = "pageToken",
    }

    /// One page of a task's webhook configurations.
    pub struct ListTaskPushNotificationConfigsResponse {
        /// The configurations.
        configs: Vec<TaskPushNotificationConfig> = "configs",
        /// Fetches the next page. It is empty on the last.
        next_page_token: String = "nextPageToken",
    }
}

/// The parameters of DeleteTaskPushNotificationConfig, which are those of fetching one.
pub type DeleteTaskPushNotificationConfigRequest = GetTaskPushNotificationConfigRequest;
