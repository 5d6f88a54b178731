//! A node that another service answers for.

use super::branch::Branch;
use super::invoke::Invocation;
use crate::base::content::Part;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::outputs::Output;
use crate::conversation::transcript::Entry;
use crate::model::ToolCall;
use crate::team::tool::ToolConfig;

impl Branch {
    pub(super) async fn ask_remote(
        &mut self,
        tool: &ToolConfig,
        given: &[Entry],
    ) -> Result<Output, Stop> {
        let parts: Vec<&Part> = given
            .iter()
            .flat_map(|entry| &entry.rendered().parts)
            .collect();
        let invocation = Invocation {
            tool,
            arguments: serde_json::json!({"parts": parts}),
            context: self.context(),
        };
        let output = self
            .invoke(
                invocation,
                &ToolCall::new("", tool.spec.name(), "{}"),
                self.span.clone(),
            )
            .await?;
        let agent = self.visit.agent.clone();
        if output.is_error {
            let fault = output.text.trim_start_matches("Error: ");
            return Err(Stop::new(
                StopKind::Provider,
                format!("the remote agent `{agent}` failed: {fault}"),
            ));
        }
        self.keep_files(output.files);
        Ok(Output {
            agent,
            text: output.text,
            data: None,
        })
    }
}
