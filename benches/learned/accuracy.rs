//! How much it decides, and how much of that rightly.

use handoff::inspect::Learn;
use handoff::store::Store;
use handoff::{ChosenBy, Request, Runtime};

use crate::data::{Embedded, Given, Row, eval, percent, rows, team};

const LEARN_EVERY: usize = 500;
const REPORT_EVERY: usize = 1000;

/// With ten examples an agent, and no model.
pub async fn examples(embedder: &Embedded) {
    let mut sum = 0.0;
    for set in ["clinc-domains", "banking", "metatool"] {
        let mut cases = rows(set, "cases");
        cases.retain(|case| case.expect.is_some());
        let builder = team(set, Given::Examples, 0.0, &[]);
        let found = eval(&builder.embedder(embedder.clone()).build().unwrap(), &cases).await;
        assert_eq!(found["usage"]["calls"], 0);

        println!("  {set}: {}", percent(&found["accuracy"]));
        sum += found["accuracy"].as_f64().unwrap();
    }
    println!("  mean: {:.2}", 100.0 * sum / 3.0);
}

async fn learning(
    set: &str,
    given: Given,
    agreement: f64,
    known: &[Row],
    embedder: &Embedded,
) -> Runtime {
    let builder = team(set, given, agreement, known).embedder(embedder.clone());
    builder
        .store(Store::in_memory().await.unwrap())
        .build()
        .unwrap()
}

/// The banking traffic, in its own order and in four others.
pub async fn stream(embedder: &Embedded) {
    let traffic = rows("banking", "traffic");
    for (given, agreement) in [
        (Given::Examples, 0.98),
        (Given::Descriptions, 0.98),
        (Given::Examples, 0.95),
    ] {
        let runtime = learning("banking", given, agreement, &traffic, embedder).await;
        println!(
            "  {given:?}, agreement {agreement}: {}",
            follow(&runtime, &traffic).await
        );
    }
    for seed in 1..=4 {
        let mut traffic = traffic.clone();
        fastrand::Rng::with_seed(seed).shuffle(&mut traffic);
        let runtime = learning("banking", Given::Examples, 0.98, &traffic, embedder).await;
        println!(
            "  Examples, agreement 0.98, shuffle {seed}: {}",
            follow(&runtime, &traffic).await
        );
    }
}

/// For each thousand requests, the share that needed no call, and the share of those that went by their label.
async fn follow(runtime: &Runtime, traffic: &[Row]) -> String {
    let mut figures = Vec::new();
    let mut foretold = String::new();
    let mut decided = 0;
    let mut agreed = 0;
    for (at, row) in traffic.iter().enumerate() {
        if at > 0 && at % LEARN_EVERY == 0 {
            let learning = Learn::new(runtime).run().await.unwrap();
            let router = &learning.routers()[0];
            let agreement = router.agreement().unwrap_or(f64::NAN);
            foretold = format!("{:.1}/{:.1}", 100.0 * router.coverage(), 100.0 * agreement);
        }

        let request = Request::new(&row.input).run_id(&at.to_string());
        let report = runtime.run(request).await.unwrap();
        let handoff = &report.handoffs()[0];
        if handoff.chosen_by() == ChosenBy::Learned {
            decided += 1;
            agreed += u32::from(Some(handoff.to()) == row.expect.as_deref());
        }

        if (at + 1) % REPORT_EVERY == 0 {
            let coverage = 100.0 * f64::from(decided) / REPORT_EVERY as f64;
            figures.push(format!(
                "{coverage:.1}/{:.1}",
                100.0 * f64::from(agreed) / f64::from(decided)
            ));
            (decided, agreed) = (0, 0);
        }
    }
    format!("{}; the last `learn` said {foretold}", figures.join(", "))
}

/// It learns from half of clinc's cases that have an agent. It is tried on the other half, and on those that have none.
pub async fn scope(embedder: &Embedded) {
    let all = rows("clinc-domains", "cases");
    let (mut traffic, mut cases): (Vec<Row>, Vec<Row>) =
        all.iter().cloned().partition(|case| case.expect.is_some());
    let out_of_scope = cases.len();
    cases.extend(traffic.split_off(traffic.len() / 2));

    for agreement in [0.98, 0.95, 0.9] {
        let runtime = learning("clinc-domains", Given::Examples, agreement, &all, embedder).await;
        for row in &traffic {
            runtime.run(&row.input).await.unwrap();
        }
        Learn::new(&runtime).run().await.unwrap();

        let outside = eval(&runtime, &cases[..out_of_scope]).await;
        let inside = eval(&runtime, &cases[out_of_scope..]).await;
        println!(
            "  agreement {agreement}: {} of those out of scope go to the model; it decides {} of the rest, {} rightly",
            percent(&outside["learned"]["out_of_scope_to_model"]),
            percent(&inside["learned"]["coverage"]),
            percent(&inside["learned"]["accuracy"]),
        );
    }
}
