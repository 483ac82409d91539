//! Extensions: activation, profiles and methods.

use errand::{Error, ErrorKind::*, Extensible, Extension, ExtensionData, Hosted, Invocation, Message, Server, Turn};
use serde_json::{Value, json};

use crate::rig::*;

everywhere!(
    an_extension_acts_only_when_it_is_activated,
    a_required_extension_has_to_be_activated,
    typed_data_passes_only_while_active,
    a_failing_extension_fails_only_its_own_call
);

const URI: &str = "https://extensions.invalid/short/v1";

fn short() -> Extension {
    let count = async |call: Invocation| {
        let tasks = call.client().list_tasks(Default::default()).await?.total_size;
        Ok(json!({"tasks": tasks, "given": call.params::<Value>()?["given"]}))
    };
    Extension::new(URI, "Keeps messages short").with_method("tasks/count", count).with_profile(|request| {
        if request.message.text().len() > 4 { Err(Error::invalid("message", "is too long")) } else { Ok(()) }
    })
}

async fn an_extension_acts_only_when_it_is_activated(setup: Setup) {
    let rig = setup.with(|agent| Server::new(agent.with_extension(short()))).await;
    let active = rig.client.clone().with_extension(URI).with_extension("https://extensions.invalid/unknown");
    rig.task("lengthy").await;
    refused(active.send("lengthy").await, InvalidParams);
    assert_eq!(active.send("who").await.unwrap().text(), format!("anonymous [{URI:?}] true"));
    let counted = rig.call_method(URI, "tasks/count", &json!({"given": "é"})).await.unwrap();
    assert_eq!(counted.parse::<Value>().unwrap(), json!({"tasks": 1, "given": "é"}));
    refused(rig.call_method(URI, "tasks/other", &json!({})).await, MethodNotFound);
}

async fn a_required_extension_has_to_be_activated(setup: Setup) {
    let rig = setup.with(|agent| Server::new(agent.with_extension(short().required()))).await;
    refused(rig.client.clone().with_extension(URI.replace("v1", "v2")).send("echo").await, ExtensionSupportRequired);
    assert_eq!(rig.client.clone().with_extension(URI).task("echo").await.text(), "echo");
}

#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Length {
    most: u32,
}

impl ExtensionData for Length {
    const URI: &'static str = URI;
}

async fn typed_data_passes_only_while_active(setup: Setup) {
    let double = async |turn: Turn| {
        let (given, task) = (turn.extension_data::<Length>(), turn.start().await?);
        let Ok(given) = given else { return Ok(task.reject(given.unwrap_err().to_string())) };
        let doubled = Length { most: given.map_or(0, |own| own.most * 2) };
        task.artifact("out").with_extension_data(&doubled).finish_with(doubled.most.to_string()).await?;
        Ok(task.complete())
    };
    let rig =
        setup.with(|_| Server::new(Hosted::new("double", "", double).with_extension(Extension::new(URI, "")))).await;
    let (active, message) =
        (rig.client.clone().with_extension(URI), || Message::user("x").with_extension_data(&Length { most: 2 }));

    let artifact = &active.task(message()).await.artifacts[0];
    assert_eq!(
        (artifact.extension_data().unwrap(), &*artifact.extensions),
        (Some(Length { most: 4 }), &[URI.to_owned()][..])
    );
    let artifact = &rig.task(message()).await.artifacts[0];
    assert_eq!((artifact.extension_data::<Length>().unwrap(), &*artifact.text()), (None, "0"));

    let metadata = errand::model::Metadata::new(&json!({URI: {"most": "two"}})).ok();
    assert!(
        said(&active.task(Message { metadata, ..message() }).await).starts_with(&format!("{URI}: most: invalid type"))
    );
}

async fn a_failing_extension_fails_only_its_own_call(setup: Setup) {
    let broken = Extension::new(URI, "")
        .with_profile(|_| panic!("a secret"))
        .with_method("panic", async |_| -> Result<(), Error> { panic!("a secret") })
        .with_method("hang", |_| std::future::pending::<Result<(), Error>>());
    let rig = setup.with(|agent| Server::new(agent.with_extension(broken))).await;
    let others = async {
        assert!(!refused(rig.call_method(URI, "panic", &json!({})).await, Internal).to_string().contains("secret"));
        refused(rig.client.clone().with_extension(URI).send("echo").await, Internal);
        assert_eq!(rig.task("echo").await.text(), "echo");
    };
    let nothing = json!({});
    tokio::select! { biased; answer = rig.call_method(URI, "hang", &nothing) => panic!("{answer:?}"), () = others => {} }
}
