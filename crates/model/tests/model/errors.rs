//! The error table and the errors' JSON forms.

use std::time::Duration;

use errand_model::{Error, ErrorKind, ErrorKind::*};
use serde_json::json;

#[test]
fn the_protocols_errors_have_the_specifications_codes() {
    for (kind, codes) in [
        (TaskNotFound, (-32001, "NOT_FOUND", 404)),
        (TaskNotCancelable, (-32002, "FAILED_PRECONDITION", 400)),
        (PushNotificationNotSupported, (-32003, "FAILED_PRECONDITION", 400)),
        (UnsupportedOperation, (-32004, "FAILED_PRECONDITION", 400)),
        (ContentTypeNotSupported, (-32005, "INVALID_ARGUMENT", 400)),
        (InvalidAgentResponse, (-32006, "INTERNAL", 500)),
        (ExtendedAgentCardNotConfigured, (-32007, "FAILED_PRECONDITION", 400)),
        (ExtensionSupportRequired, (-32008, "FAILED_PRECONDITION", 400)),
        (VersionNotSupported, (-32009, "FAILED_PRECONDITION", 400)),
    ] {
        assert_eq!((kind.codes().json_rpc, kind.codes().grpc, kind.codes().http), codes);
    }
}

#[test]
fn every_error_survives_both_wire_forms() {
    assert_eq!(Error::from_wire(&Error::new(Unreachable, "").to_status()).kind(), Unavailable);
    for kind in ErrorKind::ALL.iter().filter(|kind| **kind != Unreachable) {
        let error = Error::new(*kind, "why").with_field("a.b").with_retry_after(Duration::from_secs(2));
        assert_eq!(Error::from_wire(&error.to_json_rpc()), error);
        assert_eq!(Error::from_wire(&error.to_status()), error);
    }
}

#[test]
fn other_servers_errors_are_classified_by_reason_and_then_by_code() {
    let info = json!([{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "TASK_NOT_CANCELABLE"}]);
    for (wire, kind) in [
        (json!({"code": 409, "details": info}), TaskNotCancelable),
        (json!({"code": -32001, "data": "gone"}), TaskNotFound),
        (json!({"code": -32603}), Internal),
        (json!({"code": 400}), InvalidParams),
        (json!({"code": -32050}), Internal),
        (json!("text"), Internal),
    ] {
        assert_eq!(Error::from_wire(&wire).kind(), kind, "{wire}");
    }
}

#[test]
fn an_error_never_echoes_a_whole_request() {
    assert!(Error::invalid("é".repeat(100_000), "is long").to_json_rpc().to_string().len() < 5000);
}
