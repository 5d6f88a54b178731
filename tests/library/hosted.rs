//! One tool call against each hosted API, for whoever has a key. Each costs under a cent.

use handoff::{Limits, Usd};

use crate::components::{assert_forecast_was_fetched, forecaster};
use crate::support::runtime;

macro_rules! hosted {
    ($($name:ident: $spec:literal,)+) => {$(
        #[tokio::test]
        #[ignore = "hosted: needs the provider's key"]
        async fn $name() {
            // Chat Completions takes tools on these models only with reasoning off.
            let model = handoff::model($spec).map(|model| if $spec.starts_with("openai-chat") { model.effort("none") } else { model });
            let runtime = runtime([forecaster()], model.unwrap(), Limits::new().cost(Usd::cents(5)));
            assert_forecast_was_fetched(&runtime.run("What is the weather in Paris?").await.unwrap());
        }
    )+};
}

hosted! {
    openai: "openai:gpt-6-luna",
    openai_chat: "openai-chat:gpt-5.6-luna",
    anthropic: "anthropic:claude-haiku-5-5",
    gemini: "gemini:gemini-3.5-flash-lite",
    mistral: "mistral:mistral-small-latest",
}
