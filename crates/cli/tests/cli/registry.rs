//! Searching, exploring and listing a catalog of many agents.

use serde_json::{Value, json};

use crate::{catalog::*, rig::*};

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A server that has imported these cards, each under its `id`.
async fn listing(cards: Vec<Value>) -> Served {
    let entry = |mut own: Value| {
        let id = own.as_object_mut().unwrap().remove("id").unwrap();
        own["supportedInterfaces"] = card("", "")["supportedInterfaces"].clone();
        own["provider"] =
            json!({"organization": own["provider"].as_str().unwrap_or("Nobody"), "url": "https://example.com"});
        json!({"identifier": format!("urn:air:example.com:{}", id.as_str().unwrap()), "type": CARD_TYPE, "data": own})
    };
    let (site, served) = (Site::start().await, serve("allow_webhook = ['127.0.0.1']\n[catalog]"));
    site.put("/all.json", json!({"specVersion": "1.0", "entries": Vec::from_iter(cards.into_iter().map(entry))}));
    assert_eq!(call(&served, "POST /imports", "", json!({"url": site.at("/all.json")})).await.1["skipped"], json!([]));
    served
}

#[tokio::test(flavor = "multi_thread")]
async fn the_right_agent_is_usually_first() {
    let served = listing(lines(include_str!("../catalog/cards.jsonl"))).await;
    for queries in [include_str!("../catalog/queries.jsonl"), include_str!("../catalog/held_out.jsonl")] {
        let (mut first, mut among_three) = (0, 0);
        for query in lines(queries) {
            let place = search(&served, "", query["text"].as_str().unwrap())
                .await
                .iter()
                .position(|name| *name == query["agent"]);
            first += usize::from(place == Some(0));
            among_three += usize::from(place.is_some_and(|place| place < 3));
        }
        println!("of 50, {first} are first and {among_three} among the first three");
        assert!(first >= 35 && among_three >= 45);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn letter_case_word_forms_and_scripts_are_forgiven() {
    let cards = [
        ("en", "Reconciles invoices with a PurchaseOrder from the café"),
        ("ru", "Ещё переводит договоры"),
        ("tr", "İSTANBUL ışık faturalarını ve maaş öder"),
        ("zh", "查询天气预报和PDF文件"),
        ("de", "Straße"),
    ];
    let served = listing(cards.map(|(id, text)| json!({"id": id, "name": "x", "description": text})).into()).await;
    let queries = [
        (
            "en",
            &["INVOICING", "reconciliation", "purchase orders", "cafe", "reco", "ｉｎｖｏｉｃｅ", "the invoice"][..],
        ),
        ("ru", &["ДОГОВОРОВ", "перевод", "еще"]),
        ("tr", &["istanbul", "IŞIK", "isik", "fatura", "maaşım"]),
        ("zh", &["明天的天气怎么样", "天", "pdf"]),
        ("de", &["STRASSE"]),
    ];
    for (id, text) in queries.iter().flat_map(|(id, texts)| texts.iter().map(move |text| (id, text))) {
        assert_eq!(search(&served, "", text).await, [*id], "{text}");
    }
    assert!(search(&served, "", "zebra ?!").await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_facets_and_pages_agree() {
    let card = |number: usize| {
        json!({
            "id": format!("a{number:02}"), "name": format!("Agent {number:02}"), "description": "Reads reports",
            "provider": (["O'Hare", "West"][number % 2]),
            "capabilities": {"streaming": number < 5},
            "defaultInputModes": [(["image/*", "text/plain", "text/plain"][number % 3])],
            "skills": [{"id": format!("s{}", number % 5), "tags": ["all", format!("t{}", number % 10)]}],
        })
    };
    let served = listing((0..30).map(card).collect()).await;
    for (filter, expression, count) in [
        (json!({"tag": ["T1", "t2"]}), "tag = 'T1,t2'", 6),
        (json!({"skill": "s0", "provider": "o'hare"}), "skill=s0 and provider='o''hare'", 3),
        (json!({"mediaType": "image/png"}), "mediaType = \"image/png\"", 10),
        (
            json!({"capability": "streaming", "publisher": "example.com"}),
            "capability='streaming' AND publisherId='example.com'",
            5,
        ),
        (
            json!({"metadata.reachable": true, "type": CARD_TYPE}),
            "createdAfter > '2020-01-01' AND displayName = 'AGENT'",
            30,
        ),
        (json!({"no.such": "field"}), "updatedAfter > '2999-01-01T00:00:00Z'", 0),
    ] {
        let (mut found, mut listed, mut token) = (Vec::new(), Vec::new(), json!(""));
        while token.is_string() {
            let request = json!({"query": {"text": "report", "filter": filter}, "pageSize": 4, "pageToken": token});
            let page = call(&served, "POST /search", "", request).await.1;
            found.extend(names(&page["results"]));
            token = page["pageToken"].clone();
        }
        token = json!("");
        while let Some(next) = token.as_str() {
            let page = call(
                &served,
                &format!("GET /agents?filter={expression}&orderBy=name DESC&pageSize=4&pageToken={next}"),
                "",
                Value::Null,
            )
            .await
            .1;
            assert_eq!(page["total"], count, "{expression}: {page}");
            listed.extend(names(&page["items"]));
            token = page["pageToken"].clone();
        }
        found.sort_by(|a, b| b.cmp(a));
        assert!(found == listed && found.len() == count, "{filter}: {found:?} {listed:?}");
    }
    let request =
        json!({"query": {"filter": {"skill": "s0"}}, "resultType": {"facets": [{"field": "tags", "limit": 2}]}});
    let buckets = json!({"buckets": [{"value": "all", "count": 6}, {"value": "t0", "count": 3}], "otherCount": 3});
    assert_eq!(call(&served, "POST /explore", "", request).await.1["facets"]["tags"], buckets);

    for (request, json, cause) in [
        ("POST /search", json!({"query": {}}), "query.text"),
        ("POST /search", json!({"query": {"text": "x".repeat(4097)}}), "4096"),
        ("POST /search", json!({"query": {"text": "x", "filter": {"tag": vec!["x"; 101]}}}), "100 values"),
        ("POST /search", json!({"query": {"text": "x"}, "pageToken": "!"}), "pageToken"),
        ("POST /search", json!({"query": {"text": "x"}, "pageSize": -1}), "pageSize"),
        ("POST /explore", json!({}), "resultType"),
        ("GET /agents?filter=tags ~ x", Value::Null, "filter"),
        ("GET /agents?orderBy=score", Value::Null, "orderBy"),
        ("GET /agents?tag=x", Value::Null, "tag"),
    ] {
        let (status, error) = call(&served, request, "", json).await;
        assert!(
            status == 400
                && error["errorCode"] == "INVALID_ARGUMENT"
                && error["message"].as_str().unwrap().contains(cause),
            "{error}"
        );
    }
}
