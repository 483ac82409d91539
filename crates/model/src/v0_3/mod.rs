//! Protocol 0.3, as its JSON-RPC binding spells it. Values are converted here, and are 1.0's everywhere else.
//!
//! GetTask, CancelTask and SubscribeToTask have the same parameters in both versions.

pub(crate) mod card;
mod push;
mod shapes;

pub use card::write_card;
pub use push::{read_push_config, read_push_config_id, write_push_config, write_push_config_id};
use serde::Serialize;
use shapes::{OldEvent, OldMessage, OldRequest};

use crate::{Error, ErrorKind, SendMessageRequest, StreamResponse, from_json};

/// The version, as it stands in `A2A-Version` and in a card's interfaces.
pub const VERSION: &str = "0.3";

/// Each 1.0 method that 0.3 has, with its name there.
pub const METHODS: [(&str, &str); 10] = [
    ("SendMessage", "message/send"),
    ("SendStreamingMessage", "message/stream"),
    ("GetTask", "tasks/get"),
    ("CancelTask", "tasks/cancel"),
    ("SubscribeToTask", "tasks/resubscribe"),
    ("CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set"),
    ("GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get"),
    ("ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list"),
    ("DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete"),
    ("GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"),
];

/// The parameters of `message/send` and `message/stream`.
pub fn write_request(request: SendMessageRequest) -> impl Serialize {
    OldRequest::from(request)
}

/// Reads the parameters of `message/send` and `message/stream`.
pub fn read_request(json: &str) -> Result<SendMessageRequest, Error> {
    from_json::<OldRequest>(json).map(Into::into)
}

/// A task, a message or an update, as the result of any method. A status that ends a turn is marked `final`.
pub fn write_result(result: StreamResponse) -> impl Serialize {
    OldEvent::from(result)
}

/// Reads the result of any method. Where `kind` is missing, the fields tell what it is.
pub fn read_result(json: &str) -> Result<StreamResponse, Error> {
    let event: OldEvent = from_json(json)?;
    if event.message_id.is_some() || event.kind == "message" {
        return Ok(StreamResponse::Message(from_json::<OldMessage>(json)?.into()));
    }
    event.upgrade().ok_or_else(|| Error::new(ErrorKind::InvalidParams, "expected a task, a message or an update"))
}
