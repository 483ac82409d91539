//! ListTasks.

use errand::{
    ErrorKind::*,
    Message, Server, Task,
    TaskState::*,
    model::{ListTasksRequest, Timestamp},
};

use crate::rig::*;

everywhere!(
    lists_the_latest_first_through_each_filter,
    pages_hold_while_tasks_are_added,
    shows_artifacts_and_history_only_as_asked,
    a_page_of_large_tasks_is_cut_short,
    bad_parameters_are_named,
);

fn all() -> ListTasksRequest {
    ListTasksRequest::default()
}

async fn listed(rig: &Rig, request: ListTasksRequest) -> Vec<String> {
    let page = rig.list_tasks(request).await.unwrap();
    assert_eq!((page.total_size as usize, page.page_size, &*page.next_page_token), (page.tasks.len(), 50, ""));
    page.tasks.iter().map(|task| task.history[0].text()).collect()
}

async fn lists_the_latest_first_through_each_filter(setup: Setup) {
    let (rig, context) = (setup.start().await, "a & b/é+");
    let asked = rig.task(Message::user("ask").in_context(context)).await;
    rig.task(Message::user("fail").in_context(context)).await;
    rig.task("echo").await;
    rig.working("hold").await;
    rig.task(Message::user("answer").in_task(asked.id)).await;
    assert_eq!(listed(&rig, all()).await, ["ask", "hold", "echo", "fail"]);
    assert_eq!(listed(&rig, ListTasksRequest { status: Some(Completed), ..all() }).await, ["ask", "echo"]);
    assert_eq!(listed(&rig, ListTasksRequest { status: Some(Working), ..all() }).await, ["hold"]);
    let in_context = ListTasksRequest { context_id: Some(context.into()), ..all() };
    assert_eq!(listed(&rig, in_context.clone()).await, ["ask", "fail"]);
    assert_eq!(listed(&rig, ListTasksRequest { status: Some(Failed), ..in_context }).await, ["fail"]);

    let tasks = rig.list_tasks(all()).await.unwrap().tasks;
    let just_after = |time: Timestamp| time.to_string().replace('Z', "001Z").parse().unwrap();
    for since in tasks.iter().flat_map(|task| task.status.timestamp).flat_map(|time| [time, just_after(time)]) {
        let expected = tasks.iter().filter(|task| task.status.timestamp >= Some(since)).count();
        assert_eq!(
            listed(&rig, ListTasksRequest { status_timestamp_after: Some(since), ..all() }).await.len(),
            expected
        );
    }
}

async fn pages_hold_while_tasks_are_added(setup: Setup) {
    let rig = setup.start().await;
    for number in 0..7 {
        rig.task(number.to_string()).await;
    }
    let (mut request, mut pages) =
        (ListTasksRequest { page_size: Some(3), include_artifacts: Some(true), ..all() }, Vec::new());
    while pages.is_empty() || !request.page_token.is_empty() {
        let page = rig.list_tasks(request.clone()).await.unwrap();
        pages.push(page.tasks.iter().map(Task::text).collect::<String>());
        request.page_token = page.next_page_token;
        rig.task("newer").await;
    }
    assert_eq!(pages, ["654", "321", "0"]);
}

async fn shows_artifacts_and_history_only_as_asked(setup: Setup) {
    let rig = setup.start().await;
    rig.task(Message::user("echo").in_task(rig.task("ask").await.id)).await;
    for (include_artifacts, history_length, expected) in
        [(None, None, (0, 3)), (Some(true), Some(1), (1, 1)), (Some(false), Some(0), (0, 0))]
    {
        let task =
            &rig.list_tasks(ListTasksRequest { include_artifacts, history_length, ..all() }).await.unwrap().tasks[0];
        assert_eq!((task.artifacts.len(), task.history.len()), expected);
    }
}

async fn a_page_of_large_tasks_is_cut_short(setup: Setup) {
    let rig = setup.with(|agent| Server::new(agent).limits(|limits| limits.request_bytes = 50_000)).await;
    rig.task("bulk 60").await;
    rig.task("bulk 60").await;
    let page = rig.list_tasks(ListTasksRequest { include_artifacts: Some(true), ..all() }).await.unwrap();
    assert_eq!((page.tasks.len(), page.total_size, page.next_page_token.is_empty()), (1, 2, false));
    assert_eq!(listed(&rig, all()).await.len(), 2);
}

async fn bad_parameters_are_named(setup: Setup) {
    let rig = setup.start().await;
    for (request, field) in [
        (ListTasksRequest { page_size: Some(0), ..all() }, "pageSize"),
        (ListTasksRequest { page_size: Some(101), ..all() }, "pageSize"),
        (ListTasksRequest { history_length: Some(-1), ..all() }, "historyLength"),
        (ListTasksRequest { page_token: "abc_def".into(), ..all() }, "pageToken"),
    ] {
        assert_eq!(refused(rig.list_tasks(request).await, InvalidParams).field(), Some(field));
    }
}
