//! Errors as gRPC statuses with rich details (§10.6).

use errand_model::Error;
use tonic::{Code, Status};
use tonic_types::StatusExt;

#[cfg(feature = "server")]
pub(crate) fn from_error(error: Error) -> Status {
    let codes = error.kind().codes();
    let code = match codes.grpc {
        "INVALID_ARGUMENT" => Code::InvalidArgument,
        "NOT_FOUND" => Code::NotFound,
        "PERMISSION_DENIED" => Code::PermissionDenied,
        "RESOURCE_EXHAUSTED" => Code::ResourceExhausted,
        "FAILED_PRECONDITION" => Code::FailedPrecondition,
        "UNIMPLEMENTED" => Code::Unimplemented,
        "UNAVAILABLE" => Code::Unavailable,
        "UNAUTHENTICATED" => Code::Unauthenticated,
        _ => Code::Internal,
    };
    let mut details = tonic_types::ErrorDetails::with_error_info(codes.reason, errand_model::ERROR_DOMAIN, []);
    if let Some(field) = error.field() {
        details.add_bad_request_violation(field, error.to_string());
    }
    if let Some(wait) = error.retry_after() {
        details.set_retry_info(Some(wait));
    }
    let mut status = Status::with_error_details(code, error.to_string(), details);
    if let Some(challenge) = error.challenge().and_then(|challenge| challenge.parse().ok()) {
        status.metadata_mut().insert("www-authenticate", challenge);
    }
    status
}

/// Classifies by the `ErrorInfo` reason, and by the code where there is none.
#[cfg(feature = "client")]
pub(crate) fn to_error(status: &Status) -> Error {
    use errand_model::ErrorKind;
    let details = status.get_error_details();
    let kind = details.error_info().and_then(|info| ErrorKind::from_reason(&info.reason));
    let kind = kind.unwrap_or(match status.code() {
        Code::InvalidArgument => ErrorKind::InvalidParams,
        Code::NotFound => ErrorKind::TaskNotFound,
        Code::FailedPrecondition | Code::Unimplemented => ErrorKind::UnsupportedOperation,
        Code::PermissionDenied => ErrorKind::Forbidden,
        Code::Unauthenticated => ErrorKind::Unauthenticated,
        Code::OutOfRange => ErrorKind::TooLarge,
        Code::ResourceExhausted => ErrorKind::Busy,
        Code::Unavailable | Code::Aborted => ErrorKind::Unavailable,
        Code::Cancelled | Code::DeadlineExceeded => ErrorKind::Disconnected,
        _ => ErrorKind::Internal,
    });
    let error =
        Error::new(kind, if status.message().is_empty() { status.code().description() } else { status.message() });
    let violation = details.bad_request().and_then(|bad| bad.field_violations.first());
    let error = violation.iter().fold(error, |error, violation| error.with_field(&violation.field));
    let challenge = status.metadata().get("www-authenticate").and_then(|challenge| challenge.to_str().ok());
    let error = challenge.into_iter().fold(error, Error::with_challenge);
    details.retry_info().and_then(|retry| retry.retry_delay).into_iter().fold(error, Error::with_retry_after)
}
