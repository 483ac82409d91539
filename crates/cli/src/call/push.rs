//! `errand task push-config`: a task's webhooks.

use clap::Subcommand;
use errand::{
    model::{AuthenticationInfo, TaskPushNotificationConfig},
    push::{DELIVERIES_EXTENSION, Delivery},
};
use serde_json::json;

use super::task::OneTask;
use crate::{Exit, terminal::Output};

#[derive(Subcommand)]
pub enum PushCommand {
    /// Have a task's events posted to a URL
    Create {
        #[command(flatten)]
        task: OneTask,
        /// Where to post them
        #[arg(long, value_name = "URL", help_heading = "Options")]
        url: String,
        /// An id for the webhook, which replaces one that has it [default: from the server]
        #[arg(long = "id", value_name = "ID", help_heading = "Options")]
        config: Option<String>,
        /// The token to send with each
        #[arg(
            long,
            env = "A2ACLI_WEBHOOK_TOKEN",
            hide_env_values = true,
            value_name = "TOKEN",
            help_heading = "Options"
        )]
        token: Option<String>,
        /// The Authorization header to send with each, such as "Bearer abc"
        #[arg(long, value_name = "HEADER", help_heading = "Options")]
        authorization: Option<String>,
    },
    /// Show one of a task's webhooks
    Get {
        #[command(flatten)]
        task: OneTask,
        /// The webhook's id
        #[arg(help_heading = "Arguments")]
        config: String,
    },
    /// List a task's webhooks, and how their delivery stands if the agent tells
    List(OneTask),
    /// Delete one of a task's webhooks
    Delete {
        #[command(flatten)]
        task: OneTask,
        /// The webhook's id
        #[arg(help_heading = "Arguments")]
        config: String,
    },
}

fn show(output: &mut Output, config: &TaskPushNotificationConfig) -> std::io::Result<()> {
    output.field("Webhook", &config.id)?;
    output.field("Task", config.task_id.as_deref().unwrap_or_default())?;
    output.field("URL", &config.url)?;
    output.field("Authentication", config.authentication.as_ref().map_or("", |own| &own.scheme))
}

impl PushCommand {
    pub async fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Create { task: OneTask { id, target }, url, config, token, authorization } => {
                let authentication = authorization.map(|header| {
                    let (scheme, credentials) = header.split_once(' ').unwrap_or(("Bearer", &header));
                    AuthenticationInfo { scheme: scheme.into(), credentials: Some(credentials.to_owned().into()) }
                });
                let (task_id, id, token) = (Some(id.into()), config.unwrap_or_default(), token.map(Into::into));
                let config = TaskPushNotificationConfig { tenant: None, id, task_id, url, token, authentication };
                target
                    .connection
                    .print(&target.call(async |client| Ok(client.create_push_config(config).await?)).await?, show)
            }
            Self::Get { task: OneTask { id, target }, config } => target
                .connection
                .print(&target.call(async |client| Ok(client.get_push_config(id, &config).await?)).await?, show),
            Self::Delete { task: OneTask { id, target }, config } => {
                target.call(async |client| Ok(client.delete_push_config(id, &config).await?)).await?;
                target.connection.print(&json!({}), |output, _| output.field("Deleted", &config))
            }
            Self::List(OneTask { id, target }) => {
                let fetch = async |client: errand::Client| {
                    let deliveries =
                        client.call_method(DELIVERIES_EXTENSION, "tasks/deliveries", &json!({"id": id})).await;
                    Ok((
                        client.push_configs(&*id).await?,
                        deliveries.ok().and_then(|all| all.parse::<Vec<Delivery>>().ok()).unwrap_or_default(),
                    ))
                };
                let (configs, deliveries) = target.call(fetch).await?;
                let row = |config: &TaskPushNotificationConfig| {
                    let delivery = deliveries.iter().find(|own| own.id == config.id);
                    let state = delivery.map(|own| json!(own.state).as_str().unwrap_or_default().to_owned());
                    [
                        config.id.clone(),
                        state.unwrap_or_default(),
                        delivery.map(|own| own.behind.to_string()).unwrap_or_default(),
                        config.url.clone(),
                    ]
                };
                let mut listed = json!({"configs": configs});
                if !deliveries.is_empty() {
                    listed["deliveries"] = json!(deliveries);
                }
                let rows = configs.iter().map(row).collect();
                target
                    .connection
                    .print(&listed, |output, _| output.table(["WEBHOOK", "DELIVERY", "BEHIND", "URL"], rows))
            }
        }
    }
}
