//! What is written, and all that is read.

use errand_model::*;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

fn rewritten<T: Serialize + DeserializeOwned>(input: Value) -> Value {
    serde_json::to_value(from_json::<T>(&input.to_string()).unwrap()).unwrap()
}

#[test]
fn writes_required_fields_even_at_their_defaults_and_no_others() {
    let page = json!({"tasks": [], "nextPageToken": "", "pageSize": 0, "totalSize": 0});
    assert_eq!(rewritten::<ListTasksResponse>(json!({})), page);
    assert_eq!(rewritten::<ListTasksRequest>(json!({"pageToken": "", "contextId": "", "status": 0})), json!({}));
}

#[test]
fn keeps_optional_fields_that_are_set_to_zero() {
    let request = json!({"historyLength": 0, "includeArtifacts": false});
    assert_eq!(rewritten::<ListTasksRequest>(request.clone()), request);
}

#[test]
fn reads_proto_names_nulls_enum_numbers_and_unknown_fields() {
    let lenient = json!({"message_id": "m", "role": 1, "task_id": "", "contextId": null, "extensions": null,
        "kind": {"any": [1]}, "parts": [{"text": "", "media_type": "a/b", "raw": null, "data": null, "filename": ""}]});
    let strict = json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "", "mediaType": "a/b"}]});
    assert_eq!(rewritten::<Message>(lenient), strict);
    assert!(from_json::<StreamResponse>(r#"{"task": null, "status\u005fupdate": {}, "later": 1}"#).is_ok());
}

#[test]
fn reads_integers_in_every_spelling() {
    for spelling in ["50", "50.0", "5e1", r#""50""#, r#""5e1""#] {
        let request: ListTasksRequest = from_json(&format!(r#"{{"pageSize": {spelling}}}"#)).unwrap();
        assert_eq!(request.page_size, Some(50), "{spelling}");
    }
    for spelling in ["1.5", "2147483648", r#""""#, r#""NaN""#, "true", "[1]"] {
        let error = from_json::<ListTasksRequest>(&format!(r#"{{"pageSize": {spelling}}}"#)).unwrap_err();
        assert_eq!(error.field(), Some("pageSize"), "{spelling}");
    }
}

#[test]
fn reads_both_base64_alphabets_with_or_without_padding() {
    for spelling in ["+/8=", "+/8", "-_8=", "-_8", "+/\r\n8=\n"] {
        assert_eq!(rewritten::<Part>(json!({"raw": spelling})), json!({"raw": "+/8="}));
    }
}

#[test]
fn reads_any_offset_and_writes_utc() {
    for (read, written) in [
        ("2025-10-28T10:30:00Z", "2025-10-28T10:30:00.000Z"),
        ("2025-10-28T12:30:00.5+02:00", "2025-10-28T10:30:00.500Z"),
        ("2025-10-28T10:30:00.123456+00:00", "2025-10-28T10:30:00.123456Z"),
        ("2025-10-28t10:30:00.1234567z", "2025-10-28T10:30:00.123456700Z"),
        ("2025-10-28T10:30:00.123", "2025-10-28T10:30:00.123Z"),
    ] {
        assert_eq!(rewritten::<Timestamp>(json!(read)), json!(written));
    }
}

#[test]
fn data_and_metadata_keep_their_digits_and_their_order() {
    let part = r#"{"data":{"z":123456789012345678901234567890,"a":1.10,"e":1E400},"metadata":{"b":-0.0,"a":1}}"#;
    assert_eq!(serde_json::to_string(&from_json::<Part>(part).unwrap()).unwrap(), part);
    assert_eq!(from_json::<Part>(r#"{"data":null}"#).unwrap(), Part::data(Value::Null));
}

#[test]
fn data_loses_its_line_breaks_and_nothing_else() {
    let data: Json = "{\r\n  \"a\": \" b\\n \",\n\t\"c\": [\r1\n]\n}".parse().unwrap();
    assert_eq!(data.as_str(), r#"{"a": " b\n ","c": [1]}"#);
}

#[test]
fn errors_name_the_field() {
    for (message, field) in [
        (json!({"parts": [{"text": "a"}, {"raw": "!"}]}), "message.parts[1].raw"),
        (json!({"parts": [{"text": "a", "url": "b"}]}), "message.parts[0]"),
        (json!({"parts": [{"kind": "file", "file": {}}]}), "message.parts[0]"),
        (json!({"parts": [["text"]]}), "message.parts[0]"),
        (json!({"parts": {}}), "message.parts"),
        (json!({"role": "user"}), "message.role"),
        (json!({"role": 3}), "message.role"),
        (json!({"messageId": 7}), "message.messageId"),
        (json!({"metadata": [1]}), "message.metadata"),
    ] {
        let error = from_json::<SendMessageRequest>(&json!({"message": message}).to_string()).unwrap_err();
        assert_eq!((error.kind(), error.field()), (ErrorKind::InvalidParams, Some(field)), "{error}");
    }
    assert_eq!(from_json::<Message>(r#"{"role": 9, "#).unwrap_err().kind(), ErrorKind::Parse);
    assert!(from_json::<StreamResponse>(r#"{"task": {}, "message": {}}"#).is_err());
    assert!(from_json::<StreamResponse>("{}").is_err());
}

#[test]
fn nesting_is_counted_outside_strings_only() {
    assert!(!nests_deeper_than(br#"[[{"a":"[[[\"[[\\"}],[[]],[[]]]"#, 3));
    assert!(nests_deeper_than(br#"[[{"a":"\\","b":[]}]]"#, 3));
}

#[test]
fn a_card_with_every_field_reads_back_the_same() {
    let scopes = json!({"read": "Reads"});
    let oauth = |flows| json!({"oauth2SecurityScheme": {"description": "d", "flows": flows, "oauth2MetadataUrl": "m"}});
    let card = json!({
        "name": "n", "description": "d", "version": "1", "documentationUrl": "", "iconUrl": "i",
        "supportedInterfaces": [{"url": "u", "protocolBinding": "GRPC", "tenant": "t", "protocolVersion": "1.0"}],
        "provider": {"url": "u", "organization": "o"},
        "capabilities": {"streaming": false, "pushNotifications": true, "extendedAgentCard": false,
            "extensions": [{"uri": "u", "description": "d", "required": true, "params": {"a": 1}}]},
        "securitySchemes": {
            "key": {"apiKeySecurityScheme": {"description": "d", "location": "header", "name": "X"}},
            "http": {"httpAuthSecurityScheme": {"scheme": "Bearer", "bearerFormat": "JWT"}},
            "oidc": {"openIdConnectSecurityScheme": {"openIdConnectUrl": "u"}},
            "mtls": {"mtlsSecurityScheme": {}},
            "code": oauth(json!({"authorizationCode":
                {"authorizationUrl": "a", "tokenUrl": "t", "refreshUrl": "r", "scopes": {}, "pkceRequired": true}})),
            "client": oauth(json!({"clientCredentials": {"tokenUrl": "t", "scopes": scopes}})),
            "implicit": oauth(json!({"implicit": {"authorizationUrl": "a", "scopes": scopes}})),
            "password": oauth(json!({"password": {"tokenUrl": "t"}})),
            "device": oauth(json!({"deviceCode": {"deviceAuthorizationUrl": "a", "tokenUrl": "t", "scopes": scopes}})),
        },
        "securityRequirements": [{"schemes": {"code": {"list": ["read"]}, "mtls": {}}}, {}],
        "defaultInputModes": [], "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "s", "name": "s", "description": "d", "tags": [], "examples": ["e"], "inputModes": ["a/b"],
            "outputModes": ["c/d"], "securityRequirements": [{"schemes": {"key": {}}}]}],
        "signatures": [{"protected": "p", "signature": "s", "header": {"kid": "k"}}],
    });
    assert_eq!(rewritten::<AgentCard>(card.clone()), card);
}

#[test]
fn reads_security_in_its_other_spellings() {
    let expected = json!([{"schemes": {"oauth": {"list": ["read"]}}}]);
    for card in [
        r#"{"securityRequirements": [{"schemes": {"oauth": ["read"]}}]}"#,
        r#"{"securityRequirements": [{"oauth": ["read"]}]}"#,
        "\u{feff}{\"security\": [{\"oauth\": [\"read\"]}], \"securitySchemes\": {\"oauth\": {\"type\": \"oauth2\"}}}",
    ] {
        assert_eq!(json!(AgentCard::from_json(card).unwrap().security_requirements), expected);
    }
}

#[test]
fn webhook_credentials_are_sent_but_not_shown() {
    let wire = json!({"url": "u", "token": "hush", "authentication": {"scheme": "Bearer", "credentials": "hush"}});
    assert_eq!(rewritten::<TaskPushNotificationConfig>(wire.clone()), wire);
    assert!(!format!("{:?}", from_json::<TaskPushNotificationConfig>(&wire.to_string())).contains("hush"));
}
