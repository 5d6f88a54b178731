//! Runs a topology file with its provider replaced by a mock, whose script is by words of the system message.

use std::path::Path;

use handoff::Report;
use handoff::config::TopologyFile;
use handoff::providers::Provider;
use serde_json::Value;

use super::dialects::{Says, reply};
use super::mock::Mock;

pub fn says(text: &'static str) -> Says {
    Says(text, Vec::new())
}

pub fn calls(tool: &'static str, arguments: Value) -> Says {
    Says("", vec![(tool, arguments)])
}

pub struct Example {
    pub report: Report,
    pub sent: Vec<Value>,
}

impl Example {
    pub fn text(name: &str) -> String {
        std::fs::read_to_string(format!(
            "{}/examples/{name}.yaml",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap()
    }

    pub async fn run(name: &str, script: Vec<(&'static str, Says)>) -> Self {
        Self::run_in(Path::new("."), &Self::text(name), script).await
    }

    /// The mock speaks Chat Completions, which hosts no tool.
    pub async fn run_in(folder: &Path, text: &str, script: Vec<(&'static str, Says)>) -> Self {
        let script = std::sync::Arc::new(parking_lot::Mutex::new(script));
        let unused = script.clone();
        let mock = Mock::start(move |request, number| {
            let mut script = script.lock();
            let at = script
                .iter()
                .position(|(words, _)| request.body["messages"][0].to_string().contains(words))
                .unwrap_or_else(|| panic!("unscripted: {}", request.body));
            reply(Provider::Mistral, request, &script.remove(at).1, number)
        })
        .await;
        // As a proxy, the mock gets every request, and the prices are still those of Mistral's own host.
        let at_mistral = format!(
            "base_url: 'http://api.mistral.ai/v1', proxy: '{}'",
            mock.url
        );
        let text = text
            .replace(
                "default: mistral:mistral-large-latest",
                r#"default: {model: "mistral:mistral-large-latest"}"#,
            )
            .replace(
                "{model: \"mistral",
                &format!("{{{at_mistral}, model: \"openai-chat"),
            );
        let loaded = TopologyFile::parse(folder.join("team.yaml"), &text)
            .unwrap()
            .build()
            .await
            .unwrap();
        assert!(loaded.warnings().is_empty(), "{:?}", loaded.warnings());
        let runtime = loaded.into_inner();
        let report = runtime.run("REQUEST").await.unwrap();
        runtime.shut_down().await;
        assert!(unused.lock().is_empty());
        Self {
            report,
            sent: mock
                .received()
                .into_iter()
                .map(|request| request.body)
                .collect(),
        }
    }

    pub fn sent_to(&self, words: &str) -> Vec<&Value> {
        self.sent
            .iter()
            .filter(|body| body["messages"][0].to_string().contains(words))
            .collect()
    }
}
