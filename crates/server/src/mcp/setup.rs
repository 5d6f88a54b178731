//! An MCP server that helps a coding agent to write a topology file. It reads and writes no file, and calls no model.

use handoff_config::{check_draft, json_schema};
use handoff_runtime::SetupError;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ListToolsResult, PaginatedRequestParams, ServerConfig,
    ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::json;

use super::{argument, introduction, over_stdio, result, tool};

const GUIDE: &str = concat!(
    include_str!("../../setup/patterns.md"),
    "\n",
    include_str!("../../setup/file.md"),
    "\n",
    include_str!("../../setup/workflows.md")
);

macro_rules! examples {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("../../setup/examples/", $name, ".yaml")))),+] };
}

const EXAMPLES: &[(&str, &str)] = examples![
    "support",
    "linear",
    "star",
    "hybrid",
    "sequence",
    "panel",
    "loop",
    "tiers",
    "experts",
    "chat_chain",
    "clock",
    "chart",
    "until_tests_pass",
    "refunds",
    "researcher",
    "concierge",
    "lead_scorer"
];

/// Serves the schema, a guide, the examples and a checker over MCP on stdin and stdout, until stdin closes.
pub async fn serve_setup() -> Result<(), SetupError> {
    over_stdio(Setup).await
}

struct Setup;

fn example(name: Option<&str>) -> Result<String, String> {
    let line = |(name, text): &(&str, &str)| {
        format!(
            "{name}: {}\n",
            text.lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("# ")
        )
    };
    let list = || EXAMPLES.iter().map(line).collect::<String>();
    let Some(name) = name.map(|name| name.trim_end_matches(".yaml")) else {
        return Ok(list());
    };
    EXAMPLES
        .iter()
        .find(|(known, _)| *known == name)
        .map(|(_, text)| (*text).into())
        .ok_or_else(|| format!("There is no such example.\n{}", list()))
}

fn check(draft: Option<&str>) -> Result<String, String> {
    let loaded = check_draft(draft.ok_or("Give the file's text as `yaml`.")?)
        .map_err(|error| error.to_string())?;
    let warnings: String = loaded
        .warnings()
        .iter()
        .map(|warning| format!("\n\n{warning}"))
        .collect();
    let worst = loaded.into_inner().worst_case();
    let cost = worst
        .cost()
        .map(|cost| format!(" and {cost}"))
        .unwrap_or_default();
    Ok(format!(
        "The file is valid. At worst a run takes {} model calls{cost}.{warnings}",
        worst.calls()
    ))
}

impl ServerHandler for Setup {
    fn get_info(&self) -> ServerConfig {
        introduction("handoff-setup").with_instructions(
            "To write a Handoff topology file: read `guide`, start from the nearest `example`, and `check` the draft until it is valid.",
        )
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let text = json!({"type": "string"});
        let tools = [
            tool(
                "guide",
                "How to choose among Handoff's patterns, and every key of a topology file.",
                json!({}),
                &[],
            ),
            tool(
                "schema",
                "The JSON Schema of a topology file.",
                json!({}),
                &[],
            ),
            tool(
                "example",
                "One example file by its name, or with no name a list of them.",
                json!({"name": text}),
                &[],
            ),
            tool(
                "check",
                "Checks a draft, and gives each problem with its line and what to try.",
                json!({"yaml": text}),
                &["yaml"],
            ),
        ];
        Ok(ListToolsResult::with_all_items(
            tools
                .map(|tool| tool.annotate(ToolAnnotations::new().read_only(true)))
                .into(),
        ))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        Ok(result(match &*call.name {
            "guide" => Ok(GUIDE.into()),
            "schema" => Ok(json_schema().to_string()),
            "example" => example(argument(&call, "name")),
            "check" => check(argument(&call, "yaml")),
            _ => {
                return Err(ErrorData::invalid_params(
                    "the tools are guide, schema, example and check",
                    None,
                ));
            }
        }))
    }
}
