//! The researcher, the concierge and the lead scorer, against servers that refuse whatever they do not expect. Each is
//! killed in every one of its requests, and resumed.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use axum::response::Response;
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::mock::{self, Mock, Received};
use crate::scene::{Ended, KEY, Scene, send, until};

/// What is wrong with a request, if anything is.
type Answer = Result<Value, String>;

fn ensure(holds: bool, what: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(what.into()) }
}

/// One request to the model.
struct Asked<'a> {
    system: &'a str,
    /// The latest words of the user.
    user: &'a str,
    /// What tools have given since.
    results: Vec<&'a str>,
    tools: String,
}

impl<'a> Asked<'a> {
    fn of(request: &'a Received) -> Result<Self, String> {
        ensure(
            request.headers["authorization"] == format!("Bearer {KEY}"),
            "the model's key",
        )?;
        let messages = request.body["messages"].as_array().ok_or("no messages")?;
        let text = |message: &'a Value| message["content"].as_str().unwrap_or_default();
        let calls: usize = messages
            .iter()
            .filter_map(|message| message["tool_calls"].as_array())
            .map(Vec::len)
            .sum();
        ensure(
            calls
                == messages
                    .iter()
                    .filter(|message| message["role"] == "tool")
                    .count(),
            "a result for each call",
        )?;
        let turn = messages
            .iter()
            .rposition(|message| message["role"] == "user")
            .ok_or("no user")?;
        Ok(Self {
            system: text(&messages[0]),
            user: text(&messages[turn]),
            results: messages[turn..]
                .iter()
                .filter(|message| message["role"] == "tool")
                .map(text)
                .collect(),
            tools: request.body["tools"].to_string(),
        })
    }
}

fn says(text: impl ToString) -> Answer {
    Ok(json!({"content": text.to_string()}))
}

fn calls(calls: &[(&str, Value)]) -> Answer {
    let call = |(at, (name, arguments)): (usize, &(&str, Value))| json!({"index": at, "id": format!("c{at}"), "function": {"name": name, "arguments": arguments.to_string()}});
    Ok(json!({"tool_calls": Vec::from_iter(calls.iter().enumerate().map(call))}))
}

struct Case {
    example: &'static str,
    model: fn(&Asked<'_>) -> Answer,
    api: fn(&Received) -> Answer,
    /// The flags and the request of each run.
    runs: &'static [&'static [&'static str]],
    /// The most requests that it makes at once.
    at_once: usize,
}

struct Outcome {
    reports: Vec<Value>,
    requests: Vec<Received>,
}

impl Case {
    fn respond(&self, request: &Received) -> Result<Response, String> {
        if request.uri != "/v1/chat/completions" {
            return Ok(mock::json(200, (self.api)(request)?));
        }
        let delta = (self.model)(&Asked::of(request)?)?;
        let usage =
            json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}});
        Ok(mock::events(&[
            json!({"choices": [{"index": 0, "delta": delta}]}),
            usage,
            json!("[DONE]"),
        ]))
    }

    /// The example in a folder of its own, with its model at the mock.
    async fn scene(&self, url: &str) -> Scene {
        let scene = Scene::new("")
            .await
            .with("SEARXNG_URL", url)
            .with("TRAVEL_API", url)
            .with("TRAVEL_TOKEN", "travel-token-1");
        let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
        for folder in ["prompts", "leads"] {
            std::fs::create_dir(scene.path(folder)).unwrap();
            for file in std::fs::read_dir(examples.join(folder))
                .unwrap()
                .map(Result::unwrap)
            {
                std::fs::copy(file.path(), scene.path(folder).join(file.file_name())).unwrap();
            }
        }
        let text =
            std::fs::read_to_string(examples.join(format!("{}.yaml", self.example))).unwrap();
        let model = format!(
            "model: 'openai-chat:mock', base_url: '{url}/v1', api_key_env: MODEL_KEY, price: {{input: 1, output: 2}}"
        );
        scene.write(
            "team.yaml",
            text.replace("model: \"mistral:mistral-large-latest\"", &model),
        );
        scene
    }

    /// Its process is killed while the request of this number is in flight.
    async fn play(&'static self, fatal: usize) -> Outcome {
        let refused = Arc::new(Mutex::new(Vec::new()));
        let refusals = refused.clone();
        let server = Mock::start(move |request, number| match self.respond(request) {
            Ok(_) if number == fatal => mock::stalling(&[]),
            Ok(response) => response,
            Err(fault) => {
                refusals
                    .lock()
                    .push(format!("{fault}: {} {}", request.uri, request.body));
                mock::json(400, json!({"error": {"message": fault}}))
            }
        })
        .await;
        let scene = self.scene(&server.url).await;

        let mut is_killed = false;
        let mut reports = Vec::new();
        for (number, flags) in self.runs.iter().enumerate() {
            let id = format!("r{number}");
            let mut command = [&["run", "team.yaml", "--json", "--run-id", &id], *flags].concat();
            let report = loop {
                let mut child = scene.spawn(&command);
                command = vec!["resume", &id, "--json"];
                let is_fatal =
                    async || (!is_killed && server.received().len() > fatal).then_some(true);
                if until(async || {
                    is_fatal()
                        .await
                        .or(child.try_wait().unwrap().map(|_| false))
                })
                .await
                {
                    send("KILL", &child).await;
                    child.wait().await.unwrap();
                    is_killed = true;
                    continue;
                }
                let report = Ended::of(child).await.json();
                match report["pending"][0]["kind"].as_str() {
                    Some("question") => scene.run(&["answer", &id, "2"]).await.exits(0),
                    Some("tool") => scene.run(&["approve", &id]).await.exits(0),
                    _ => break report,
                };
            };
            assert_eq!(
                (&report["status"], &*refused.lock()),
                (&json!("completed"), &Vec::new()),
                "killed in {fatal}: {report}"
            );
            assert_eq!(
                scene.run(&["replay", &id, "--json"]).await.exits(0).json()["output"],
                report["output"]
            );
            reports.push(json!({"output": report["output"], "state": report["state"], "path": report["path"], "errors": report["errors"]}));
        }
        Outcome {
            reports,
            requests: server.received(),
        }
    }

    /// Gives the outcome with no kill, which every other must match.
    async fn survives_every_kill(&'static self) -> Outcome {
        let whole = self.play(usize::MAX).await;
        let keys = |outcome: &Outcome| {
            HashSet::<_>::from_iter(
                outcome
                    .requests
                    .iter()
                    .filter_map(|request| request.headers.get("idempotency-key").cloned()),
            )
        };
        // Most of the time goes in waiting for the leases of the killed to lapse.
        let cuts = (0..whole.requests.len()).map(async |fatal| (fatal, self.play(fatal).await));
        let mut cuts = futures::stream::iter(cuts).buffer_unordered(18);
        while let Some((fatal, cut)) = cuts.next().await {
            assert_eq!(cut.reports, whole.reports, "killed in {fatal}");
            let repeated = cut.requests.len() - whole.requests.len();
            assert!(
                (1..=self.at_once).contains(&repeated),
                "killed in {fatal}, it repeated {repeated}"
            );
            assert_eq!(keys(&cut), keys(&whole));
        }
        println!(
            "{}: killed in each of {} requests",
            self.example,
            whole.requests.len()
        );
        whole
    }
}

static RESEARCHER: Case = Case {
    example: "researcher",
    runs: &[&["How are batteries recycled?"]],
    at_once: 5,
    model: |asked| {
        let topics = || (1..=17).map(|number| format!("topic-{number}."));
        let has_every_finding =
            topics().all(|topic| asked.user.contains(&format!("Found {topic}")));
        match (asked.user.strip_prefix("Search for: "), &*asked.results) {
            (Some(topic), []) => calls(&[("web_search", json!({"query": topic}))]),
            (Some(topic), [result]) if result.contains(topic) => says(format!("Found {topic}")),
            _ if asked.system.starts_with("You plan research. Today is ") => {
                says(json!({"searches": Vec::from_iter(topics())}))
            }
            _ if asked.system.starts_with("You write reports") && has_every_finding => {
                says("REPORT")
            }
            _ if asked.system.starts_with("Verify")
                && has_every_finding
                && asked.user.contains("REPORT") =>
            {
                says(json!({"unsupported": ["CLAIM"]}))
            }
            _ => Err("unexpected".into()),
        }
    },
    api: |request| {
        let topic = request
            .uri
            .split(['=', '&'])
            .find(|word| word.starts_with("topic-"))
            .ok_or("no topic")?;
        Ok(json!({"results": [{"title": topic, "url": "https://example.com", "content": topic}]}))
    },
};

#[tokio::test]
async fn the_researcher_keeps_all_17_searches() {
    let whole = RESEARCHER.survives_every_kill().await;
    assert_eq!(
        whole.reports[0]["output"],
        "REPORT\nNot supported by the findings: CLAIM"
    );
    assert_eq!(
        (whole.requests.len(), &whole.reports[0]["errors"]),
        (3 + 17 * 3, &json!([]))
    );
}

static CONCIERGE: Case = Case {
    example: "concierge",
    runs: &[
        &[
            "Lisbon, somewhere quiet",
            "--owner",
            "one",
            "--session",
            "trip",
        ],
        &[
            "Oslo, by the water",
            "--owner",
            "two/2",
            "--session",
            "trip",
        ],
        &["Book it", "--owner", "one", "--session", "trip"],
    ],
    at_once: 2,
    model: |asked| {
        ensure(
            !asked.tools.contains("\"traveller\"") && !asked.tools.contains("\"trip\""),
            "a bound argument is shown",
        )?;
        match (asked.user.split_once(", "), asked.results.len()) {
            (Some((city, wish)), 0) if asked.system.contains("none yet") => calls(&[
                ("note", json!({"text": wish})),
                (
                    "start_trip",
                    json!({"city": city, "nights": 3, "traveller": "somebody else"}),
                ),
                ("find_hotels", json!({"city": city})),
            ]),
            (Some(_), 3) => says(asked.results[2]),
            (None, 0)
                if asked.system.contains("Lisbon")
                    && asked.system.contains("- somewhere quiet")
                    && !asked.system.contains("water") =>
            {
                calls(&[("book_hotel", json!({"hotel": "h1"}))])
            }
            (None, 1) => says("Booked."),
            _ => Err("unexpected".into()),
        }
    },
    api: |request| {
        ensure(
            request.headers["authorization"] == "Bearer travel-token-1"
                && request.headers.contains_key("idempotency-key"),
            "headers",
        )?;
        let answers = HashMap::from([
            (
                r#"POST /travellers/one/trips {"city":"Lisbon","nights":3}"#,
                json!({"id": "t1", "city": "Lisbon"}),
            ),
            (
                r#"POST /travellers/two%2F2/trips {"city":"Oslo","nights":3}"#,
                json!({"id": "t2", "city": "Oslo"}),
            ),
            ("GET /hotels?city=Lisbon null", json!(["h1"])),
            ("GET /hotels?city=Oslo null", json!(["h2"])),
            (
                r#"PUT /travellers/one/trips/t1/hotel {"hotel_id":"h1"}"#,
                json!({"id": "t1", "city": "Lisbon", "hotel": "h1"}),
            ),
        ]);
        answers
            .get(&*format!(
                "{} {} {}",
                request.method, request.uri, request.body
            ))
            .cloned()
            .ok_or("unexpected".into())
    },
};

#[tokio::test]
async fn the_concierge_keeps_each_owners_trip_and_notes() {
    let reports = CONCIERGE.survives_every_kill().await.reports;
    assert_eq!(
        reports[1]["state"],
        json!({"trip": {"id": "t2", "city": "Oslo"}, "notes": ["by the water"]})
    );
    assert_eq!(
        reports[2]["state"],
        json!({"trip": {"id": "t1", "city": "Lisbon", "hotel": "h1"}, "notes": ["somewhere quiet"]})
    );
}

static LEAD_SCORER: Case = Case {
    example: "lead_scorer",
    runs: &[&["Route planning"]],
    at_once: 4,
    model: |asked| {
        ensure(
            asked.user.starts_with("Our offer: Route planning\n"),
            "no offer",
        )?;
        if let Some((_, lead)) = asked.user.split_once("The lead: ") {
            let lead: Value = lead.parse().map_err(|_| "no lead")?;
            let score = lead["staff"]
                .as_str()
                .and_then(|staff| staff.parse::<u32>().ok())
                .ok_or("no staff")?
                / 5;
            return says(
                json!({"company": lead["company"], "score": score, "reason": lead["notes"]}),
            );
        }
        let (best, choice) = asked
            .user
            .split_once("in order: ")
            .and_then(|(_, rest)| rest.split_once("\nThe choice: "))
            .ok_or("no choice")?;
        let best: Value = best.parse().map_err(|_| "no leads")?;
        says(format!(
            "Dear {}",
            best[choice.trim().parse::<usize>().map_err(|_| "no number")? - 1]["company"]
        ))
    },
    api: |_| Err("it has no API".into()),
};

#[tokio::test]
async fn the_lead_scorer_scores_each_row_and_asks_a_person() {
    let whole = LEAD_SCORER.survives_every_kill().await;
    assert_eq!(
        (&whole.reports[0]["output"], whole.requests.len()),
        (&json!("Dear \"Example Clinic\""), 5)
    );
}
