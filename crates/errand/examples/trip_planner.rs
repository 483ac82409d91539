//! A planner that hands a trip to three agents at once, and then has one of them refine its result.

use errand::{Client, Delegate, Hosted, MemoryStore, Message, Outcome, Result, Server, TaskState, Turn};

async fn flights(turn: Turn) -> Result<Outcome> {
    let task = turn.start().await?;
    // The question goes through the planner to its caller, and the answer comes back the same way.
    if task.task().is_none() {
        return Ok(task.ask("Where do you fly from?"));
    }
    let flight = format!("{} to {}, 08:15", task.text(), task.first_message().text());
    task.artifact("flight").finish_with(flight).await?;
    Ok(task.complete())
}

async fn hotels(turn: Turn) -> Result<Outcome> {
    let task = turn.start().await?;
    // A refinement is a new task, whose artifact keeps the name of the one that it improves on.
    let earlier = task.referenced_tasks().await?.pop().and_then(|mut earlier| earlier.artifacts.pop());
    let (name, hotel) = match earlier {
        Some(earlier) => (earlier.name.clone().unwrap_or_default(), format!("{}, {}", earlier.text(), task.text())),
        None => ("hotel".into(), format!("Three nights in central {}", task.text())),
    };
    task.artifact(name).finish_with(hotel).await?;
    Ok(task.complete())
}

async fn sights(turn: Turn) -> Result<Outcome> {
    let task = turn.start().await?;
    task.artifact("sights").finish_with(format!("A walk through old {}", task.text())).await?;
    Ok(task.complete())
}

/// It runs again from the top after a question. Each step that was done then gives the same result at once.
async fn plan(turn: Turn, [flights, hotels, sights]: [Delegate; 3]) -> Result<Outcome> {
    let task = turn.start().await?;
    let city = task.first_message().text();
    let (flight, hotel, sights) = tokio::try_join!(
        task.delegate("flight", &flights, &*city),
        task.delegate("hotel", &hotels, &*city),
        task.delegate("sights", &sights, &*city),
    )?;
    let wish = Message::user("in a quiet room").referring_to(hotel.into_task().ok_or("no hotel")?.id);
    let hotel = task.delegate("quieter hotel", &hotels, wish).await?;
    for artifact in
        [flight, hotel, sights].into_iter().filter_map(|done| done.into_task()).flat_map(|done| done.artifacts)
    {
        task.artifact(artifact.name.unwrap_or_default()).finish_with(artifact.parts).await?;
    }
    Ok(task.complete())
}

async fn serve(server: Server) -> Result<String> {
    let server = server.store(MemoryStore::new()).listen("127.0.0.1:0").bind().await?;
    let url = server.url().to_owned();
    tokio::spawn(server.serve());
    Ok(url)
}

/// Plans a trip, and shows each question and result.
pub async fn trip(from: &str, to: &str, mut show: impl FnMut(String)) -> Result<()> {
    let others = serve(Server::hosting([
        Hosted::new("flights", "Finds flights", flights),
        Hosted::new("hotels", "Finds hotels", hotels),
        Hosted::new("sights", "Suggests sights", sights),
    ]))
    .await?;
    let delegates = ["flights", "hotels", "sights"].map(|name| Delegate::new(format!("{others}/agents/{name}")));
    let planner = Hosted::new("planner", "Plans a trip", move |turn| plan(turn, delegates.clone()));
    let planner = Client::connect(&serve(Server::new(planner)).await?).await?;

    let mut task = planner.send(to).await?.into_task().ok_or("no task")?;
    while task.status.state == TaskState::InputRequired {
        show(format!("{} {from}", task.status.message.unwrap_or_default().text()));
        task = planner.send(Message::user(from).in_task(task.id)).await?.into_task().ok_or("no task")?;
    }
    task.artifacts
        .iter()
        .for_each(|artifact| show(format!("{}: {}", artifact.name.as_deref().unwrap_or_default(), artifact.text())));
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    trip("Oslo", &std::env::args().nth(1).unwrap_or("Lisbon".into()), |line| println!("{line}")).await
}
