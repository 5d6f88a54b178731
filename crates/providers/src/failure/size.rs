//! How servers say that a request, or the reply that it allows, is too large. Few have a code for it.

pub(super) const OVERFLOW_CODES: [&str; 6] = [
    "context_length_exceeded",
    "exceed_context_size_error",
    "3059",
    "request_too_large",
    "model_max_prompt_tokens_exceeded",
    "tokens_limit_reached",
];

pub(super) const OVERFLOW_WORDS: [&str; 20] = [
    "context length",
    "context size",
    "context window",
    "exceed context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "maximum prompt length",
    "maximum model length",
    "max_model_len",
    "exceeds the maximum number of tokens",
    "exceeded model token limit",
    "input tokens exceed",
    "too many input tokens",
    "too many total text bytes",
    "prompt token count of",
    "prompt exceeds max length",
    "range of input length",
    "reduce the length of the messages",
    "`inputs` tokens + `max_new_tokens`",
];

// In these patterns, `#` stands for the number that is wanted.

const WINDOW: [&str; 5] = [
    "maximum context length is #",
    "maximum context length of #",
    "context length is only #",
    "must be <= #",
    " > #",
];
const INPUT: [&str; 7] = [
    "# in the messages",
    "# in your prompt",
    "# tokens from the input",
    "request has # input",
    "you passed # input",
    "given: #",
    "context limit: #",
];
const INPUT_AND_OUTPUT: [&str; 2] = ["you requested about # tokens", "you requested # tokens"];
const OUTPUT_LIMIT: [&str; 7] = [
    "supports at most #",
    "> #, which is the maximum",
    "less than or equal to `#",
    "less than or equal to #",
    "is [1, #",
    "should be [1, #",
    "model limit of #",
];
const OUTPUT_CAP_WORDS: [&str; 8] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "maxoutputtokens",
    "maximum tokens you requested",
    "output tokens",
    "completion",
];

/// The number that stands where the first fitting pattern has `#`.
fn number(message: &str, patterns: &[&str]) -> Option<u64> {
    patterns.iter().find_map(|pattern| {
        let (before, after) = pattern.split_once('#')?;
        numbers(message).find_map(|(start, end)| {
            let fits = message[..start].ends_with(before) && message[end..].starts_with(after);
            if fits {
                message[start..end].parse().ok()
            } else {
                None
            }
        })
    })
}

/// Where each run of digits starts and ends.
fn numbers(message: &str) -> impl Iterator<Item = (usize, usize)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + message[end..].find(|c: char| c.is_ascii_digit())?;
        end = start
            + message[start..]
                .bytes()
                .take_while(u8::is_ascii_digit)
                .count();
        Some((start, end))
    })
}

/// By how many tokens one request is over all that its key may send in a minute.
fn over_the_rate(message: &str) -> Option<u64> {
    let limit = number(message, &["limit #", "limit: #"])?;
    number(message, &["requested #", "requested: #", "requested ~#"])?
        .checked_sub(limit)
        .filter(|&over| over > 0)
}

/// Whether a rate limit is one that no wait can help with.
pub(super) fn is_over_the_whole_rate(lower_case: &str) -> bool {
    lower_case.contains("request too large")
        || (lower_case.contains("token") && over_the_rate(lower_case).is_some())
}

/// Whether an error's words blame the output cap.
pub(crate) fn names_output_cap(message: &str) -> bool {
    let message = message.to_lowercase();
    OUTPUT_CAP_WORDS
        .iter()
        .any(|word| *word != "completion" && message.contains(word))
}

/// The output cap below `cap` with which, by an error's words, the request would be taken.
pub(crate) fn output_room(message: &str, cap: u64) -> Option<u64> {
    let message = message.to_lowercase();
    if let Some(over) = over_the_rate(&message) {
        return cap.checked_sub(over);
    }
    if !OUTPUT_CAP_WORDS.iter().any(|word| message.contains(word))
        && !message.contains("in the output")
    {
        return None;
    }
    if let Some(limit) = number(&message, &OUTPUT_LIMIT) {
        return Some(limit).filter(|&limit| limit < cap);
    }

    let window = number(&message, &WINDOW)?;
    let input =
        number(&message, &INPUT).or_else(|| number(&message, &INPUT_AND_OUTPUT)?.checked_sub(cap));
    match input {
        Some(input) => window.checked_sub(input).filter(|&room| room < cap),
        // vLLM stops counting once the request is too long, so half is tried.
        None if message.contains(&format!("requested {cap} output")) => Some(cap.min(window) / 2),
        None => None,
    }
}
