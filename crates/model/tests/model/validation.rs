//! Media types and versions.

use errand_model::*;
use serde_json::json;

#[test]
fn media_types_match_whatever_their_case_and_parameters() {
    for (a, b) in
        [("text/plain", "Text/Plain; charset=utf-8"), ("image/*", "image/png"), ("*/*", "a/b"), ("text", "text/csv")]
    {
        assert!(media_types_overlap(a, b) && media_types_overlap(b, a), "{a} {b}");
    }
    for (a, b) in [("text/plain", "text/html"), ("image/*", "text/plain"), ("text", "image/png"), ("", "a/b")] {
        assert!(!media_types_overlap(a, b), "{a} {b}");
    }
}

#[test]
fn a_chosen_skills_modes_replace_the_agents() {
    let card = json!({"defaultInputModes": ["text/plain"], "skills": [{"id": "see", "inputModes": ["image/*"]}, {"id": "talk"}]});
    let card = AgentCard::from_json(&card.to_string()).unwrap();
    for (skill, media_type, taken) in [
        (None, "image/png", true),
        (None, "audio/wav", false),
        (Some("see"), "image/png", true),
        (Some("see"), "text/plain", false),
        (Some("talk"), "image/png", false),
    ] {
        let mut request = SendMessageRequest::from(Part::text("").with_media_type(media_type));
        request.message.metadata = Metadata::new(&json!({"skillId": skill})).ok();
        assert_eq!(card.check_modes(&request).is_ok(), taken, "{skill:?} {media_type}");
    }
}

#[test]
fn a_patch_number_does_not_count_in_a_version() {
    assert!(same_version("1.0.1", "1.0"));
    assert!(["1.1", "1", "1.01", "0.3", ""].iter().all(|version| !same_version(version, "1.0")));
}

#[test]
fn json_that_passes_through_must_be_unicode() {
    let check = |data: &str| SendMessageRequest::from(Part::data(data.parse::<Json>().unwrap())).check_json(64);
    for whole in [r#""\ud83d\uDE00""#, r#""\\ud83d""#, r#"{"\u00e9\\": "é\n"}"#] {
        assert_eq!(check(whole), Ok(()), "{whole}");
    }
    for half in [r#""\ud83d""#, r#"{"\ude00": 1}"#, r#""\\\ud83d\u0041""#, r#"["\ud83d", "\ude00"]"#] {
        assert_eq!(check(half).unwrap_err().field(), Some("message.parts[0].data"), "{half}");
    }
    assert!(from_json::<Part>(r#"{"text": "\ud83d"}"#).unwrap_err().to_string().contains("surrogate"));
}

#[test]
fn the_latest_time_that_protobuf_has_is_read() {
    assert!("9999-12-31T23:59:59.999999999Z".parse::<Timestamp>().unwrap() > Timestamp::now());
}
