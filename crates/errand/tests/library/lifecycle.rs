//! Messages, tasks and their eight states.

use std::time::Duration;

use errand::{
    ErrorKind::*,
    Message, Part, SendMessageRequest, SendMessageResponse, Server, StreamResponse,
    TaskState::*,
    model::{GetTaskRequest, Json, Role},
};

use crate::rig::*;

everywhere!(
    every_kind_of_part_comes_back_unchanged,
    a_reply_is_a_message_and_no_task,
    a_reply_completes_a_task_that_exists,
    each_ending_has_its_state_and_its_reason,
    errors_and_panics_fail_the_task_and_stay_private,
    an_answer_continues_the_same_task,
    history_length_keeps_the_latest_messages,
    returning_immediately_does_not_wait_for_a_silent_agent,
    cancel_stops_the_run_and_can_be_repeated,
    cancel_leaves_time_to_an_agent_that_watches_for_it,
    messages_are_refused_by_running_ended_and_unknown_tasks,
    an_inbox_takes_messages_mid_run,
    a_turn_past_its_time_fails,
    a_message_on_record_can_still_get_a_reply_or_a_task,
);

async fn every_kind_of_part_comes_back_unchanged(setup: Setup) {
    let rig = setup.start().await;
    // Protobuf has only doubles.
    let data = if setup.binding == Some(errand::Binding::Grpc) {
        r#"{"z":12,"a":1.1}"#
    } else {
        r#"{"z":12345678901234567890123,"a":1.10}"#
    };
    let parts = vec![
        Part::text("héllo\r\n\u{2028}\0\"日本語\""),
        Part::raw((0..=255).collect::<Vec<u8>>()).with_filename("a b.bin").with_media_type("application/octet-stream"),
        Part::url("https://files.invalid/a?b=c"),
        Part::data(data.parse::<Json>().unwrap()),
        Part::data(serde_json::Value::Null),
    ];
    let task = rig.task(parts.clone()).await;
    assert_eq!((task.status.state, &task.artifacts[0].parts, &task.history[0].parts), (Completed, &parts, &parts));
    assert_eq!(
        (&task.history[0].task_id, &task.history[0].context_id),
        (&Some(task.id.clone()), &Some(task.context_id.clone()))
    );
    assert_eq!(rig.get_task(&task.id).await.unwrap(), task);
}

async fn a_reply_is_a_message_and_no_task(setup: Setup) {
    let rig = setup.start().await;
    let SendMessageResponse::Message(reply) = rig.send("reply hi").await.unwrap() else { panic!("a task") };
    assert_eq!(
        (reply.text(), reply.role, reply.task_id, reply.context_id.is_some()),
        ("hi".into(), Role::Agent, None, true)
    );
    let streamed = rest_of(rig.stream("reply hi").await.unwrap()).await;
    assert!(matches!(&streamed[..], [errand::StreamResponse::Message(only)] if only.text() == "hi"), "{streamed:?}");
    assert_eq!(rig.list_tasks(Default::default()).await.unwrap().total_size, 0);
}

async fn a_reply_completes_a_task_that_exists(setup: Setup) {
    let rig = setup.start().await;
    let task = rig.task(Message::user("reply done").in_task(rig.task("ask").await.id)).await;
    assert_eq!((task.status.state, said(&task)), (Completed, "done".into()));
}

async fn each_ending_has_its_state_and_its_reason(setup: Setup) {
    let rig = setup.start().await;
    for (verb, state, reason) in [
        ("ask", InputRequired, "Which?"),
        ("auth", AuthRequired, "Sign in"),
        ("reject", Rejected, "No"),
        ("fail", Failed, "Broken"),
    ] {
        let task = rig.task(verb).await;
        assert_eq!((task.status.state, said(&task)), (state, reason.into()));
        assert_eq!(rig.get_task(&task.id).await.unwrap(), task);
        assert_eq!(fold(&rest_of(rig.stream(verb).await.unwrap()).await).status.state, state);
    }
}

async fn errors_and_panics_fail_the_task_and_stay_private(setup: Setup) {
    let rig = setup.start().await;
    for verb in ["error", "early-error", "panic"] {
        let task = rig.task(verb).await;
        assert_eq!(task.status.state, Failed);
        assert!(!format!("{task:?}").contains("secret"));
    }
    assert_eq!(rig.task("still here").await.text(), "still here");
}

async fn an_answer_continues_the_same_task(setup: Setup) {
    let rig = setup.start().await;
    let first = rig.task("ask").await;
    let elsewhere = Message::user("blue").in_task(&first.id).in_context("another");
    assert_eq!(refused(rig.send(elsewhere).await, InvalidParams).field(), Some("message.contextId"));
    assert_eq!(rig.get_task(&first.id).await.unwrap(), first);
    rig.task(Message::user("auth").in_task(&first.id).in_context(&first.context_id)).await;
    let last = rig.task(Message::user("blue").in_task(&first.id)).await;
    assert_eq!((&last.id, &last.context_id, last.status.state), (&first.id, &first.context_id, Completed));
    assert_eq!(
        last.history.iter().map(Message::text).collect::<Vec<_>>(),
        ["ask", "Which?", "auth", "Sign in", "blue"]
    );
}

async fn history_length_keeps_the_latest_messages(setup: Setup) {
    let rig = setup.start().await;
    let mut answer = SendMessageRequest::from(Message::user("blue").in_task(rig.task("ask").await.id));
    answer.configuration.history_length = Some(1);
    let task = rig.task(answer).await;
    assert_eq!(task.history.iter().map(Message::text).collect::<Vec<_>>(), ["blue"]);
    for (history_length, count) in [(None, 3), (Some(0), 0), (Some(2), 2), (Some(99), 3)] {
        let found = rig.get_task(GetTaskRequest { history_length, ..(&task.id).into() }).await.unwrap();
        assert_eq!(found.history.len(), count);
    }
    let mut streamed = SendMessageRequest::from("echo");
    streamed.configuration.history_length = Some(0);
    assert_eq!(fold(&rest_of(rig.stream(streamed).await.unwrap()).await).history, []);
}

async fn returning_immediately_does_not_wait_for_a_silent_agent(setup: Setup) {
    let rig = setup.start().await;
    let task = rig.task(SendMessageRequest::from("late-reply").immediately()).await;
    assert_eq!((task.status.state, rig.get_task(&task.id).await.unwrap()), (Submitted, task.clone()));
    let events = rig.subscribe(&task.id).await.unwrap();
    rig.probe.step.give(1);
    let done = fold(&rest_of(events).await);
    assert_eq!((done.status.state, said(&done)), (Completed, "late".into()));
}

async fn cancel_stops_the_run_and_can_be_repeated(setup: Setup) {
    let rig = setup.start().await;
    let (id, events) = rig.working("hold").await;
    let canceled = rig.cancel_task(&id).await.unwrap();
    assert_eq!((canceled.status.state, &fold(&rest_of(events).await).status), (Canceled, &canceled.status));
    rig.probe.over.take().await;
    assert_eq!(rig.cancel_task(&id).await.unwrap(), canceled);
    assert_eq!(rig.cancel_task(rig.task("ask").await.id).await.unwrap().status.state, Canceled);
    refused(rig.cancel_task(rig.task("echo").await.id).await, TaskNotCancelable);
}

async fn cancel_leaves_time_to_an_agent_that_watches_for_it(setup: Setup) {
    let rig = setup.start().await;
    let (id, _events) = rig.working("tidy").await;
    rig.probe.reached.take().await;
    let canceled = rig.cancel_task(&id).await.unwrap();
    rig.probe.step.give(1);
    rig.probe.over.take().await;
    assert_eq!((rig.probe.reached.count(), rig.get_task(&id).await.unwrap()), (1, canceled));
}

async fn messages_are_refused_by_running_ended_and_unknown_tasks(setup: Setup) {
    let rig = setup.start().await;
    for id in [rig.working("hold").await.0, rig.task("echo").await.id] {
        refused(rig.send(Message::user("more").in_task(&id)).await, UnsupportedOperation);
        refused(rig.stream(Message::user("more").in_task(&id)).await, UnsupportedOperation);
        assert_eq!(rig.get_task(&id).await.unwrap().history.len(), 1);
    }
    for id in ["unknown", "a/b:cancel?c#d %2F+é"] {
        refused(rig.send(Message::user("more").in_task(id)).await, TaskNotFound);
        assert!(refused(rig.get_task(id).await, TaskNotFound).to_string().contains(id));
        refused(rig.cancel_task(id).await, TaskNotFound);
        refused(rig.subscribe(id).await, TaskNotFound);
    }
    assert_eq!(rig.probe.runs(), 2);
}

async fn an_inbox_takes_messages_mid_run(setup: Setup) {
    let rig = setup.with(|agent| Server::new(agent.with_inbox())).await;
    let (id, events) = rig.working("inbox").await;
    let task = rig.task(Message::user("psst").in_task(id)).await;
    assert_eq!((task.text(), task.history.len(), rig.probe.runs()), ("psst".into(), 2, 1));
    assert_eq!(rest_of(events).await.len(), 2, "the artifact and the ending, without the caller's message");
}

async fn a_turn_past_its_time_fails(setup: Setup) {
    let rig = setup.with(|agent| Server::new(agent.with_timeout(Duration::from_millis(30)))).await;
    for verb in ["hold", "late-reply", "spin"] {
        let task = rig.task(verb).await;
        assert_eq!((task.status.state, said(&task)), (Failed, "The turn passed its time limit of 30ms.".into()));
        rig.probe.over.take().await;
    }
}

async fn a_message_on_record_can_still_get_a_reply_or_a_task(setup: Setup) {
    let rig = setup.start().await;
    for (text, events, tasks) in [("recorded reply", 1, 0), ("recorded task", 4, 1)] {
        let request = SendMessageRequest::from(text);
        let go_on = async {
            rig.probe.reached.take().await;
            assert_eq!(rig.list_tasks(Default::default()).await.unwrap().total_size, 0);
            rig.probe.step.give(1);
        };
        let (streamed, ()) = tokio::join!(async { rest_of(rig.stream(request.clone()).await.unwrap()).await }, go_on);
        let sent = StreamResponse::from(rig.send(request).await.unwrap());
        assert_eq!((streamed.len(), rig.list_tasks(Default::default()).await.unwrap().total_size), (events, tasks));
        assert!(sent == streamed[0] || sent == StreamResponse::Task(fold(&streamed)));
    }

    let (request, client) = (SendMessageRequest::from("recorded reply"), rig.client.clone());
    let first = tokio::spawn({
        let request = request.clone();
        async move { client.task(request).await }
    });
    rig.probe.reached.take().await;
    let shown = rig.task(request.immediately()).await;
    assert_eq!(rig.get_task(&shown.id).await.unwrap(), shown);
    rig.probe.step.give(1);
    assert_eq!(said(&first.await.unwrap()), "late", "a task that a caller has seen stays one");
}
