//! A hook that keeps e-mail addresses and long numbers from every provider, and gives tools and the user the real ones.
//!
//! `cargo run --example redact -- mistral:mistral-large-latest "Write to ada@example.com that 4111111111111111 has expired."`

use std::sync::LazyLock;

use handoff::model::{ModelRequest, Reply};
use handoff::{Agent, BoxError, Context, Hook, Runtime, Topology};
use regex::{Captures, Regex};

/// An address, or nine or more digits, as in a card or a phone number. Real use needs a better detector.
static PERSONAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\w.+-]+@[\w-]+(\.[\w-]+)+|\d([ -]?\d){8,}").unwrap());

/// The state in which it keeps each stand-in with what that stands for. Erasing the owner erases them.
const HIDDEN: &str = "hidden";

/// On the runtime, it covers every model call, summaries and guardrails too. It reads no images or PDFs.
#[derive(Debug)]
pub struct Redact;

impl Hook for Redact {
    async fn before_model(
        &self,
        context: &Context,
        request: &mut ModelRequest,
    ) -> Result<Option<Reply>, BoxError> {
        context.update_state(HIDDEN, |hidden: &mut Vec<String>| {
            let mut stand_in = |found: &Captures<'_>| {
                let known = hidden.iter().position(|text| *text == found[0]);
                let number = known.unwrap_or_else(|| {
                    hidden.push(found[0].into());
                    hidden.len() - 1
                });
                format!("[private {number}]")
            };
            request.edit_text(|text| PERSONAL.replace_all(text, &mut stand_in).into());
        })?;
        Ok(None)
    }

    async fn after_model(
        &self,
        context: &Context,
        _: &ModelRequest,
        reply: &mut Reply,
    ) -> Result<(), BoxError> {
        for (number, real) in context.state::<Vec<String>>(HIDDEN)?.iter().enumerate() {
            reply.edit_text(|text| text.replace(&format!("[private {number}]"), real));
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, model, request] = <[String; 3]>::try_from(Vec::from_iter(std::env::args()))
        .or(Err("give provider:model and a request"))?;
    let writer =
        Agent::new("writer", "").instructions("Do as asked. Copy any [private N] as it is.");
    let runtime = Runtime::builder(Topology::linear([writer])?)
        .model(handoff::model(&model)?)
        .hook(Redact)
        .build()?;
    println!("{}", runtime.run(request).await?.output());
    Ok(())
}
