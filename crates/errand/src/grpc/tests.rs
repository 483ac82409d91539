//! Every message, held against prost-reflect's own ProtoJSON and protobuf. The generated types are private, so these
//! tests are here.

use std::fmt::Debug;

use errand_model::*;
use prost::Message as _;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{DESCRIPTORS, Protobuf};

/// Makes ProtoJSON for any message of the schema.
struct Maker {
    random: StdRng,
    /// Whether to set every field, so that none can be lost unseen.
    full: bool,
}

impl Maker {
    fn text(&mut self) -> String {
        let length = self.random.random_range(1..6);
        (0..length)
            .map(|_| *['a', '"', '\\', '\n', '\u{1}', 'é', '語', '😀'].choose(&mut self.random).unwrap())
            .collect()
    }

    fn several<T, C: FromIterator<T>>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> C {
        (0..self.random.random_range(1..3)).map(|_| make(self)).collect()
    }

    fn json(&mut self, kind: u8) -> Value {
        let inner = |maker: &mut Self| {
            let kind = maker.random.random_range(0..8);
            maker.json(kind)
        };
        match kind {
            0 => Value::Object(self.several(|maker| (maker.text(), inner(maker)))),
            1 => Value::Array(self.several(inner)),
            2 => [json!(null), json!({}), json!([]), json!(""), json!(0)].choose(&mut self.random).unwrap().clone(),
            3 => self.random.random_bool(0.5).into(),
            4 => self.random.random::<i32>().into(),
            5 => (f64::from(self.random.random::<i16>()) + 0.25).into(),
            _ => self.text().into(),
        }
    }

    fn single(&mut self, kind: &Kind) -> Value {
        match kind {
            Kind::Message(message) => self.message(message),
            Kind::Enum(values) => {
                values.values().nth(self.random.random_range(1..values.values().len())).unwrap().name().into()
            }
            Kind::Bool => true.into(),
            Kind::Int32 => self.random.random_range(1..i32::MAX).into(),
            Kind::Bytes => "+/8A".repeat(self.random.random_range(0..3)).into(),
            _ => self.text().into(),
        }
    }

    fn field(&mut self, field: &FieldDescriptor) -> Value {
        match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                Value::Object(self.several(|maker| (maker.text(), maker.single(&entry.map_entry_value_field().kind()))))
            }
            kind if field.is_list() => Value::Array(self.several(|maker| maker.single(&kind))),
            kind => self.single(&kind),
        }
    }

    fn message(&mut self, message: &MessageDescriptor) -> Value {
        let choice = self.random.random_range(0..60_u8);
        match message.name() {
            "Struct" => return self.json(0),
            "Value" => return self.json(choice % 8),
            "Timestamp" => return json!(Timestamp::from_nanos(self.random.random::<i64>().into())),
            _ => {}
        }
        let mut fields = serde_json::Map::new();
        for field in message.fields() {
            let cases = field
                .containing_oneof()
                .map(|oneof| oneof.fields().collect::<Vec<_>>())
                .filter(|cases| cases.len() > 1);
            if cases.map_or(self.full || self.random.random_bool(0.5), |cases| {
                cases[usize::from(choice) % cases.len()] == field
            }) {
                fields.insert(field.json_name().into(), self.field(&field));
            }
        }
        fields.into()
    }
}

fn round_trips<T: Protobuf + Serialize + DeserializeOwned + Clone + PartialEq + Debug>(schema: &MessageDescriptor) {
    for seed in 0..60 {
        let mut maker = Maker { random: StdRng::seed_from_u64(seed), full: seed % 2 == 0 };
        let json = maker.message(schema);
        let oracle = DynamicMessage::deserialize(schema.clone(), &json).unwrap();
        let value: T = from_json(&json.to_string()).unwrap();
        // As values, because a protobuf map has no order.
        let written = serde_json::to_value(&value).unwrap();
        assert_eq!(json!(T::from_protobuf(oracle.encode_to_vec().into()).unwrap()), written);
        assert_eq!(T::from_protobuf(value.clone().to_protobuf()).unwrap(), value);
        assert_eq!(from_json::<T>(&written.to_string()).unwrap(), value);
        if maker.full {
            assert_eq!(DynamicMessage::decode(schema.clone(), value.to_protobuf()).unwrap(), oracle);
            assert_eq!(DynamicMessage::deserialize(schema.clone(), &written).unwrap(), oracle);
        }
    }
}

#[test]
fn every_message_survives_json_and_protobuf() {
    let pool = DescriptorPool::decode(DESCRIPTORS).unwrap();
    let mut unchecked: Vec<_> = pool.get_file_by_name("a2a.proto").unwrap().messages().collect();
    macro_rules! check {
        ($($name:ident),*) => {$(
            let at = unchecked.iter().position(|message| message.name().eq_ignore_ascii_case(stringify!($name)));
            round_trips::<$name>(&unchecked.remove(at.unwrap()));
        )*};
    }
    check!(Message, Task, TaskStatus, Artifact, StreamResponse, TaskStatusUpdateEvent, TaskArtifactUpdateEvent);
    check!(SendMessageRequest, SendMessageConfiguration, SendMessageResponse, GetTaskRequest, CancelTaskRequest);
    check!(ListTasksRequest, ListTasksResponse, SubscribeToTaskRequest, GetExtendedAgentCardRequest);
    check!(TaskPushNotificationConfig, AuthenticationInfo, GetTaskPushNotificationConfigRequest);
    check!(DeleteTaskPushNotificationConfigRequest, ListTaskPushNotificationConfigsRequest);
    check!(ListTaskPushNotificationConfigsResponse, AgentCard, AgentInterface, AgentProvider, AgentCapabilities);
    check!(AgentExtension, AgentSkill, AgentCardSignature, SecurityRequirement, SecurityScheme, ApiKeySecurityScheme);
    check!(HttpAuthSecurityScheme, OAuth2SecurityScheme, OpenIdConnectSecurityScheme, MutualTlsSecurityScheme);
    check!(OAuthFlows, AuthorizationCodeOAuthFlow, ClientCredentialsOAuthFlow, ImplicitOAuthFlow, PasswordOAuthFlow);
    check!(DeviceCodeOAuthFlow);
    // These two only ever stand inside others.
    assert_eq!(unchecked.iter().map(MessageDescriptor::name).collect::<Vec<_>>(), ["Part", "StringList"]);
}

#[test]
fn numbers_that_a_double_cannot_hold_keep_their_digits_as_strings() {
    let sent = r#"{"z":9007199254740992,"a":[9007199254740993,1E400,1.10,1e300,-7.0]}"#;
    let message = Message::user(Part::data(sent.parse::<Json>().unwrap()));
    let received = Message::from_protobuf(message.to_protobuf()).unwrap();
    assert_eq!(
        received.parts[0].as_data().unwrap().as_str(),
        r#"{"z":9007199254740992,"a":["9007199254740993","1E400",1.1,1e+300,-7]}"#
    );
}

#[test]
fn hostile_values_are_refused_by_field() {
    let wrap = |tag: u8, inner: Vec<u8>| {
        let mut field = vec![tag << 3 | 2];
        prost::encode_length_delimiter(inner.len(), &mut field).unwrap();
        [field, inner].concat()
    };
    let not_a_number = [vec![2 << 3 | 1], f64::NAN.to_le_bytes().into()].concat();
    let deep = (0..5000).fold(Vec::new(), |value, _| wrap(6, wrap(1, value)));
    for (part, kind, field) in [
        (wrap(4, deep), ErrorKind::TooLarge, "message.parts[0].data"),
        (wrap(4, not_a_number), ErrorKind::InvalidParams, "message.parts[0].data"),
        (Vec::new(), ErrorKind::InvalidParams, "message.parts[0]"),
    ] {
        let error = SendMessageRequest::from_protobuf(wrap(2, wrap(5, part)).into()).unwrap_err();
        assert_eq!((error.kind(), error.field()), (kind, Some(field)));
    }
}
