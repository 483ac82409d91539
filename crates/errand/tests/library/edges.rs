//! Input just within a limit works, and input just past it is refused. A size that a server can be given is lowered.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Json, Router, body::Body, routing::post};
use errand::{
    Client,
    ErrorKind::*,
    Hosted, Limits, MemoryStore, Message, SendMessageRequest, Server,
    TaskState::*,
    Turn,
    keys::{KeyType, Trust, sha256_hex},
    model::{ListTasksRequest, TaskId},
    push::{DELIVERIES_EXTENSION, Receiver},
};
use futures_util::{StreamExt, stream};
use http::Request;
use serde_json::{Value, json};
use tokio::time::sleep;
use tower::ServiceExt;

use crate::{
    access::{keys, new_key},
    http::{USUAL, exchange},
    rig::*,
    script::{self, Probe},
    webhooks::mount,
};

const LIMIT: usize = 1_000_000;
/// Room for the ids and the field names around some text.
const SLACK: usize = 2000;

fn server(limits: impl FnOnce(&mut Limits)) -> Server {
    Server::new(script::hosted("script", &Default::default())).store(MemoryStore::new()).limits(limits)
}

async fn in_process(limits: impl FnOnce(&mut Limits)) -> Client {
    server(limits).test().await.unwrap().client()
}

/// A message that its task holds once, and does not answer with.
fn kept(size: usize) -> Message {
    Message::user(format!("fail {}", "x".repeat(size)))
}

#[tokio::test]
async fn a_task_takes_messages_and_output_up_to_its_size() {
    let client = in_process(|limits| limits.task_bytes = LIMIT).await;
    assert_eq!(said(&client.task(kept(LIMIT - SLACK)).await), "Broken");
    refused(client.send(kept(LIMIT)).await, TooLarge);
    // An echo holds its text twice.
    assert_eq!(client.task("x".repeat((LIMIT - SLACK) / 2)).await.status.state, Completed);
    assert!(said(&client.task("x".repeat(LIMIT / 2)).await).contains("task size limit"));
}

#[tokio::test]
async fn what_is_gathered_from_several_tasks_is_held_to_a_size() {
    for (size, fit) in [((LIMIT - SLACK) / 2, 2), (LIMIT / 2, 1)] {
        let client = in_process(|limits| (limits.task_bytes, limits.request_bytes) = (LIMIT, LIMIT)).await;
        let both = [client.task(kept(size).in_context("c")).await.id, client.task(kept(size).in_context("c")).await.id];
        let page = client.list_tasks(ListTasksRequest::default()).await.unwrap();
        assert_eq!((page.tasks.len(), page.next_page_token.is_empty()), (fit, fit == 2));
        let referring = Message { reference_task_ids: both.into(), ..Message::user("references") };
        assert_eq!(client.send(referring).await.unwrap().into_task().is_none(), fit == 2);
        let told = client.send(Message::user("context").in_context("c")).await.unwrap();
        assert_eq!(told.text().matches("fail").count(), fit);
    }
}

#[tokio::test]
async fn the_memory_store_forgets_only_past_its_capacity() {
    for (size, is_kept) in [(LIMIT / 2 - SLACK, true), (LIMIT / 2, false)] {
        let client = server(|_| {}).store(MemoryStore::with_capacity(LIMIT)).test().await.unwrap().client();
        let oldest = client.task(kept(size)).await.id;
        client.task(kept(size)).await;
        assert_eq!(client.get_task(oldest).await.is_ok(), is_kept);
    }
}

#[tokio::test]
async fn a_client_takes_a_reply_or_a_followed_task_up_to_its_size() {
    let client = Client::builder().reply_bytes(LIMIT).connect(&listen(server(|_| {})).await).await.unwrap();
    client.task(kept(LIMIT - SLACK)).await;
    refused(client.send(kept(LIMIT)).await, TooLarge);
    let followed = async |thousands: usize| client.follow(format!("bulk {thousands}")).await?.finish().await;
    followed((LIMIT - SLACK) / 1000).await.unwrap();
    refused(followed(LIMIT / 1000 + 1).await, TooLarge);
}

#[tokio::test]
async fn a_caller_has_half_of_the_bytes_in_flight_and_small_requests_besides() {
    let probe = Arc::<Probe>::default();
    let server = Server::new(script::hosted("script", &probe)).store(MemoryStore::new());
    let server = server.limits(|limits| (limits.request_bytes, limits.in_flight_bytes) = (LIMIT, 4 * LIMIT));
    let url = listen(server.auth("keys", keys(&["a", "b"]))).await;
    let caller = async |key| Client::builder().retries(0).api_key(key).connect(&url).await.unwrap();
    let (full, other) = (caller("a-key").await, caller("b-key").await);
    let hold = async |size: usize| {
        let client = full.clone();
        let sent = tokio::spawn(async move { client.send(format!("recorded {}", "x".repeat(size))).await });
        tokio::select! {
            () = probe.reached.take() => Ok(()),
            sent = sent => sent.unwrap().map(drop),
        }
    };
    for _ in 0..2 {
        hold(LIMIT - SLACK).await.unwrap();
    }
    // Up to 64 KiB of each of those two may not have been counted.
    let more = [hold(64 << 10).await, hold(64 << 10).await, hold(64 << 10).await];
    refused(more.into_iter().collect::<Result<(), _>>(), Busy);
    hold((64 << 10) - SLACK).await.unwrap();
    other.task(kept(LIMIT - SLACK)).await;
}

#[tokio::test]
async fn a_caller_gets_its_rate_and_no_more() {
    let (client, began, mut answered) = (in_process(|limits| limits.caller_rate = Some(20)).await, Instant::now(), 0);
    while client.get_task("none").await.unwrap_err().kind() == TaskNotFound && answered < 1000 {
        answered += 1;
    }
    assert!((20.0..=21.0 + 20.0 * began.elapsed().as_secs_f64()).contains(&f64::from(answered)), "{answered}");
}

#[tokio::test]
async fn strangers_have_a_quota_for_each_address_or_network() {
    let open = server(|limits| limits.caller_turns = Some(1)).public_url("https://agents.invalid");
    let open = open.allow_anonymous().trust_proxy("127.0.0.1").listen("127.0.0.1:0").bind().await.unwrap();
    let address = open.address().to_string();
    tokio::spawn(open.serve());
    for (from, status) in [
        ("192.0.2.1", 200),
        ("192.0.2.1", 429),
        ("192.0.2.2", 200),
        ("2001:db8::1", 200),
        ("2001:db8::ffff:0:0:1", 429),
        ("2001:db8:0:1::1", 200),
    ] {
        let (headers, body) =
            (format!("{USUAL}X-Forwarded-For: {from}\r\n"), json!(SendMessageRequest::from("hold").immediately()));
        assert_eq!(
            exchange(&address, "POST /message:send", &headers, &body.to_string()).await.status,
            status,
            "{from}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_has_thirty_seconds_and_one_more_for_each_16_kib() {
    let router: Router = server(|_| {}).public_url("http://127.0.0.1").allow_anonymous().router().await.unwrap();
    for (early, wait, status) in [(0, 29, 200), (0, 31, 400), (10, 39, 200), (10, 41, 400)] {
        let late = async move {
            sleep(Duration::from_secs(wait)).await;
            json!(SendMessageRequest::from("echo")).to_string()
        };
        let body = stream::iter([" ".repeat(early << 14)]).chain(stream::once(late)).map(Ok::<_, std::io::Error>);
        let request = Request::post("/message:send").header("content-type", "application/json");
        let request = request.header("a2a-version", "1.0").body(Body::from_stream(body)).unwrap();
        assert_eq!(router.clone().oneshot(request).await.unwrap().status(), status, "{early} {wait}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_keeps_making_progress_gets_a_hundred_times_its_reruns() {
    let dying = async |turn: Turn| {
        let task = turn.start().await?;
        let deaths = task.state().map_or(Ok(0), |state| state.parse::<u32>())?;
        task.save(json!(deaths + 1))?;
        Ok(if deaths < task.text().parse()? { task.abort("Dead") } else { task.complete() })
    };
    let client = Server::new(Hosted::new("dying", "", dying).with_reruns(1)).test().await.unwrap().client();
    assert_eq!([client.task("100").await.status.state, client.task("101").await.status.state], [Completed, Failed]);
}

#[tokio::test]
async fn an_extensions_parameters_nest_up_to_the_limit() {
    let client = in_process(|_| {}).await;
    let id = client.task("echo").await.id;
    let call = async |depth: usize| {
        let params = json!({"id": id, "more": (1..depth).fold(json!(1), |inner, _| json!([inner]))});
        client.call_method(DELIVERIES_EXTENSION, "tasks/deliveries", &params).await
    };
    call(64).await.unwrap();
    refused(call(65).await, TooLarge);
}

#[tokio::test(start_paused = true)]
async fn a_receiver_waits_two_seconds_for_a_task_and_takes_a_signature_up_to_its_age() {
    let (key, url) = (new_key(KeyType::Es256), "https://hooks.invalid");
    let (receiver, mut events) = Receiver::new(url);
    let receiver =
        receiver.with_token("t").verify(Trust::default().keys([key.verifying_key().unwrap()]), Client::builder());
    tokio::spawn(async move { while events.next().await.is_some() {} });
    let patient = receiver.clone().with_max_age(Duration::from_secs(900));
    for (receiver, age, expected_after, status) in [
        (&receiver, 0, 1990, 204),
        (&receiver, 0, 2010, 404),
        (&receiver, 295, 0, 204),
        (&receiver, 301, 0, 401),
        (&patient, 895, 0, 204),
        (&patient, 901, 0, 401),
    ] {
        let (id, issued) = (TaskId::generate(), jsonwebtoken::get_current_timestamp() - age);
        let body = json!({"task": {"id": id}}).to_string();
        let claims = json!({
            "aud": url, "iat": issued, "exp": issued + 300, "jti": id, "taskId": id, "deliveryId": "w.1",
            "request_body_sha256": sha256_hex(body.as_bytes()),
        });
        let request = Request::post("/").header("a2a-notification-token", "t");
        let request = request.header("errand-signature", key.sign_jwt(&claims).unwrap()).body(Body::from(body));
        let expect = async {
            sleep(Duration::from_millis(expected_after)).await;
            receiver.expect(id);
        };
        let (answer, ()) = tokio::join!(receiver.router::<()>().oneshot(request.unwrap()), expect);
        assert_eq!(answer.unwrap().status(), status, "{age} {expected_after}");
    }
}

#[tokio::test]
async fn a_search_for_an_agent_tries_five() {
    let usable = format!("{}/.well-known/agent-card.json", listen(server(|_| {})).await);
    let search = async move |Json(asked): Json<Value>| {
        let unusable = asked["query"]["text"].as_str().unwrap().parse().unwrap();
        let entries = vec![json!({"identifier": "a", "data": {}}); unusable].into_iter();
        let entries = entries.chain([json!({"identifier": "b", "type": errand::catalog::AGENT_CARD, "url": usable})]);
        Json(json!({"results": entries.take(asked["pageSize"].as_u64().unwrap() as usize).collect::<Vec<_>>()}))
    };
    let catalog = Client::builder().catalog(&mount(|_| Router::new().fallback(post(search))).await).unwrap();
    assert_eq!(catalog.find("4").await.unwrap().card().name, "script");
    catalog.find("5").await.unwrap_err();
}
