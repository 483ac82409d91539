//! The rules that a request must keep beyond its JSON shape.

use std::fmt;

use crate::{
    AgentCard, AgentSkill, CancelTaskRequest, Content, Error, ErrorKind, GetExtendedAgentCardRequest,
    GetTaskPushNotificationConfigRequest, GetTaskRequest, Json, ListTaskPushNotificationConfigsRequest,
    ListTasksRequest, Message, Metadata, Role, SendMessageRequest, SubscribeToTaskRequest, TaskPushNotificationConfig,
    json::{LONE_SURROGATE, has_lone_surrogate},
    nests_deeper_than,
};

/// A request that can check its own fields.
pub trait Validate {
    /// Gives [`ErrorKind::InvalidParams`] for the first field that breaks a rule of the specification.
    fn validate(&self) -> Result<(), Error>;
}

fn rule(holds: bool, field: &str, problem: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::invalid(field, problem)) }
}

fn history_length(length: Option<i32>, field: &str) -> Result<(), Error> {
    rule(length.is_none_or(|length| length >= 0), field, "must not be negative")
}

impl Validate for SendMessageRequest {
    fn validate(&self) -> Result<(), Error> {
        let message = &self.message;
        rule(*message != Message::default(), "message", "is required")?;
        rule(!message.message_id.is_empty(), "message.messageId", "is required")?;
        rule(message.role == Role::User, "message.role", "must be ROLE_USER")?;
        rule(!message.parts.is_empty(), "message.parts", "needs at least one part")?;
        // No database column or environment variable can hold one.
        let context = message.context_id.as_deref().unwrap_or_default();
        rule(!context.contains('\0'), "message.contextId", "must not contain U+0000")?;
        if let Some(at) =
            message.parts.iter().position(|part| matches!(&part.content, Content::Url(url) if url.is_empty()))
        {
            return Err(Error::invalid(format!("message.parts[{at}].url"), "must not be empty"));
        }
        history_length(self.configuration.history_length, "configuration.historyLength")
    }
}

impl SendMessageRequest {
    /// Checks the JSON that is passed on unparsed: it must be Unicode, and the request must nest within the limit.
    pub fn check_json(&self, nesting: usize) -> Result<(), Error> {
        let check = |json: Option<&Json>, above: usize, field: fmt::Arguments| match json.map(Json::as_str) {
            Some(json) if nests_deeper_than(json.as_bytes(), nesting.saturating_sub(above)) => {
                let message = format!("{field}: takes the request past the JSON nesting limit of {nesting}");
                Err(Error::new(ErrorKind::TooLarge, message).with_field(field.to_string()))
            }
            Some(json) if has_lone_surrogate(json) => Err(Error::invalid(field.to_string(), LONE_SURROGATE)),
            _ => Ok(()),
        };
        check(self.metadata.as_ref().map(Metadata::as_json), 1, format_args!("metadata"))?;
        check(self.message.metadata.as_ref().map(Metadata::as_json), 2, format_args!("message.metadata"))?;
        self.message.parts.iter().enumerate().try_for_each(|(at, part)| {
            check(part.as_data(), 4, format_args!("message.parts[{at}].data"))?;
            check(part.metadata.as_ref().map(Metadata::as_json), 4, format_args!("message.parts[{at}].metadata"))
        })
    }
}

impl Validate for GetTaskRequest {
    fn validate(&self) -> Result<(), Error> {
        rule(!self.id.is_empty(), "id", "is required")?;
        history_length(self.history_length, "historyLength")
    }
}

impl Validate for ListTasksRequest {
    fn validate(&self) -> Result<(), Error> {
        rule(self.page_size.is_none_or(|size| (1..=100).contains(&size)), "pageSize", "must be from 1 to 100")?;
        history_length(self.history_length, "historyLength")
    }
}

impl Validate for CancelTaskRequest {
    fn validate(&self) -> Result<(), Error> {
        rule(!self.id.is_empty(), "id", "is required")
    }
}

impl Validate for SubscribeToTaskRequest {
    fn validate(&self) -> Result<(), Error> {
        rule(!self.id.is_empty(), "id", "is required")
    }
}

impl Validate for TaskPushNotificationConfig {
    fn validate(&self) -> Result<(), Error> {
        rule(self.task_id.is_some(), "taskId", "is required")?;
        rule(!self.url.is_empty(), "url", "is required")
    }
}

impl Validate for GetTaskPushNotificationConfigRequest {
    fn validate(&self) -> Result<(), Error> {
        rule(!self.task_id.is_empty(), "taskId", "is required")
    }
}

impl Validate for ListTaskPushNotificationConfigsRequest {
    fn validate(&self) -> Result<(), Error> {
        rule(!self.task_id.is_empty(), "taskId", "is required")?;
        rule(self.page_size >= 0, "pageSize", "must not be negative")
    }
}

impl Validate for GetExtendedAgentCardRequest {
    fn validate(&self) -> Result<(), Error> {
        Ok(())
    }
}

impl AgentCard {
    /// Checks that the agent takes every media type that the request's parts declare, and can give one that the
    /// caller accepts. With a `skillId` in the message's metadata that skill's modes count, and otherwise any skill's.
    pub fn check_modes(&self, request: &SendMessageRequest) -> Result<(), Error> {
        let refusal = |field: String, problem: String| {
            Err(Error::new(ErrorKind::ContentTypeNotSupported, format!("{field}: {problem}")).with_field(field))
        };
        let (parts, accepted) = (&request.message.parts, &request.configuration.accepted_output_modes);
        if accepted.is_empty() && parts.iter().all(|part| part.media_type.is_none()) {
            return Ok(());
        }
        let chosen = request.message.skill();
        let chosen = self.skills.iter().find(|skill| Some(&skill.id) == chosen.as_ref());
        let inputs = self.modes(chosen, &self.default_input_modes, |skill| &skill.input_modes);
        for (at, part) in parts.iter().enumerate() {
            if let Some(declared) = &part.media_type
                && !inputs.iter().any(|mode| media_types_overlap(mode, declared))
            {
                let problem = format!("the agent takes {}, not {declared}", inputs.join(", "));
                return refusal(format!("message.parts[{at}].mediaType"), problem);
            }
        }
        let outputs = self.modes(chosen, &self.default_output_modes, |skill| &skill.output_modes);
        if accepted.is_empty() || accepted.iter().any(|mode| outputs.iter().any(|own| media_types_overlap(own, mode))) {
            return Ok(());
        }
        refusal("configuration.acceptedOutputModes".into(), format!("the agent gives only {}", outputs.join(", ")))
    }

    fn modes<'a>(
        &'a self,
        chosen: Option<&'a AgentSkill>,
        defaults: &'a [String],
        of: fn(&AgentSkill) -> &Vec<String>,
    ) -> Vec<&'a str> {
        match chosen.map(of) {
            Some(own) if !own.is_empty() => own.iter().map(String::as_str).collect(),
            Some(_) => defaults.iter().map(String::as_str).collect(),
            None => defaults.iter().chain(self.skills.iter().flat_map(of)).map(String::as_str).collect(),
        }
    }
}

/// Whether some content could have both media types. Either may use `*`, and case and parameters do not count.
/// A bare `text`, which many cards and clients write, means `text/*`.
pub fn media_types_overlap(a: &str, b: &str) -> bool {
    fn halves(media_type: &str) -> impl Iterator<Item = &str> {
        media_type.split(';').next().unwrap_or_default().trim().splitn(2, '/')
    }
    halves(a).zip(halves(b)).all(|(a, b)| a == "*" || b == "*" || a.eq_ignore_ascii_case(b))
}
