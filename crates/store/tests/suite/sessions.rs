use std::time::Duration;

use handoff_runtime::testing::{say, transfer};
use handoff_runtime::{Edge, Limits, NextTurn, Part, Request, Runtime, Topology};

use crate::support::{Place, agent, assert_says, naming};

on_both!(
    the_active_agent_and_the_conversation_outlive_the_process_and_are_their_owners_alone,
    turns_take_place_one_at_a_time_and_one_without_an_answer_is_left_out,
    an_attachment_is_stored_once,
);

fn turn(text: &str) -> Request {
    Request::new(text).owner("ana").session("s")
}

async fn the_active_agent_and_the_conversation_outlive_the_process_and_are_their_owners_alone(
    place: Place,
) {
    let agents = || [agent("a").handoff("b"), agent("b")];
    let model = naming()
        .on("a", [transfer("b")])
        .on("b", [say("Which order?")]);
    place
        .runtime(agents(), &model)
        .await
        .run(turn("Refund me."))
        .await
        .unwrap();
    assert_eq!(
        place
            .runtime(agents(), &model)
            .await
            .run(turn("1234"))
            .await
            .unwrap()
            .path()
            .to_string(),
        "b"
    );
    assert_eq!(
        model.requests_of("b")[1].text(),
        "Refund me.\nWhich order?\n1234"
    );

    place
        .runtime(agents(), &model)
        .await
        .run(turn("Hello.").owner("eve"))
        .await
        .unwrap();
    assert_eq!(model.requests_of("a")[1].text(), "Hello.");
    let afresh = Topology::builder()
        .agents(agents())
        .next_turn(NextTurn::Entry)
        .build()
        .unwrap();
    let afresh = Runtime::builder(afresh)
        .model(model.clone())
        .store(place.open().await)
        .build()
        .unwrap();
    assert_eq!(
        afresh.run(turn("More.")).await.unwrap().path().to_string(),
        "a"
    );
    assert_says(model.requests_of("a")[2].text(), "1234");
}

async fn turns_take_place_one_at_a_time_and_one_without_an_answer_is_left_out(place: Place) {
    let model = naming().latency(Duration::from_millis(20));
    let (one, two) = (
        place.runtime([agent("a")], &model).await,
        place.runtime([agent("a")], &model).await,
    );
    let (first, second) = tokio::join!(one.run(turn("X")), two.run(turn("X")));
    first.and(second).unwrap();
    one.run(turn("LOST").run_id("lost").limits(Limits::new().calls(0)))
        .await
        .unwrap_err();
    one.run(turn("Y")).await.unwrap();
    assert_eq!(model.requests()[2].text(), "X\na\nX\na\nY");
    assert_says(
        one.resume("lost").await.unwrap_err(),
        "session `s` has gone on",
    );

    let asking = place
        .runtime(
            [agent("a").then(Edge::to("b").approval()), agent("b")],
            &model,
        )
        .await;
    asking.run(turn("Z").run_id("paused")).await.unwrap_err();
    assert_says(
        one.run(turn("W")).await.unwrap_err(),
        "has a turn that is paused, run `paused`",
    );
}

async fn an_attachment_is_stored_once(place: Place) {
    let (model, picture) = (naming(), Part::image("image/png", [7; 300_000]));
    let runtime = place
        .runtime([agent("a").then("b"), agent("b")], &model)
        .await;
    for request in [
        turn("One."),
        turn("Two."),
        Request::new("Apart.").owner("ana"),
    ] {
        runtime.run(request.part(picture.clone())).await.unwrap();
    }
    runtime.run(turn("Three.")).await.unwrap();
    let handoff_runtime::Message::User(parts) = &model.requests()[7].messages()[0].clone() else {
        panic!()
    };
    assert_eq!(parts[1], picture);
    assert!((400_000..450_000).contains(&place.content().await.len()));
}
