//! Exact arithmetic for models, which are bad at it.

use std::time::{Duration, Instant};

use handoff_runtime::{BoxError, ToolConfig, tool};
use schemars::JsonSchema;
use serde::Deserialize;

/// These two bound how deep the parser recurses.
const MAX_BYTES: usize = 300;
const MAX_PARENTHESES: usize = 32;
const MAX_TIME: Duration = Duration::from_secs(1);

#[derive(Deserialize, JsonSchema)]
struct Sum {
    /// For example `(1200 - 950) / 950 * 100`, `sqrt(2)` or `5 km to miles`.
    expression: String,
}

struct Deadline(Instant);

impl fend_core::Interrupt for Deadline {
    fn should_interrupt(&self) -> bool {
        Instant::now() >= self.0
    }
}

/// The tool `calculator`, which works out an expression of up to 300 bytes exactly, within a second.
pub fn calculator() -> ToolConfig {
    tool(
        "calculator",
        "Works out an arithmetic expression exactly.",
        |_, sum: Sum| async move { crate::on_deep_stack(move || evaluate(&sum.expression)).await? },
    )
    .repeatable(true)
}

fn evaluate(expression: &str) -> Result<String, BoxError> {
    // The engine is a whole language, in which a function can call itself without end.
    if let Some(other) = expression
        .chars()
        .find(|c| !c.is_ascii_alphanumeric() && !" .,+-*/^%!()".contains(*c))
    {
        return Err(format!("`{other}` is not arithmetic").into());
    }
    if expression.len() > MAX_BYTES || expression.matches('(').count() > MAX_PARENTHESES {
        return Err("the expression is too long; work it out in steps".into());
    }
    let deadline = Deadline(Instant::now() + MAX_TIME);
    let result =
        fend_core::evaluate_with_interrupt(expression, &mut fend_core::Context::new(), &deadline)?;
    Ok(result.get_main_result().to_owned())
}

#[cfg(test)]
mod tests {
    use super::evaluate;

    #[tokio::test]
    async fn arithmetic_is_exact_and_anything_else_is_an_error() {
        crate::on_deep_stack(cases).await.unwrap();
    }

    fn cases() {
        assert_eq!(evaluate("0.1 + 0.2").unwrap(), "0.3");
        assert_eq!(evaluate("(1200 - 960) / 960 * 100").unwrap(), "25");
        assert_eq!(
            evaluate(&format!("{}1{}", "(".repeat(32), ")".repeat(32))).unwrap(),
            "1"
        );
        assert_eq!(evaluate(&format!("{}1", "-".repeat(298))).unwrap(), "1");
        for bad in [
            "1 / 0",
            "(x: x x)(x: x x)",
            "2 +* 3",
            &"(".repeat(33),
            &"1+".repeat(200),
        ] {
            assert!(evaluate(bad).is_err(), "{bad}");
        }
    }
}
