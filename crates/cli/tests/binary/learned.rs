//! `handoff learn`, `correct` and `routers`, and a server that learns as it goes.

use serde_json::{Value, json};

use crate::mock::{self, Mock};
use crate::scene::{Scene, until};
use crate::text::assert_has;

/// The model picks whichever agent a request names before a colon.
const TEAM: &str = "  words: {provider: openai-chat, model: words, base_url: '${WORDS_URL}', price: {input: 1, output: 0}}
embedder: words
agents:
  triage: {instructions: pick, router: learned, agreement: 0.9, handoffs: [billing, tech]}
  billing: {description: Charges., instructions: say Refunded.}
  tech: {description: Errors., instructions: say Mended.}";

/// With a service whose vectors count two words.
pub async fn scene() -> (Scene, Mock) {
    let service = Mock::start(|request, _| {
        let vector = |(index, text): (usize, &Value)| {
            let count = |word| text.as_str().unwrap().matches(word).count();
            json!({"index": index, "embedding": [count("billing"), count("tech")]})
        };
        let data = Value::from_iter(
            request.body["input"]
                .as_array()
                .unwrap()
                .iter()
                .enumerate()
                .map(vector),
        );
        mock::json(200, json!({"data": data, "usage": {"prompt_tokens": 10}}))
    })
    .await;
    let url = format!("{}/v1", service.url);
    (Scene::new(TEAM).await.with("WORDS_URL", &url), service)
}

pub fn requests() -> impl Iterator<Item = (String, &'static str)> {
    let agents = ["billing", "tech"].into_iter().cycle();
    (10..40)
        .zip(agents)
        .map(|(number, agent)| (format!("{agent}: case {number}"), agent))
}

#[tokio::test]
async fn a_router_is_taught_tried_used_corrected_and_listed() {
    let (scene, _service) = scene().await;
    let said = async |arguments: &[&str]| scene.run(arguments).await.exits(0).stdout;
    assert_has(
        scene.run(&["routers"]).await.exits(0).stderr,
        &["no router has learned"],
        &[],
    );
    assert_has(
        said(&["learn", "team.yaml"]).await,
        &["version 1", "too little evidence of 90.0%"],
        &[],
    );

    let rows: String = requests()
        .map(|(input, agent)| format!("{input};{}\r\n", agent.to_uppercase()))
        .collect();
    scene.write("cases.csv", format!("\u{feff}Input;Expect\r\n{rows}"));
    let capped = scene
        .run(&["learn", "team.yaml", "cases.csv", "--max-tokens", "5"])
        .await;
    assert_has(capped.exits(3).stderr, &["--max-tokens"], &[]);
    let learning = scene
        .run(&["learn", "team.yaml", "cases.csv", "--json"])
        .await
        .exits(0)
        .json();
    let router = &learning["routers"][0];
    assert_eq!(
        (&router["examples"], &router["agreement"]),
        (&json!(32), &json!(1.0))
    );
    assert!(router["coverage"].as_f64().unwrap() > 0.8);
    assert_eq!(learning["usage"]["calls"], 1);

    assert_has(
        said(&["eval", "team.yaml", "cases.csv"]).await,
        &["decided 100.0% alone"],
        &[],
    );
    assert_eq!(scene.model.received().len(), 0);

    let run = async |id| {
        let arguments = [
            "run",
            "team.yaml",
            "tech: case 11",
            "--run-id",
            id,
            "--json",
        ];
        scene.run(&arguments).await.exits(0).json()["handoffs"][0].take()
    };
    let handoff = run("r").await;
    assert_eq!([&handoff["to"], &handoff["chosen_by"]], ["tech", "learned"]);

    let misspelt = scene.run(&["correct", "r", "--to", "biling"]).await;
    assert_has(misspelt.exits(2).stderr, &["did you mean `billing`?"], &[]);
    said(&["correct", "r", "--to", "billing", "--by", "ana"]).await;
    let why = [
        "version 2 of the learned router decided",
        "corrected: triage should have chosen billing, says ana",
    ];
    assert_has(said(&["show", "r"]).await, &why, &[]);
    assert_has(
        said(&["learn", "team.yaml"]).await,
        &["corrections: 1, cases: 30"],
        &[],
    );
    assert_eq!(run("s").await["to"], "billing");

    let listed = scene.run(&["routers", "--json"]).await.exits(0).json();
    assert_eq!(
        [
            &listed["routers"][0]["requests"],
            &listed["routers"][0]["calls_saved"]
        ],
        [2, 2]
    );
    assert_has(said(&["routers"]).await, &["CALLS SAVED", "triage"], &[]);
}

#[tokio::test]
async fn a_server_learns_on_a_schedule() {
    let (scene, _service) = scene().await;
    let (_server, url) = scene.serve(&["--learn-every", "1s"]).await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    // Says whether `triage` had to ask its model.
    let needs_call = async |text: &str| {
        let before = scene.model.received().len();
        let body = json!({"model": "team", "messages": [{"role": "user", "content": text}]});
        let sent = client
            .post(format!("{url}/v1/chat/completions"))
            .json(&body)
            .send();
        assert_eq!(sent.await.unwrap().status(), 200);
        scene.model.received().len() == before + 2
    };

    assert!(needs_call("tech: case 1").await);
    for (text, _) in requests() {
        needs_call(&text).await;
    }
    until(async || (!needs_call("tech: case 11").await).then_some(())).await;

    let storeless = scene
        .run(&[
            "serve",
            "team.yaml",
            "--learn-every",
            "1h",
            "--store",
            "off",
        ])
        .await;
    assert_has(storeless.exits(2).stderr, &["needs a store"], &[]);
    scene.set_team("agents: {a: {}}");
    let idle = scene
        .run(&["serve", "team.yaml", "--learn-every", "1h"])
        .await;
    assert_has(
        idle.exits(2).stderr,
        &["--learn-every would do nothing"],
        &[],
    );
}
