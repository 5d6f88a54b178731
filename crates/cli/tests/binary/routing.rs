//! `handoff eval`, and what `check` says of descriptions.

use serde_json::json;

use crate::scene::Scene;
use crate::text::assert_has;

/// The model picks whichever agent a request names before a colon.
const TEAM: &str = "agents:
  triage: {instructions: pick, handoffs: [billing, {to: tech, approval: true}]}
  billing: {description: Charges., instructions: call transfer_to_refunds, handoffs: [refunds]}
  tech: {description: Errors.}
  refunds: {description: Refunds., instructions: say Done.}";
const CASES: &str = "input,expect\nbilling: twice,billing\n\"billing: it, <b>crashed</b>\",tech\ntech: slow,tech\nweather,\n";

#[tokio::test]
async fn only_the_first_choice_is_asked_for_and_every_form_of_a_file_gives_the_same() {
    let scene = Scene::new(TEAM).await;
    scene.write("cases", CASES);
    let table = scene
        .run(&[
            "eval",
            "team.yaml",
            "cases",
            "--html",
            "out.html",
            "--min-accuracy",
            "75%",
        ])
        .await
        .exits(0)
        .stdout;
    let said = [
        "accuracy 75.0% (3 of 4; 95% interval 30.1% to 95.4%)",
        "   50%      2  tech",
        "1 for tech went to billing\n  tech: Errors.\n  billing: Charges.\n  > billing: it,",
        "4 calls",
    ];
    assert_has(table, &said, &[]);
    assert_has(
        std::fs::read_to_string(scene.path("out.html")).unwrap(),
        &["title=\"1 for tech went to billing\"", "&lt;b&gt;"],
        &["<b>crashed"],
    );
    assert_eq!(scene.model.received().len(), 4);
    scene
        .run(&["eval", "team.yaml", "cases", "--min-accuracy", "0.8"])
        .await
        .exits(1);

    let expected = json!([{"expect": null, "got": null, "count": 1}, {"expect": "billing", "got": "billing", "count": 1},
        {"expect": "tech", "got": "billing", "count": 1}, {"expect": "tech", "got": "tech", "count": 1}]);
    for form in [
        "\u{feff}My cases;;\r\n;;\r\nNote;Expect; INPUT\r\nx;Billing ;billing: twice\r\n;tech;\"billing: it\r\ncrashed\"\r\n\r\n;tech;tech: slow\r\n;;weather\r\n;;",
        "{\"input\": \"billing: a\", \"expect\": \"billing\"}\n\n{\"Input\": \"billing: b\", \"expect\": \"tech\"}\n{\"input\": \"tech: c\", \"expect\": \"tech\"}\n{\"input\": \"d\", \"expect\": null}",
    ] {
        scene.write("cases", form);
        let found = scene
            .run(&["eval", "team.yaml", "cases", "--json"])
            .await
            .exits(0)
            .json();
        assert_eq!(
            (&found["cases"], &found["accuracy"], &found["confusion"]),
            (&json!(4), &json!(0.75), &expected)
        );
    }
}

#[tokio::test]
async fn a_bad_row_is_named_by_its_line_and_a_budget_ends_it_with_what_was_found() {
    let scene = Scene::new(TEAM).await;
    for (cases, words) in [
        (
            "input,expect\n\nok,tech\n\nlate,biling",
            "cases:5: `biling` is not a handoff of `triage` (did you mean `billing`?)",
        ),
        (
            "input,expect\nit, crashed,tech",
            "cases:2: this row has more cells than the header",
        ),
        (
            "{\"input\": \"a\"}\n{",
            "cases:1: this row has no `expect`\ncases:2: this row is not JSON",
        ),
        (
            "input,expect\nok,tech\nExported on Monday",
            "cases:3: this row has no cell for `expect`",
        ),
        ("text,label\na,b", "cases has no cases"),
    ] {
        scene.write("cases", cases);
        assert_has(
            scene
                .run(&["eval", "team.yaml", "cases"])
                .await
                .exits(2)
                .stderr,
            &[words],
            &[],
        );
    }
    scene.write("cases", CASES);
    let found = scene
        .run(&[
            "eval",
            "team.yaml",
            "cases",
            "--json",
            "--max-calls",
            "2",
            "--concurrency",
            "1",
        ])
        .await
        .exits(3)
        .json();
    assert_eq!(
        (
            &found["cases"],
            &found["errors"][1]["line"],
            scene.model.received().len()
        ),
        (&json!(2), &json!(5), 2)
    );

    scene.write("cases", "input,expect\nbilling: money back,refunds");
    assert_eq!(
        scene
            .run(&["eval", "team.yaml", "cases", "--json", "--whole-path"])
            .await
            .exits(0)
            .json()["accuracy"],
        1.0
    );
}

#[tokio::test]
async fn check_warns_of_descriptions_that_cannot_be_told_apart() {
    let scene = Scene::new(&TEAM.replace("Errors.", "The charges.")).await;
    let checked = scene.run(&["check", "team.yaml", "--json"]).await.exits(0);
    assert_eq!(
        checked.json()["doubts"][0]["agents"],
        json!(["billing", "tech"])
    );
    assert_has(
        checked.stderr,
        &["warning: `triage` chooses between `billing` and `tech`"],
        &[],
    );
}
