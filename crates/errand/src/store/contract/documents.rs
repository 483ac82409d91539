//! The checks on documents.

use errand_model::TaskId;

use crate::store::{Changes, Document, Store};

pub(super) async fn check(store: &dyn Store) {
    let (prefix, start) = (TaskId::generate(), store.documents(0).await.expect("documents").revision);
    let document = |key: &str, value: Option<&str>| Document {
        key: format!("contract/{prefix}/{key}"),
        value: value.map(|value| value.parse().expect("JSON")),
    };
    let since = async |after| {
        let mut changes = store.documents(after).await.expect("documents");
        changes.documents.sort_by(|a, b| a.key.cmp(&b.key));
        changes
    };
    let set =
        async |seen, changes: &[Document]| store.set_documents(seen, changes.into()).await.expect("set_documents");

    let first = [document("a", Some(r#"{"z":"\u0000é","a":1.50}"#)), document("b\0é", Some("2"))];
    assert!(set(start, &first).await);
    assert_eq!(since(start).await, Changes { revision: start + 1, documents: first.to_vec() });

    let deletion = [document("a", None)];
    assert!(!set(start, &deletion).await && !set(start + 2, &deletion).await, "a writer out of step is refused");
    assert_eq!(since(start + 1).await, Changes { revision: start + 1, documents: vec![] });

    let (one, other) = tokio::join!(set(start + 1, &deletion), set(start + 1, &deletion));
    assert!(one != other, "one of two writers wins");
    assert_eq!(since(start + 1).await, Changes { revision: start + 2, documents: deletion.to_vec() });
    assert_eq!(since(start).await.documents, [deletion[0].clone(), first[1].clone()]);
}
