//! Topology files: what they may say, how people really save them, and what is refused.

use handoff::config::{FileError, TopologyFile};
use handoff::{Shape, Usd};
use serde_json::{Value, json};

use crate::support::assert_has;

const MODELS: &str = "models: {default: 'mistral:mistral-large-latest'}\n";

fn checked(text: &str) -> Result<Value, FileError> {
    let (topology, forecast) = TopologyFile::parse("team.yaml", text)?
        .check(100)?
        .into_inner();
    Ok(json!([topology.to_mermaid(), forecast]))
}

fn refusal(text: &str) -> String {
    checked(text).unwrap_err().to_string()
}

#[test]
fn every_problem_comes_at_once_with_its_line_an_excerpt_and_a_suggestion() {
    let text = "\
models:
  default: mistrl:large
limits: {depth: 1, cost: -1, time: soon}
agents:
  triage:
    instuctions: Route.
    handoffs: [biling, {to: tech, when: '{{ vras.x }}'}]
    then: one
  billing: {description: Bills., model: fast}
  billing: {description: Again.}
  tech: {until: never}
  one: {then: two}
  two:
";
    insta::assert_snapshot!(refusal(text));
}

#[test]
fn a_wrong_value_is_named_with_what_it_should_be() {
    for (agent, words) in [
        (
            "{handoffs: [{to: a, context: lsat}]}",
            "did you mean `last`?",
        ),
        ("{handoffs: [{context: last}]}", "has no `to`"),
        ("{must_handoff: maybe}", "true or false"),
        ("{limits: {tokens: '200,000'}}", "digits only"),
        ("{limits: {depth: 1e10}}", "from 0 to 4294967295"),
        ("{limits: {cost: .inf}}", "not a number of dollars"),
        ("{limits: {cost: }}", "`cost` has no value"),
        ("{limits: {warn_at: 80}}", "give 0 to 1"),
        ("{limits: {pool: nope}}", "no pool `nope`"),
        ("{tools: [calculater]}", "did you mean `calculator`?"),
        ("{description: [a, b]}", "single value"),
        ("{output: {{ a.output }} }", "template has no quotes"),
        ("Just text", "must be a map"),
        ("{when_unsure: model}", "would do nothing"),
    ] {
        assert_has(
            refusal(&format!("{MODELS}agents:\n  a: {agent}\n")),
            &[words, "team.yaml:3:"],
            &[],
        );
    }
    assert_has(refusal(""), &["has no `agents`"], &[]);
    assert_has(
        refusal("agents:\n\ta: {}\n"),
        &["not valid YAML", "team.yaml:2"],
        &[],
    );
    assert_has(
        refusal("# 請求請求請求\nagents:\n  a:\n    description: Bills: all\n"),
        &["team.yaml:4:23"],
        &[],
    );
    assert_has(
        refusal("agents:\n  - name: a\n"),
        &["map from names to agents"],
        &[],
    );
}

#[test]
fn a_file_as_people_type_it_reads_as_the_clean_one() {
    let clean = format!(
        "{MODELS}limits: {{cost: 0.5, time: 90s}}\nagents:\n  a:\n    must_handoff: true\n    handoffs: [{{to: '404', context: last}}]\n  '404':\n    description: '1.10'\n"
    );
    let variants = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("# My team\n---\n\n{}", clean.replace('\n', "  \n\n")),
        clean.replace("0.5", "\"0.50\""),
        clean.replace("0.5", "$0.50").replace("90s", "90"),
        clean
            .replace("true", "Yes")
            .replace("last", "LAST")
            .replace("mistral:", "Mistral: "),
        clean.replace("'404'", "404").replace("'1.10'", "1.10"),
        clean.replace("[{to", "{to").replace("last}]", "last}"),
        clean
            .replace("[{to", "\n      -\n      - {to")
            .replace("last}]", "last}"),
    ];
    for variant in variants {
        assert_eq!(
            checked(&variant).unwrap(),
            checked(&clean).unwrap(),
            "{variant:?}"
        );
    }
    let folder = tempfile::tempdir().unwrap();
    let read = |bytes: Vec<u8>| {
        std::fs::write(folder.path().join("team.yaml"), bytes).unwrap();
        TopologyFile::read(folder.path().join("team.yaml"))
    };
    assert_eq!(
        read(
            format!("\u{feff}{clean}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        )
        .unwrap()
        .topology()
        .unwrap()
        .into_inner()
        .analysis()
        .shape(),
        Shape::Linear
    );
    assert_has(
        read(b"agents:\n  a: {description: caf\xe9}\n".to_vec()).unwrap_err(),
        &["not UTF-8", "team.yaml:2"],
        &[],
    );
}

#[test]
fn the_other_spellings_and_json_are_accepted() {
    let yaml = format!(
        "{MODELS}agents:\n  l: {{kind: loop, children: [a], max_iterations: 2}}\n  a: {{tools: [calculator], guards: [require_tool_call]}}\n"
    );
    let camel = yaml
        .replace("max_iterations", "maxIterations")
        .replace("require_tool_call", "requireToolCall");
    let json = json!({"models": {"default": "mistral:mistral-large-latest"}, "agents": {"l": {"kind": "loop", "children": ["a"], "maxIterations": 2}, "a": {"tools": ["calculator"], "requireToolCall": true}}});
    assert_eq!(
        [
            checked(&camel).unwrap(),
            checked(&json.to_string()).unwrap()
        ],
        [(); 2].map(|()| checked(&yaml).unwrap())
    );
}

#[tokio::test]
async fn variables_expand_under_models_and_not_under_agents_and_checking_needs_none_of_the_optional_ones()
 {
    let text = "\
models:
  default:
    provider: openai-chat
    model: ${CARGO_PKG_NAME}
    max_output_tokens: ${HANDOFF_TEST_UNSET:-77}
    headers: {x-key: '${HANDOFF_TEST_UNSET}'}
limits: {cost: 1}
agents: {'${CARGO_PKG_NAME}': {}}
";
    assert_has(
        refusal(text),
        &[
            "`openai-chat:handoff-rs`",
            "warning: the variable HANDOFF_TEST_UNSET is not set",
        ],
        &[],
    );
    let file = TopologyFile::parse("team.yaml", &text.replace("cost", "calls")).unwrap();
    let forecast = file.check(100).unwrap().into_inner().1;
    assert_eq!(
        (
            forecast.longest_path()[0].agent(),
            forecast.longest_path()[0].output_tokens()
        ),
        ("${CARGO_PKG_NAME}", 77)
    );
    assert_has(
        file.build().await.unwrap_err(),
        &[
            "error: the variable HANDOFF_TEST_UNSET is not set",
            "team.yaml:6",
        ],
        &[],
    );
    file.model("ollama:small").build().await.unwrap();
}

#[test]
fn a_key_that_was_pasted_into_the_file_is_not_repeated() {
    for setting in [
        "api_key: sk-SECRET",
        "api_key_env: sk-SECRET",
        "base_url: 'htp://me:SECRET@host'",
        "headers: {'bad name': SECRET}",
    ] {
        assert_has(
            refusal(&format!(
                "models:\n  default:\n    model: 'openai:m'\n    {setting}\nagents: {{a: }}\n"
            )),
            &["team.yaml:"],
            &["SECRET"],
        );
    }
}

#[tokio::test]
async fn flags_replace_the_files_limits_and_prices_and_pools_are_read() {
    let text = "\
models:
  default: {model: 'ollama:m', max_output_tokens: 1000, retries: 0, price: {input: 0, output: $2, long_context: {above: 100, input: 0, output: 4}}}
pools: {team: {cost: 20, per: Day, timezone: Europe/Paris, by: owner}}
limits: {cost: 0.001, pool: team, soft_landing: {at: 0.9}}
agents: {a: }
";
    let file = TopologyFile::parse("team.yaml", text).unwrap();
    let worst = |file: TopologyFile| {
        file.check(100)
            .unwrap()
            .into_inner()
            .1
            .worst_case()
            .cost()
            .unwrap()
    };
    assert_eq!(
        [
            worst(file.clone()),
            worst(file.clone().max_cost(Usd::dollars(5)))
        ],
        [Usd::micros(1000), Usd::micros(12_000)]
    );
    assert_eq!(
        file.build()
            .await
            .unwrap()
            .pool("team")
            .unwrap()
            .key("ada")
            .balance()
            .left()
            .cost(),
        Usd::dollars(20)
    );
}

#[test]
fn a_file_that_is_too_large_too_deep_or_explodes_is_refused() {
    assert_has(refusal(&"#".repeat(16 * 1024 * 1024 + 1)), &["16 MiB"], &[]);
    let laughs = (1..12).fold("a0: &a0 [x, x]\n".to_owned(), |text, level| {
        format!(
            "{text}a{level}: &a{level} [{}]\n",
            format!("*a{},", level - 1).repeat(9)
        )
    });
    let long_laughs = format!(
        "a: &a {}\nb: [{}]\n",
        "x".repeat(1 << 20),
        "*a,".repeat(5000)
    );
    for text in [
        format!("agents: {}", "[".repeat(100_000)),
        (0..200)
            .map(|level| format!("{}a:\n", " ".repeat(level)))
            .collect(),
        laughs,
        long_laughs,
    ] {
        assert_has(refusal(&text), &["too large or nests too deep"], &[]);
    }
}

#[test]
fn a_thousand_agents_may_share_one_anchor() {
    let agents: String = (1..1000)
        .map(|at| format!("  a{at}: {{<<: *base, then: a{}}}\n", at - 1))
        .collect();
    checked(&format!(
        "{MODELS}entry: a999\nagents:\n  a0: &base {{description: Shared., instructions: Help.}}\n{agents}"
    ))
    .unwrap();
}

#[test]
fn a_key_in_any_wrong_place_is_not_repeated() {
    for setting in [
        "api_key_env: Zx9SECRETzx9",
        "key: SECRET",
        "token: SECRET",
        "base_url: 'http://h/?k=SECRET', typo: 1",
    ] {
        let text =
            format!("models:\n  default: {{model: 'openai:m', {setting}}}\nagents: {{a: {{}}}}");
        assert_has(refusal(&text), &["team.yaml:2"], &["SECRET"]);
    }
}

#[tokio::test]
async fn a_model_of_ones_own_supplies_or_replaces_an_alias_and_the_files_limits_hold() {
    let model = crate::support::always(handoff::testing::say("Mine."));
    for models in [
        "",
        "models: {default: {model: 'openai:gpt-4o', base_url: '${NOT_SET}'}}\n",
    ] {
        let text = format!("{models}limits: {{calls: 2}}\nagents: {{a: {{then: b}}, b: {{}}}}");
        let file = TopologyFile::parse("team.yaml", &text)
            .unwrap()
            .alias("default", model.clone());
        assert_eq!(
            file.builder()
                .unwrap()
                .into_inner()
                .forecast(1)
                .unwrap()
                .call_cap(),
            2
        );
        assert_eq!(
            file.build()
                .await
                .unwrap()
                .into_inner()
                .run("go")
                .await
                .unwrap()
                .output(),
            "Mine."
        );
    }
}

#[test]
fn a_drawing_names_each_composite_by_the_files_word() {
    let text = "agents:
  panel: {kind: experts, experts: [{name: x, specialty: Law.}], then: chain}
  chain: {kind: chat_chain, phases: [{name: p, instructor: i, assistant: s}]}
  i: {}
  s: {}";
    assert_has(
        &checked(&format!("{MODELS}{text}")).unwrap()[0],
        &["experts", "chat_chain"],
        &["sequential"],
    );
}
