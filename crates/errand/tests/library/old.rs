//! Protocol 0.3, in the server and in the client.

use errand::{Client, ErrorKind::*, Message, Part, SendMessageRequest, Server, TaskState::*};
use serde_json::{Value, json};

use crate::{http::exchange, rig::*};

async fn call(rig: &Rig, headers: &str, method: &str, params: Value) -> Vec<Value> {
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
    let body = exchange(&rig.interface().url, "POST /", &format!("Content-Type: application/json\r\n{headers}"), &body)
        .await
        .body;
    body.lines().filter_map(|line| serde_json::from_str(line.trim_start_matches("data: ")).ok()).collect()
}

fn saying(text: &str) -> Value {
    json!({"message": {"messageId": "msg-1", "role": "user", "parts": [{"kind": "text", "text": text}]}})
}

#[tokio::test]
async fn a_call_without_a_version_is_answered_in_0_3() {
    let rig = PLAIN.start().await;
    for headers in ["", "A2A-Version: 0.3\r\n", "A2A-Version: 0.3.0\r\n"] {
        let task = &call(&rig, headers, "message/send", saying("hello")).await[0]["result"];
        assert_eq!(
            (&task["kind"], &task["status"]["state"], &task["history"][0]["role"]),
            (&json!("task"), &json!("completed"), &json!("user"))
        );
        assert_eq!(task["artifacts"][0]["parts"], json!([{"kind": "text", "text": "hello"}]));
    }
    let events = call(&rig, "", "message/stream", saying("ask")).await;
    let outline: Value =
        events.iter().map(|event| json!([event["result"]["kind"], event["result"]["final"]])).collect();
    assert_eq!(outline, json!([["task", null], ["status-update", false], ["status-update", true]]));
}

#[tokio::test]
async fn each_version_refuses_the_others_methods_and_says_what_to_do() {
    let rig = PLAIN.start().await;
    for (headers, method, code, hint) in [
        ("", "SendMessage", -32009, "A2A-Version: 1.0"),
        ("A2A-Version: 1.0\r\n", "message/send", -32601, "SendMessage"),
        ("A2A-Version: 0.2\r\n", "message/send", -32009, "0.2"),
        ("", "tasks/list", -32601, "tasks/list"),
        ("", "tasks/pushNotificationConfig/set", -32602, "taskId"),
        ("", "tasks/resubscribe", -32602, "id"),
    ] {
        let error = &call(&rig, headers, method, saying("hello")).await[0]["error"];
        assert!(error["code"] == code && error["message"].as_str().unwrap().contains(hint), "{method}: {error}");
    }
    let without = PLAIN.with(|agent| Server::new(agent).protocol_0_3(false)).await;
    assert_eq!(call(&without, "", "message/send", saying("hello")).await[0]["error"]["code"], -32009);
    refused(Client::builder().version("0.3").build(without.card().clone()), UnsupportedOperation);
}

#[tokio::test]
async fn a_task_is_the_same_in_both_versions() {
    let new = PLAIN.start().await;
    let card = format!("{}/.well-known/agent.json", new.interface().url);
    let old = Client::builder().version("0.3").connect(&card).await.unwrap();
    let parts = vec![
        Part::text("é"),
        Part::raw("a").with_filename("a.txt").with_media_type("text/plain"),
        Part::url("https://files.invalid/a"),
        Part::data(json!({"value": 1})),
        Part::data(json!([null])),
    ];
    let asked = old.task("ask").await;
    let watcher = old.subscribe(&asked.id).await.unwrap();
    assert_eq!(old.task(Message::user("ask").in_task(&asked.id)).await, new.get_task(&asked.id).await.unwrap());
    let states: Vec<_> = rest_of(watcher).await.iter().map(|event| event.state().unwrap()).collect();
    assert_eq!(states, [InputRequired, Working, InputRequired], "a 0.3 stream closes at its final event");
    let done = fold(&rest_of(old.stream(Message::user(parts.clone()).in_task(&asked.id)).await.unwrap()).await);
    assert_eq!((&done.artifacts[0].parts, &done), (&parts, &new.get_task(&asked.id).await.unwrap()));

    let held = old.task(SendMessageRequest::from("hold").immediately()).await;
    assert_eq!(old.cancel_task(&held.id).await.unwrap(), new.get_task(held.id).await.unwrap());
    assert_eq!(old.send("reply hi").await.unwrap().text(), "hi");
    refused(old.subscribe(asked.id).await, UnsupportedOperation);
    refused(old.list_tasks(Default::default()).await, UnsupportedOperation);
}

#[tokio::test]
async fn the_old_extension_header_counts() {
    let card =
        errand::AgentCard::from_json(r#"{"capabilities": {"extensions": [{"uri": "urn:a", "required": true}]}}"#);
    let rig = PLAIN.with(|agent| Server::new(agent.with_card(card.unwrap()))).await;
    assert_eq!(call(&rig, "", "message/send", saying("who")).await[0]["error"]["code"], -32008);
    let reply = &call(&rig, "X-A2A-Extensions: urn:b, urn:a\r\n", "message/send", saying("who")).await[0]["result"];
    assert_eq!(
        (&reply["kind"], &reply["parts"][0]["text"]),
        (&json!("message"), &json!(r#"anonymous ["urn:a"] true"#))
    );
}
