//! The examples that use tools. The model is scripted and the search a mock. The sandbox, files and commands are real.

use std::path::Path;

use serde_json::json;

use super::web::searxng;
use crate::support::assert_has;
use crate::support::dialects::Says;
use crate::support::example::{Example, calls, says};

async fn with_search(name: &str, script: Vec<(&'static str, Says)>) -> Example {
    let search = searxng().await;
    let text = format!(
        "{}tools: {{web_search: {{searxng: '{}'}}}}",
        Example::text(name),
        search.url
    );
    Example::run_in(Path::new("."), &text, script).await
}

fn search() -> Says {
    calls("web_search", json!({"query": "rain"}))
}

fn code(code: &str) -> Says {
    calls("code_interpreter", json!({"code": code}))
}

#[tokio::test]
async fn the_literature_reviews_sources_reach_the_writer() {
    let script = vec![
        ("scholarly", search()),
        ("scholarly", says("PAPERS")),
        ("Compare", says("GAPS")),
        ("journal", says("REVIEW")),
    ];
    let example = with_search("literature", script).await;
    assert_has(
        example.sent_to("journal")[0],
        &["https://weather.test/rain", "PAPERS", "GAPS"],
        &["\"tools\""],
    );
    assert_eq!(example.report.output(), "REVIEW");
}

#[tokio::test]
#[ignore = "components: needs bubblewrap and matplotlib"]
async fn components_the_chart_ends_in_a_png_drawn_from_the_transformers_file() {
    let draw = "import csv, matplotlib.pyplot as plot\nrows = list(csv.DictReader(open('data.csv')))\n\
        plot.bar([row['month'] for row in rows], [int(row['mm']) for row in rows])\nplot.savefig('chart.png')";
    let script = vec![
        ("Search", search()),
        ("Search", says("Jan 80, Feb 60")),
        (
            "Tidy",
            code("open('data.csv', 'w').write('month,mm\\nJan,80\\nFeb,60\\n')"),
        ),
        ("Tidy", says("It is in data.csv.")),
        ("Draw", code(draw)),
        ("Draw", says("January is wetter.")),
    ];
    let example = with_search("chart", script).await;
    let [_, chart] = example.report.artefacts() else {
        panic!("{}", example.sent[5])
    };
    assert_eq!(
        (chart.name(), chart.media_type(), &chart.bytes()[..4]),
        ("chart.png", "image/png", &b"\x89PNG"[..])
    );
    assert!(chart.size() > 3000);
}

#[tokio::test]
#[ignore = "components: needs bubblewrap and Python"]
async fn components_the_research_hybrid_searches_calculates_and_writes() {
    let to = |transfer| calls(transfer, json!({}));
    let script = vec![
        ("Pass each", to("transfer_to_research")),
        ("Look the", search()),
        ("Look the", to("transfer_to_analyst")),
        ("Run the", code("print('mean', (80 + 60) / 2)")),
        ("Run the", to("transfer_to_writer")),
        ("You are writer", says("REPORT")),
    ];
    let example = with_search("research", script).await;
    assert_eq!(
        example.report.path().to_string(),
        "router -> research -> analyst -> writer"
    );
    assert_has(&example.sent[5], &["Jan 80", "mean 70.0"], &[]);
}

#[tokio::test]
#[ignore = "components: needs Python"]
async fn components_the_coding_loop_ends_when_the_real_tests_pass() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("kata")).unwrap();
    for file in ["kata/slug.py", "kata/test_slug.py"] {
        std::fs::copy(
            format!("{}/examples/{file}", env!("CARGO_MANIFEST_DIR")),
            folder.path().join(file),
        )
        .unwrap();
    }
    let edit = |old: &str, new: &str| {
        calls(
            "project_edit",
            json!({"path": "slug.py", "old": old, "new": new}),
        )
    };
    let script = [
        says("It looks fine to me."),
        edit("return title", "return title.lower()"),
        says("Lowered."),
        edit("title.lower()", "'-'.join(title.lower().split())"),
        says("Joined."),
    ];
    let script = script
        .into_iter()
        .map(|says| ("You maintain", says))
        .collect();
    let example = Example::run_in(folder.path(), &Example::text("until_tests_pass"), script).await;
    assert_has(&example.sent[1], &["Call a tool before you answer"], &[]);
    assert_has(
        &example.sent[3],
        &["'hello  big world' != 'hello-big-world'"],
        &[],
    );
    assert_eq!(
        (example.report.output(), example.report.path().len()),
        ("Joined.", 3)
    );
}

#[tokio::test]
#[ignore = "components: needs mcp-server-time"]
async fn components_the_clock_calls_a_third_partys_server() {
    let convert = |zone: &str| {
        calls(
            "time_convert_time",
            json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": zone}),
        )
    };
    let script = vec![
        ("zones", convert("Asia/Tokyo")),
        ("zones", convert("Nowhere/Land")),
        ("zones", says("21:00")),
    ];
    let example = Example::run("clock", script).await;
    assert_has(
        &example.sent[0]["tools"],
        &["time_get_current_time", "source_timezone"],
        &[],
    );
    assert_has(
        &example.sent[2]["messages"],
        &["T21:00:00+09:00", "Invalid timezone"],
        &[],
    );
}
