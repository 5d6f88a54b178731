//! A stored run as a tree and as a page.

use serde_json::{Value, json};

use crate::scene::{DESK, Scene, python};
use crate::text::assert_has;

const HOSTILE: &str = "</pre><script>document.title='x'</script><img src=x>";

async fn page_of(team: &str) -> Scene {
    let scene = Scene::new(team).await;
    scene
        .run(&["run", "team.yaml", HOSTILE, "--run-id", "r"])
        .await
        .exits(0);
    scene
        .run(&["show", "r", "--html", "run.html"])
        .await
        .exits(0);
    scene
}

#[tokio::test]
async fn the_tree_and_the_page_say_why_and_keep_text_as_text() {
    let scene = page_of(
        &DESK
            .replace("tech]", "'<tech>']")
            .replace("tech:", "'<tech>':"),
    )
    .await;
    let tree = scene.run(&["show", "r"]).await.exits(0).stdout;
    assert_has(
        tree,
        &[
            "2. billing (chosen by triage among 2: about a charge)  [1 call, 100 tokens in, 10 out, $0.00012,",
            "answer: You are refunded.",
        ],
        &[],
    );
    let page = std::fs::read_to_string(scene.path("run.html")).unwrap();
    assert_has(
        page,
        &[
            "<q>about a charge</q>",
            "What it was shown",
            "say Refund it.",
        ],
        &["<script", "<img", "<tech>", "could not be made"],
    );
}

#[tokio::test]
#[ignore = "components: needs Chromium"]
async fn components_the_page_is_legible_in_chromium_light_and_dark_with_3_agents_and_with_40() {
    let three = DESK
        .replace(", tech]", "]")
        .replace("  tech: {description: Errors.}\n", "");
    let chain: String = (1..40)
        .map(|at| {
            format!(
                "  agent_{at}: {{instructions: say {at}, then: agent_{}}}\n",
                at + 1
            )
        })
        .collect();
    let spokes: String = (1..40)
        .map(|at| format!("  desk_{at}: {{description: Desk., instructions: say Done.}}\n"))
        .collect();
    let targets: Vec<String> = (1..40).map(|at| format!("desk_{at}")).collect();
    let star = format!(
        "agents:\n  hub: {{instructions: call transfer_to_desk_20, handoffs: {}}}\n{spokes}",
        json!(targets)
    );
    for (team, nodes, lit) in [
        (three, 3, 3),
        (
            format!("agents:\n{chain}  agent_40: {{instructions: say Done.}}"),
            40,
            40,
        ),
        (star, 40, 2),
    ] {
        let scene = page_of(&team).await;
        let looks: Value = python("look.py", &[scene.path("run.html").to_str().unwrap()])
            .await
            .parse()
            .unwrap();
        for (look, is_dark) in [(&looks["light"], false), (&looks["dark"], true)] {
            let expected = json!({"nodes": nodes, "lit": lit, "visits": lit, "request": HOSTILE, "dark": is_dark, "faults": []});
            assert_eq!(*look, expected);
        }
    }
}
