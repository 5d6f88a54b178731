//! Asking a provider how many tokens a request is, where its bytes are too loose a bound. Providers do this for free.

use std::time::Duration;

use futures::FutureExt;
use tokio::time::timeout;
use tracing::Instrument;

use super::Prompt;
use crate::base::stop::Stop;
use crate::budget::Stake;
use crate::effects::Effects;
use crate::observe;

/// Less than this is not worth a request.
const MIN_BYTES: u64 = 2048;
const MAX_TIME: Duration = Duration::from_secs(10);

/// A count is the provider's estimate, so this much more is held.
const MARGIN_PERCENT: u64 = 5;
const MARGIN_TOKENS: u64 = 256;

/// Whether a count could tell more of the request than is known.
pub(super) fn is_countable(effects: &Effects, prompt: &Prompt) -> bool {
    let info = &effects.run.plan.models[prompt.model].config.info;
    if !info.counts_tokens || prompt.count_asked_at == Some(prompt.bytes()) {
        return false;
    }
    let unmetered = prompt.unmetered();
    unmetered.bytes >= MIN_BYTES || unmetered.images > 0 || unmetered.documents > 0
}

/// Whether a cap rests on the allowance for a document, which is no true bound.
pub(super) fn rests_on_allowance(effects: &Effects, prompt: &Prompt) -> bool {
    let hold = || prompt.needs(&effects.run).whole.full();
    prompt.unmetered().documents > 0 && effects.limits.budgets.stake_in(hold()) != Stake::Nobody
}

/// Makes the provider's count the prompt's bound. If it gives none, the bound stays as it is.
pub(super) async fn count(effects: &Effects, prompt: &mut Prompt) -> Result<(), Stop> {
    let config = &effects.run.plan.models[prompt.model].config;
    prompt.count_asked_at = Some(prompt.bytes());

    let span = observe::count_span(&effects.telemetry, &config.info);
    let request = prompt.lend_request(&effects.agent, config);
    let counting =
        timeout(MAX_TIME, config.endpoint.count_tokens(&request)).instrument(span.clone());
    let counted = effects.interruptible(counting.map(Ok)).await;
    prompt.take_back(request);

    let fault = match counted? {
        Ok(Ok(0)) => "it counted no tokens".into(),
        Ok(Ok(tokens)) => {
            observe::end_count(&span, tokens);
            let margin = (tokens / 100).saturating_mul(MARGIN_PERCENT) + MARGIN_TOKENS;
            prompt.take_count(tokens, tokens.saturating_add(margin), &config.info);
            return Ok(());
        }
        Ok(Err(error)) => error.to_string(),
        Err(_elapsed) => format!("no count came within {MAX_TIME:?}"),
    };
    observe::mark_failed(&span, "count_failed", &fault);
    effects.telemetry.count_failed(&config.info, &fault);
    Ok(())
}
