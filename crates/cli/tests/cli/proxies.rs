//! Existing agents behind errand.

use errand::{Binding, Client, Message, Part, SendMessageRequest, TaskState::*};

use crate::rig::*;

#[tokio::test]
#[ignore = "needs the official SDKs: run scripts/test"]
async fn the_official_python_servers_gain_every_binding() {
    for sdk in ["python", "python_0_3"] {
        let upstream = Peer::python(sdk);
        let served = Served::start(&["--proxy", &upstream.url]);
        for binding in [Binding::JsonRpc, Binding::Rest, Binding::Grpc] {
            let client = Client::builder().binding(binding).connect(&served.url).await.unwrap();
            assert_eq!((&*client.card().name, &*client.card().skills[0].id), ("script", "script"));
            assert_eq!(client.send("reply hi").await.unwrap().text(), "hi");
            assert_eq!(fold(&rest_of(client.stream("slow 3").await.unwrap()).await).text(), "0,1,2,");
            let file = Part::raw(vec![0, 255]).with_filename("a.bin").with_media_type("application/x-a");
            assert_eq!(task(&client, file.clone()).await.artifacts[0].parts, [file]);
            let asked = task(&client, "ask").await;
            assert_eq!((asked.status.state, &*said(&asked)), (InputRequired, "Which?"));
            let done = task(&client, Message::user("blue").in_task(&asked.id)).await;
            assert_eq!((done.status.state, &*done.text(), done.history.len()), (Completed, "blue", 3), "{sdk}");
            let held = task(&client, SendMessageRequest::from("hold").immediately()).await;
            reaches(&client, &held.id, Working).await;
            assert_eq!(client.cancel_task(&held.id).await.unwrap().status.state, Canceled);
        }
        if sdk == "python" {
            let direct = Client::connect(&upstream.url).await.unwrap();
            for task in direct
                .list_tasks(Default::default())
                .await
                .unwrap()
                .tasks
                .iter()
                .filter(|own| own.history[0].text() == "hold")
            {
                reaches(&direct, &task.id, Canceled).await;
            }
        }
        assert!(!served.log().contains("WARN"), "{}", served.log());
    }
}

#[tokio::test]
async fn an_upstream_that_is_down_stops_nothing_and_is_found_later() {
    let (_port, address) = closed_port();
    let served = serve(&format!("agents.far.proxy = 'http://{address}'\nagents.near.command = ['cat']"));
    assert!(served.log().contains(&address) && served.log().contains("start it, or correct `proxy`"));
    assert_eq!(task(&agent(&served, "near").await, "hi").await.text(), "hi");
    assert_eq!(task(&agent(&served, "far").await, "hi").await.status.state, Failed);
    let _upstream = Served::start(&["--listen", &address, "--description", "Shouts", "--", "tr", "a-z", "A-Z"]);
    while agent(&served, "far").await.card().description != "Shouts" {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    assert_eq!(task(&agent(&served, "far").await, "hi").await.text(), "HI");
}
