//! Mutated files and random templates give an error or a result, and never a panic. `HANDOFF_FUZZ_CASES` asks for more.

use fastrand::Rng;
use handoff::config::TopologyFile;
use handoff::testing::{ScriptedModel, say};
use handoff::{Agent, Request, Runtime, StopKind, Topology};

const ODD_VALUES: &str = "0 -1 1e999 .nan 4294967295 18446744073709551616 ~ [] {} [[]] \"\" é🙂 \u{202e} &a *a !!binary ${ ${X:-} \
    {{ {% 1y 9999999999h $-1 <<: | > --- true loop parallel orchestrator experts chat_chain default input";
const OPERANDS: &str = "input vars vars.list vars.none iteration outputs a.output 0 -1 2 1.5 9223372036854775807 \
    -9223372036854775808 170141183460469231731687303715884105727 1e308 '' 'é🙂' '%99999999999s' [] [1,'a'] {} none true range(9)";
const OPERATIONS: &str = "@+@ @-@ @*@ @/@ @//@ @%@ @**@ @~@ @<@ -@ @[@] @[@:@] @[::@] @|abs @|batch(@) @|slice(@) @|center(@) \
    @|first @|format(@) @|indent(@) @|int @|join(@) @|length @|list @|replace(@,@) @|reverse @|round(@) @|sort @|split(@,@) \
    @|sum @|title @|tojson(@) @|unique @|zip(@) @|chain(@) range(@,@,@) skill(@) [@,@] {@:@}";

fn seeds() -> impl Iterator<Item = Rng> {
    (0..std::env::var("HANDOFF_FUZZ_CASES").map_or(300, |cases| cases.parse().unwrap()))
        .map(Rng::with_seed)
}

fn word<'a>(random: &mut Rng, words: &'a str) -> &'a str {
    random
        .choice(words.split_whitespace().collect::<Vec<_>>())
        .unwrap()
}

#[test]
fn a_mutated_file_is_loaded_or_refused() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap();
    let mut paths: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|end| end == "yaml"));
    paths.sort();
    let mut outcomes = [0, 0];
    for mut random in seeds() {
        let (path, other) = (
            random.choice(&paths).unwrap(),
            random.choice(&paths).unwrap(),
        );
        let [text, other] = [path, other].map(|path| std::fs::read_to_string(path).unwrap());
        let mut lines: Vec<String> = text.lines().map(String::from).collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..lines.len());
            let old = random
                .choice(
                    lines[at]
                        .split([' ', ',', '[', ']', '{', '}'])
                        .collect::<Vec<_>>(),
                )
                .unwrap();
            lines[at] = match random.u8(..5) {
                0 => String::new(),
                1 => format!(
                    "{}\n{}",
                    lines[at],
                    random.choice(other.lines().collect::<Vec<_>>()).unwrap()
                ),
                2 => lines[at].replacen(
                    old,
                    word(&mut random, &text).trim_matches([':', ',', '[', ']']),
                    1,
                ),
                _ => lines[at].replacen(old, word(&mut random, ODD_VALUES), 1),
            };
        }
        let mutated = lines.join("\n");
        let check = || TopologyFile::parse(path, &mutated)?.check(4000);
        let outcome =
            std::panic::catch_unwind(|| check().map(drop).map_err(|error| error.to_string()));
        outcomes[usize::from(outcome.unwrap_or_else(|_| panic!("{mutated}")).is_ok())] += 1;
    }
    assert!(
        outcomes.iter().all(|&count| count > 30),
        "both outcomes should be common: {outcomes:?}"
    );
}

fn expression(random: &mut Rng, depth: u32) -> String {
    if depth == 0 || random.u8(..4) == 0 {
        return word(random, OPERANDS).into();
    }
    let mut pieces = word(random, OPERATIONS).split('@');
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |text, piece| {
        format!("{text}({}){piece}", expression(random, depth - 1))
    })
}

#[tokio::test]
async fn a_random_template_is_rendered_or_refused() {
    let mut outcomes = [0, 0];
    for mut random in seeds() {
        let template = format!("{{{{ {} }}}}", expression(&mut random, 2));
        let Ok(topology) = Topology::linear([Agent::new("a", "").output_template(&template)])
        else {
            continue;
        };
        let runtime = Runtime::builder(topology)
            .model(ScriptedModel::new().on("a", [say("Done.")]))
            .build()
            .unwrap();
        let run = runtime.run(Request::new("Hé llo").var("list", vec![3, 1, 2]));
        let ending = tokio::spawn(run)
            .await
            .unwrap_or_else(|_| panic!("{template}"));
        outcomes[usize::from(ending.is_ok())] += 1;
    }
    assert!(
        outcomes.iter().all(|&count| count > 30),
        "both outcomes should be common: {outcomes:?}"
    );
}

#[tokio::test]
async fn a_slice_with_an_extreme_step_fails_the_run_and_not_the_process() {
    let agent = Agent::new("a", "").output_template("{{ [][::-9223372036854775808] | join }}");
    let model = ScriptedModel::new().on("a", [say("Done.")]);
    let runtime = Runtime::builder(Topology::linear([agent]).unwrap())
        .model(model)
        .build()
        .unwrap();
    assert_eq!(
        runtime.run("Go.").await.unwrap_err().kind(),
        StopKind::Topology
    );
}

#[tokio::test]
async fn json_with_an_extreme_indent_fails_the_run_and_takes_no_memory() {
    let rendered = async |filter: &str| {
        let agent = Agent::new("a", "").output_template(&format!("{{{{ [1] | {filter} }}}}"));
        let model = ScriptedModel::new().on("a", [say("Done.")]);
        Runtime::builder(Topology::linear([agent]).unwrap())
            .model(model)
            .build()
            .unwrap()
            .run("Go.")
            .await
    };
    for filter in [
        "tojson(9223372036854775807)",
        "tojson(indent=99999999999)",
        "tojson(1e15)",
    ] {
        assert!(
            rendered(filter)
                .await
                .unwrap_err()
                .to_string()
                .contains("an indent of at most 16"),
            "{filter}"
        );
    }
    for (filter, json) in [
        ("tojson", "[1]"),
        ("tojson(indent=1)", "[\n 1\n]"),
        ("tojson(true)", "[\n  1\n]"),
    ] {
        assert_eq!(rendered(filter).await.unwrap().output(), json);
    }
}

#[tokio::test]
async fn a_value_that_doubles_or_nests_without_end_is_refused() {
    let with_output =
        |template: &str| Topology::linear([Agent::new("a", "").output_template(template)]);

    let doublings = [
        "[a, a]",
        "{'x': a, 'y': a}",
        "a, a",
        "[a] + [a]",
        "a + a",
        "dict(x=a, y=a)",
    ];
    let mut growing =
        Vec::from(doublings.map(|value| format!("{{% set a = {value} %}}").repeat(40)));
    growing.push("{%- with a = [a, a] %}".repeat(40) + &"{% endwith %}".repeat(40));
    growing.push("{% for a in [[a, a]] %}".repeat(40) + &"{% endfor %}".repeat(40));
    growing.push("{% set a = [[[[a]]]] %}".repeat(20_000));
    for steps in growing {
        let error =
            with_output(&format!("{{% set a = 1 %}}{steps}{{{{ a == a ~ '' }}}}")).unwrap_err();
        assert!(
            error
                .to_string()
                .contains("over a million items or 500 levels"),
            "{error}"
        );
    }

    let multiplied = "[[[[0] * 1000] * 1000] * 1000] * 1000";
    let sound = "{% set t = 'a' %}".to_owned()
        + &"{% set t = t ~ 'b' if t else t %}".repeat(60)
        + "{{ [t, t] | length }}";
    for (template, expected) in [
        (format!("{{{{ {multiplied} }}}}"), Err(StopKind::Topology)),
        (
            format!("{{{{ ({multiplied}) | tojson }}}}"),
            Err(StopKind::Topology),
        ),
        (
            format!("{{{{ ({multiplied}) | string }}}}"),
            Err(StopKind::Topology),
        ),
        (
            "{{ (['x' * 1000000] * 100000) | join | length }}".into(),
            Err(StopKind::Topology),
        ),
        (
            "{{ [{'n': 1}, {'n': 2}] | join('-', attribute='n') ~ [3] | string }}".into(),
            Ok("1-2[3]".to_owned()),
        ),
        (sound, Ok("2".to_owned())),
    ] {
        let model = ScriptedModel::new().on("a", [say("Done.")]);
        let runtime = Runtime::builder(with_output(&template).unwrap())
            .model(model)
            .build()
            .unwrap();
        let ending = runtime.run("Go.").await;
        assert_eq!(
            ending
                .map(|report| report.output().to_owned())
                .map_err(|error| error.kind()),
            expected
        );
    }
}
