//! What holds for any content.

use errand_model::*;
use proptest::{
    collection::vec,
    option,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::Value;

fn text() -> impl Strategy<Value = String> + Clone {
    vec(any::<char>(), 1..40).prop_map(String::from_iter)
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::from), text().prop_map(Value::from)];
    leaf.prop_recursive(5, 16, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            vec((text(), inner), 0..3).prop_map(Value::from_iter)
        ]
    })
}

fn metadata() -> impl Strategy<Value = Option<Metadata>> {
    option::of(vec((text(), value()), 0..2).prop_map(|entries| Metadata::new(&Value::from_iter(entries)).unwrap()))
}

fn parts() -> impl Strategy<Value = Vec<Part>> {
    let part = prop_oneof![
        text().prop_map(Part::text),
        vec(any::<u8>(), 0..40).prop_map(Part::raw),
        text().prop_map(Part::url),
        value().prop_map(Part::data),
    ];
    let labelled = (part, metadata(), option::of(text()), option::of(text()));
    vec(
        labelled.prop_map(|(part, metadata, filename, media_type)| Part { metadata, filename, media_type, ..part }),
        1..3,
    )
}

fn event() -> impl Strategy<Value = StreamResponse> {
    let fields =
        (0..4, parts(), metadata(), text(), vec(text(), 0..2), 0..9_i64, 0..4_000_000_000_000_i64, any::<bool>());
    fields.prop_map(|(kind, parts, metadata, name, extensions, state, millis, flag)| {
        let (task_id, context_id) = (TaskId::from(&*name), ContextId::from(&*name));
        let message =
            Message { metadata: metadata.clone(), extensions: extensions.clone(), ..Message::agent(parts.clone()) };
        let message = message.in_task(&task_id).in_context(&context_id).referring_to(&task_id);
        let (state, timestamp) = (TaskState::from_number(state).unwrap(), Some(Timestamp::from_millis(millis)));
        let status = TaskStatus { state, timestamp, message: flag.then(|| message.clone()) };
        let (artifact_id, name) = (flag.to_string().into(), Some(name));
        let artifact =
            Artifact { artifact_id, description: name.clone(), name, parts, metadata: metadata.clone(), extensions };
        match kind {
            0 => StreamResponse::Message(message),
            1 => StreamResponse::StatusUpdate(TaskStatusUpdateEvent { task_id, context_id, status, metadata }),
            2 => {
                let (artifacts, history) = (vec![artifact], vec![message]);
                StreamResponse::Task(Task { id: task_id, context_id, status, artifacts, history, metadata })
            }
            _ => {
                let (append, last_chunk) = (millis % 2 == 0, flag);
                StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
                    task_id,
                    context_id,
                    artifact,
                    append,
                    last_chunk,
                    metadata,
                })
            }
        }
    })
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn an_event_is_one_line_that_reads_back_the_same_and_fits_its_stated_size(event in event()) {
        let json = serde_json::to_string(&event).unwrap();
        prop_assert!(!json.contains(['\n', '\r']));
        prop_assert!((json.len()..json.len() + 1000).contains(&event.encoded_size()), "{} {}", json.len(), event.encoded_size());
        prop_assert_eq!(from_json::<StreamResponse>(&json).unwrap(), event);
    }

    #[test]
    fn folding_can_stop_at_a_snapshot_and_go_on_from_it(events in vec(event(), 0..6), stop in 0..6_usize) {
        let (mut straight, mut resumed) = (Task::default(), Task::default());
        for (at, event) in events.iter().enumerate() {
            if at == stop {
                resumed = from_json(&serde_json::to_string(&resumed.view(Detail::ALL)).unwrap()).unwrap();
            }
            straight.apply(event);
            resumed.apply(event);
        }
        prop_assert_eq!(resumed, straight);
    }

    #[test]
    fn the_events_until_a_snapshot_fold_to_its_content(events in vec(event(), 1..6), seen in 0..6_usize) {
        let (mut known, mut snapshot) = (Task::default(), Task::default());
        for (at, event) in events.iter().filter(|event| !matches!(event, StreamResponse::Task(_))).enumerate() {
            snapshot.apply(event);
            if at < seen {
                known.apply(event);
            }
        }
        snapshot.status.state = TaskState::Completed;
        known.events_until(&snapshot).iter().for_each(|event| known.apply(event));
        prop_assert_eq!((known.text(), &known.status), (snapshot.text(), &snapshot.status));
        prop_assert_eq!(known.events_until(&snapshot), []);
    }

    #[test]
    fn an_event_survives_0_3_but_for_labels_on_text_and_data(event in event()) {
        let through = |event| v0_3::read_result(&serde_json::to_string(&v0_3::write_result(event)).unwrap()).unwrap();
        fn unlabelled(mut value: Value) -> Value {
            if let Some(fields) = value.as_object_mut().filter(|fields| fields.contains_key("text") || fields.contains_key("data")) {
                fields.retain(|name, value| name != "filename" && name != "mediaType" && !(name == "metadata" && *value == serde_json::json!({})));
                return value;
            }
            match value {
                Value::Array(items) => items.into_iter().map(unlabelled).collect(),
                Value::Object(fields) => fields.into_iter().map(|(name, value)| (name, unlabelled(value))).collect(),
                scalar => scalar,
            }
        }
        prop_assert_eq!(unlabelled(serde_json::json!(through(event.clone()))), unlabelled(serde_json::json!(event)));
    }

    #[test]
    fn data_means_the_same_however_it_was_laid_out(value in value()) {
        let data: Json = serde_json::to_string_pretty(&value).unwrap().parse().unwrap();
        prop_assert!(!data.as_str().contains('\n'));
        prop_assert_eq!(data.parse::<Value>().unwrap(), value);
    }

    #[test]
    fn the_nesting_check_agrees_with_a_parser(value in value(), limit in 0..4_usize) {
        prop_assert_eq!(nests_deeper_than(value.to_string().as_bytes(), limit), depth(&value) > limit);
    }
}
