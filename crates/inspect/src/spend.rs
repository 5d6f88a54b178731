//! What was spent, as a page or a spreadsheet gives it.

use std::ops::AddAssign;

use handoff_runtime::{Usage, Usd};
use serde::Serialize;
use serde_json::json;

/// A spreadsheet keeps so many digits of a number.
const SPREADSHEET_DIGITS: usize = 15;

/// The main figures of a `Usage`. In a sum, one call without a price does not hide what the others cost.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[allow(missing_docs, reason = "`Usage` documents them")]
pub struct Spend {
    pub calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Of what had a price.
    pub cost_usd: Usd,
    pub estimated: bool,
    /// Some of it had none.
    pub unpriced: bool,
}

impl From<Usage> for Spend {
    fn from(usage: Usage) -> Self {
        Self {
            calls: usage.calls(),
            input_tokens: usage.input_tokens(),
            output_tokens: usage.output_tokens(),
            cost_usd: usage.cost().unwrap_or_default(),
            estimated: usage.estimated(),
            unpriced: usage.cost().is_none(),
        }
    }
}

impl AddAssign for Spend {
    fn add_assign(&mut self, more: Self) {
        self.calls = self.calls.saturating_add(more.calls);
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cost_usd += more.cost_usd;
        self.estimated |= more.estimated;
        self.unpriced |= more.unpriced;
    }
}

/// A row for each group, and none for the total, so that a column can be summed. A cost that is not whole is left empty.
pub fn spend_csv<'a>(heading: &str, groups: impl Iterator<Item = (&'a str, Spend)>) -> String {
    let head = [
        &as_text(heading),
        "calls",
        "input_tokens",
        "output_tokens",
        "cost_usd",
        "estimated",
    ];
    let rows = groups.map(|(key, spend)| {
        let cost = (!spend.unpriced).then_some(spend.cost_usd);
        [
            as_text(key),
            spend.calls.to_string(),
            spend.input_tokens.to_string(),
            spend.output_tokens.to_string(),
            json!(cost).as_str().unwrap_or_default().into(),
            spend.estimated.to_string(),
        ]
    });

    // A spreadsheet that splits at semicolons would otherwise find a formula in the middle of a cell.
    let mut csv = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(Vec::new());
    for row in std::iter::once(head.map(String::from)).chain(rows) {
        // Writing to memory does not fail.
        let _ = csv.write_record(row);
    }
    String::from_utf8_lossy(&csv.into_inner().unwrap_or_default()).into()
}

/// A spreadsheet runs a cell that starts like a formula, and rewrites `007` as a number, unless an apostrophe comes first.
fn as_text(cell: &str) -> String {
    let is_formula = cell
        .trim_start()
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let would_be_rewritten = cell.parse::<f64>().is_ok_and(|number| {
        number.is_finite() && (number.to_string() != cell || cell.len() > SPREADSHEET_DIGITS)
    });
    if is_formula || would_be_rewritten {
        format!("'{cell}")
    } else {
        cell.into()
    }
}
