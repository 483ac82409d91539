//! Protocol 0.3's shapes.

use errand_model::{v0_3, *};
use serde_json::json;

#[test]
fn a_request_reads_and_writes_the_same() {
    let old = json!({
        "message": {"kind": "message", "messageId": "m", "taskId": "t", "role": "user", "parts": [
            {"kind": "text", "text": "", "metadata": {"a": 1}},
            {"kind": "file", "file": {"bytes": "YQ==", "name": "a", "mimeType": "text/plain"}},
            {"kind": "file", "file": {"uri": "u"}},
            {"kind": "data", "data": {"value": [1]}, "metadata": {"data_part_compat": true}},
        ]},
        "configuration": {"acceptedOutputModes": [], "blocking": false, "historyLength": 0,
            "pushNotificationConfig": {"url": "u", "token": "t", "authentication": {"schemes": ["Bearer"], "credentials": "c"}}},
    });
    let request = v0_3::read_request(&old.to_string()).unwrap();
    assert_eq!((request.configuration.return_immediately, &request.message.parts[3]), (true, &Part::data(json!([1]))));
    assert_eq!(json!(v0_3::write_request(request)), old);
}

#[test]
fn results_are_told_apart_without_their_kind() {
    for (old, case) in [
        (json!({"id": "t", "status": {"state": "input-required"}}), "task"),
        (
            json!({"messageId": "m", "taskId": "t", "role": "agent", "parts": [{"type": "text", "text": "a"}]}),
            "message",
        ),
        (json!({"taskId": "t", "status": {"state": "unknown"}}), "statusUpdate"),
        (json!({"taskId": "t", "artifact": {}}), "artifactUpdate"),
    ] {
        assert!(json!(v0_3::read_result(&old.to_string()).unwrap()).get(case).is_some(), "{old}");
    }
    assert!(v0_3::read_result("{}").is_err());
}

#[test]
fn errors_name_the_field() {
    for (message, field) in
        [(json!({"role": "ROLE_USER"}), "message.role"), (json!({"parts": [{"file": {}}]}), "message.parts[0]")]
    {
        assert_eq!(v0_3::read_request(&json!({"message": message}).to_string()).unwrap_err().field(), Some(field));
    }
}

#[test]
fn an_old_card_is_upgraded_and_can_be_written_for_both_versions() {
    let flow = json!({"tokenUrl": "t", "scopes": {}});
    let old = json!({
        "url": "a", "protocolVersion": "0.3.0", "supportsAuthenticatedExtendedCard": true,
        "additionalInterfaces": [{"url": "a", "transport": "JSONRPC"}, {"url": "b", "transport": "GRPC"}],
        "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X"},
            "oauth": {"type": "oauth2", "flows": {"password": flow, "clientCredentials": flow}}},
        "security": [{"key": []}], "skills": [{"id": "s", "security": [{"oauth": ["read"]}]}],
    });
    let card = AgentCard::from_json(&old.to_string()).unwrap();
    let interfaces: Vec<_> =
        card.supported_interfaces.iter().map(|own| (own.binding().unwrap(), &*own.protocol_version)).collect();
    assert_eq!(interfaces, [(Binding::JsonRpc, "0.3"), (Binding::Grpc, "0.3")]);
    let both = v0_3::write_card(&card).unwrap();
    for same in [
        "/url",
        "/security",
        "/skills/0/security",
        "/securitySchemes/key/in",
        "/securitySchemes/oauth/type",
        "/supportsAuthenticatedExtendedCard",
    ] {
        assert_eq!(both.pointer(same).unwrap(), old.pointer(same).unwrap());
    }
    assert_eq!(both["securitySchemes"]["oauth"]["oauth2SecurityScheme"]["flows"], json!({"clientCredentials": flow}));
    assert_eq!(AgentCard::from_json(&both.to_string()).unwrap(), card);
}
