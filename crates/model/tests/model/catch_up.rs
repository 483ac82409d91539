//! Working out missed events from a snapshot.

use errand_model::*;
use serde_json::{Value, json};

fn task(state: TaskState, parts: Value) -> Task {
    from_json(&json!({"status": {"state": state}, "artifacts": [{"artifactId": "a", "parts": parts}]}).to_string())
        .unwrap()
}

fn texts(texts: &[&str]) -> Value {
    texts.iter().map(|text| json!({"text": text})).collect()
}

fn missed(known: Value, state: TaskState, snapshot: Value) -> Value {
    let outline = |event| match event {
        StreamResponse::ArtifactUpdate(update) => json!([update.append, update.artifact.parts]),
        status => json!(status.state()),
    };
    task(TaskState::Working, known).events_until(&task(state, snapshot)).into_iter().map(outline).collect()
}

#[test]
fn only_new_text_is_given_however_each_side_splits_it() {
    for (known, snapshot, rest) in [
        (&["aé"][..], &["aébc"][..], &["bc"][..]),
        (&["abc"], &["a", "", "b", "c", "d", "e"], &["d", "e"]),
        (&["a", "b", "c"], &["ab", "cd"], &["d"]),
    ] {
        assert_eq!(missed(texts(known), TaskState::Working, texts(snapshot)), json!([[true, texts(rest)]]));
    }
    assert_eq!(missed(texts(&["ab"]), TaskState::Completed, texts(&["a", "b", ""])), json!(["TASK_STATE_COMPLETED"]));
}

#[test]
fn a_changed_artifact_is_replaced() {
    for snapshot in [texts(&["ax"]), json!([{"raw": "YWI="}])] {
        assert_eq!(missed(texts(&["ab"]), TaskState::Working, snapshot.clone()), json!([[false, snapshot]]));
    }
}

#[test]
fn a_snapshot_that_lags_counts_only_once_the_task_is_at_rest() {
    assert_eq!(missed(texts(&["ab"]), TaskState::Working, texts(&["a"])), json!([]));
    assert_eq!(
        missed(texts(&["ab"]), TaskState::Failed, texts(&["a"])),
        json!([[false, texts(&["a"])], "TASK_STATE_FAILED"])
    );
}

#[test]
fn the_order_of_keys_in_data_does_not_count() {
    let mut reordered = task(TaskState::Working, json!([]));
    reordered.artifacts[0].parts.push(Part::data(r#"{"b": 2, "a": 1}"#.parse::<Json>().unwrap()));
    assert_eq!(task(TaskState::Working, json!([{"data": {"a": 1, "b": 2}}])).events_until(&reordered), []);
}
