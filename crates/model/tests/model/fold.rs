//! Folding events into a task.

use errand_model::*;
use serde_json::{Value, json};

fn fold(events: impl IntoIterator<Item = Value>) -> Value {
    let mut task = Task::default();
    events.into_iter().for_each(|event| task.apply(&from_json(&event.to_string()).unwrap()));
    json!(task)
}

fn chunk(id: &str, append: bool, part: Value) -> Value {
    json!({"artifactUpdate": {"artifact": {"artifactId": id, "parts": [part]}, "append": append}})
}

fn said(id: &str, role: &str) -> Value {
    json!({"messageId": id, "role": role, "parts": [{"text": id}]})
}

fn status(id: &str) -> Value {
    json!({"statusUpdate": {"status": {"state": 2, "message": said(id, "ROLE_AGENT")}}})
}

#[test]
fn text_chunks_join_unless_something_tells_them_apart() {
    let parts = [
        json!({"text": "a"}),
        json!({"text": "b"}),
        json!({"text": "c", "mediaType": "text/html"}),
        json!({"text": "d", "mediaType": "text/html"}),
        json!({"data": 1}),
        json!({"text": ""}),
        json!({"text": "e"}),
    ];
    let joined = json!([{"text": "ab"}, {"text": "cd", "mediaType": "text/html"}, {"data": 1}, {"text": "e"}]);
    assert_eq!(fold(parts.map(|part| chunk("x", true, part)))["artifacts"][0]["parts"], joined);
}

#[test]
fn an_update_without_append_replaces_in_place() {
    let events = [("x", false, "1"), ("y", true, "2"), ("x", true, "3"), ("x", false, "4")];
    let task = fold(events.map(|(id, append, text)| chunk(id, append, json!({"text": text}))));
    let expected =
        json!([{"artifactId": "x", "parts": [{"text": "4"}]}, {"artifactId": "y", "parts": [{"text": "2"}]}]);
    assert_eq!(task["artifacts"], expected);
}

#[test]
fn metadata_is_merged_by_key() {
    let update = |metadata| json!({"artifactUpdate": {"artifact": {"metadata": metadata}, "append": true}});
    let task = fold([json!({"a": 1, "b": 1}), json!(null), json!({"b": 2})].map(update));
    assert_eq!(task["artifacts"][0]["metadata"], json!({"a": 1, "b": 2}));
}

#[test]
fn a_status_message_joins_the_history_once_when_it_is_replaced() {
    let caller = |id| json!({"message": said(id, "ROLE_USER")});
    let task = fold([status("question"), caller("one"), caller("two"), status("working"), status("done")]);
    let history: Vec<_> = task["history"].as_array().unwrap().iter().map(|message| &message["messageId"]).collect();
    assert_eq!(history, ["question", "one", "two", "working"]);
    assert_eq!(task["status"]["message"]["messageId"], "done");
}

#[test]
fn a_callers_message_leaves_the_status_as_observers_know_it() {
    let seen = fold([status("working")]);
    assert_eq!(fold([status("working"), json!({"message": said("more", "ROLE_USER")})])["status"], seen["status"]);
}
