//! A runtime for teams of LLM agents. Agents are nodes, and the handoffs allowed between them are edges.
//!
//! Control moves only along a declared edge, a call is paid for before it is sent, and every handoff leaves a record.
//!
//! ```
//! use handoff::testing::{ScriptedModel, say, transfer};
//! use handoff::{Agent, Limits, Runtime, Topology, Usd};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let topology = Topology::star(
//!     Agent::new("triage", "Sends each request to the right desk."),
//!     [Agent::new("billing", "Invoices and refunds."), Agent::new("tech", "Errors and outages.")],
//! )?;
//! // A script stands in for the model here. `handoff::model("provider:model")?` gives a real one.
//! let model = ScriptedModel::new().on("triage", [transfer("billing")]).on("billing", [say("Refunded.")]);
//! let runtime = Runtime::builder(topology).model(model).limits(Limits::new().cost(Usd::cents(5))).build()?;
//!
//! let report = runtime.run("I was charged twice.").await?;
//! assert_eq!(report.path().to_string(), "triage -> billing");
//! assert_eq!(report.output(), "Refunded.");
//! # Ok(())
//! # }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | describe a team | [`Agent`], [`Edge`], [`Topology`] |
//! | compose agents | [`Agent::runs`], [`Map`], [`Action`] |
//! | give it tools | [`tool()`], [`Context`] |
//! | keep state, check and intercept | [`Context::state`], [`Guardrail`], [`Hook`] |
//! | ask a person | [`ask_user`], [`ToolConfig::approval`], [`Decision`] |
//! | run it | [`Runtime`], [`Request`], [`Run`], [`Report`] |
//! | keep a conversation short | [`HistoryLimit`] |
//! | change it while it is live | [`OnChange`], [`Fork`] |
//! | limit it | [`Limits`], [`Pool`] |
//! | test it | [`testing`] |
//!
//! The features `providers` and `telemetry` are on by default. The others are `tools`, `store`, `config`, `inspect`,
//! `server`, `console`, `local`, `cluster` and `grpc`, and `azure`, `bedrock` and `vertex` for those clouds' own credentials.
//! `sqlite`, `config-core`, `tools-core`, `mcp` and `a2a` are parts of those, for a lighter build.

pub use handoff_graph::{Analysis, Problem, Severity, Shape};
pub use handoff_runtime::{
    Action, Agent, Balance, BoxError, Canceller, Caps, ChatChain, Child, ChosenBy, Citation,
    Composite, Context, ContextPolicy, Decision, Detached, DraftOutcome, Edge, Entry, Estimate,
    Event, Events, Expert, Experts, FallbackOn, Forecast, ForecastCall, Fork, Guardrail, Handoff,
    History, HistoryLimit, Hook, Inherit, Limits, Loop, Map, Media, ModelConfig, NextTurn, Older,
    OnChange, OnDepth, OnError, OnMax, OnOverflow, Orchestrator, Parallel, Part, Path, Pending,
    PendingKind, Phase, Pool, PoolBuilder, Price, Report, Request, Resume, Router, Run, RunError,
    Runtime, RuntimeBuilder, Scope, Sequential, SetupError, Shortfall, SoftLanding, Status, Step,
    Stop, StopDetail, StopKind, Tool, ToolConfig, ToolOutput, ToolSpec, Topology, TopologyBuilder,
    Totals, Usage, Usd, WhenUnsure, Window, Withheld, ask_user, caller_tool, testing, tool,
};

/// What it takes to implement a model or an embedder of your own.
pub mod model {
    pub use handoff_runtime::{
        Draft, Embedder, Embeddings, Finish, Message, Model, ModelError, ModelErrorKind, ModelInfo,
        ModelRequest, Reply, Round, Tokens, ToolCall, ToolUse,
    };
}

/// Models behind HTTP APIs, for settings that [`model()`] leaves at their defaults.
///
/// ```
/// # async fn example(runtime: handoff::Runtime, builder: handoff::RuntimeBuilder) -> Result<(), handoff::BoxError> {
/// use handoff::ModelConfig;
/// use handoff::providers::{HttpModel, Provider};
///
/// let model = HttpModel::builder(Provider::OpenAiChat, "qwen3").base_url("http://127.0.0.1:8080/v1").build()?;
/// let runtime = builder.model(ModelConfig::new(model).max_output_tokens(512)).build()?;
/// # Ok(())
/// # }
/// ```
#[cfg(feature = "providers")]
pub mod providers {
    pub use handoff_providers::{
        Credentials, HttpEmbedder, HttpModel, HttpModelBuilder, PRICES_AS_OF, Provider,
        UnsignedRequest,
    };
}

/// Models that run in this process, with no key and no server.
#[cfg(feature = "local")]
pub mod local {
    pub use handoff_local::{LocalEmbedder, LocalModel};
}

/// Logs, and the export of spans and metrics.
///
/// ```
/// # async fn example(runtime: handoff::Runtime, builder: handoff::RuntimeBuilder) -> Result<(), handoff::BoxError> {
/// // Dropping it flushes, so it is kept until the end of `main`.
/// let _telemetry = handoff::telemetry::init("support")?;
/// # Ok(())
/// # }
/// ```
#[cfg(feature = "telemetry")]
pub mod telemetry {
    pub use handoff_telemetry::{Telemetry, init, otel033, subscriber03};
}

/// Topologies from YAML or JSON files.
///
/// ```
/// # async fn example(runtime: handoff::Runtime, builder: handoff::RuntimeBuilder) -> Result<(), handoff::BoxError> {
/// let loaded = handoff::config::TopologyFile::read("team.yaml")?.build().await?;
/// loaded.warnings().iter().for_each(|warning| eprintln!("{warning}"));
/// let report = loaded.into_inner().run("I was charged twice.").await?;
/// # Ok(())
/// # }
/// ```
#[cfg(feature = "config-core")]
pub mod config {
    pub use handoff_config::{Diagnostic, FileError, Loaded, TopologyFile, json_schema};
}

/// Runs that survive: the journal, sessions and pools in SQLite or PostgreSQL.
///
/// ```
/// # async fn example(runtime: handoff::Runtime, builder: handoff::RuntimeBuilder) -> Result<(), handoff::BoxError> {
/// use handoff::store::{Filter, Store};
///
/// let store = Store::open("runs.db").await?;
/// let runtime = builder.store(store.clone()).build()?;
/// // Go on with the runs of a process that has died.
/// for ending in store.recover(&runtime, &Filter::new()).await? {
///     if let Err(error) = ending {
///         eprintln!("{}: {error}", error.report().run_id());
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[cfg(feature = "sqlite")]
pub mod store {
    pub use handoff_runtime::{
        Correction, EdgeUse, RunStatus, RunSummary, StoreError, StoreErrorKind,
    };
    pub use handoff_store::{
        Costs, Filter, GroupBy, LearnedRouter, PoolBalance, PoolChange, RecordedPoolChange,
        RunUpdates, Store, StoredRun,
    };
}

/// A whole team as one agent: an OpenAI-compatible API, AG-UI, A2A and MCP on one port.
///
/// ```
/// # async fn example(runtime: handoff::Runtime, builder: handoff::RuntimeBuilder) -> Result<(), handoff::BoxError> {
/// let server = handoff::server::Server::new(runtime)?.token("acme", &std::env::var("ACME_TOKEN")?);
/// let listening = server.listen("0.0.0.0:8080".parse()?).await?;
/// listening.run(async { _ = tokio::signal::ctrl_c().await }).await;
/// # Ok(())
/// # }
/// ```
#[cfg(feature = "server")]
pub mod server {
    pub use handoff_server::{Listening, Server, serve_setup};
}

/// Web pages over a store, for whoever runs the team.
///
/// ```
/// # async fn example(runtime: handoff::Runtime, store: handoff::store::Store) -> Result<(), handoff::BoxError> {
/// let console = handoff::console::Console::new(store).runtime(runtime);
/// let listening = console.listen("127.0.0.1:8090".parse()?).await?;
/// listening.run(async { _ = tokio::signal::ctrl_c().await }).await;
/// # Ok(())
/// # }
/// ```
#[cfg(feature = "console")]
pub mod console {
    pub use handoff_console::Console;
}

/// For an application with an `axum` 0.8 server of its own.
///
/// ```
/// # async fn example(runtime: handoff::Runtime, builder: handoff::RuntimeBuilder) -> Result<(), handoff::BoxError> {
/// let team = handoff::axum08::router(handoff::server::Server::new(runtime)?);
/// let application = axum::Router::new().nest("/team", team);
/// # Ok(())
/// # }
/// ```
#[cfg(feature = "server")]
pub mod axum08 {
    #[cfg(feature = "console")]
    pub use handoff_console::console_router;
    pub use handoff_server::router;
}

/// Runs on a fleet of workers, through Temporal and PostgreSQL.
#[cfg(feature = "cluster")]
pub mod cluster {
    pub use handoff_temporal::{Cluster, Worker};
}

/// Routing measured and learned, descriptions checked, topologies drawn, and stored runs as a tree or a page.
///
/// ```
/// # async fn example(runtime: handoff::Runtime, builder: handoff::RuntimeBuilder) -> Result<(), handoff::BoxError> {
/// use handoff::inspect::{Cases, Eval};
///
/// let cases = Cases::parse("cases.csv", "input,expect\nI was charged twice,billing")?;
/// let found = Eval::new(&runtime).run(cases, || ()).await?;
/// assert!(found.accuracy() >= 0.9, "{found}");
/// # Ok(())
/// # }
/// ```
#[cfg(feature = "inspect")]
pub mod inspect {
    pub use handoff_inspect::{
        Cases, ChangedRun, Compare, Comparison, Doubt, Eval, Evaluation, Learn, LearnError,
        Learning, doubts, doubts_by_meaning, run_html, run_tree, topology_svg,
    };
}

/// Ready-made tools: MCP servers, commands, files, HTTP APIs, web pages, search and a Python sandbox.
///
/// ```
/// # async fn example(runtime: handoff::Runtime, builder: handoff::RuntimeBuilder) -> Result<(), handoff::BoxError> {
/// use handoff::Agent;
/// use handoff::tools::{Files, McpServer, Shell};
///
/// let clock = McpServer::command("clock", ["uvx", "mcp-server-time"]).connect().await?;
/// let coder = Agent::new("coder", "Writes and tests code.")
///     .tools(clock.all())
///     .tools(Files::new("project", "./project").write(true).build())
///     .skill(Shell::new("tests_pass", ["cargo", "test"]).cwd("./project").build()?);
/// # Ok(())
/// # }
/// ```
#[cfg(feature = "tools-core")]
pub mod tools {
    #[cfg(feature = "a2a")]
    pub use handoff_tools::RemoteAgent;
    pub use handoff_tools::{CodeInterpreter, Files, Http, Shell, Web, WebSearch, calculator};
    #[cfg(feature = "mcp")]
    pub use handoff_tools::{McpServer, McpTools};
}

/// A model from `provider:model`, such as `mistral:mistral-large-latest`, with its key from the provider's usual variable.
///
/// It fails on an unknown provider. A missing key is reported when the runtime is built.
#[cfg(feature = "providers")]
pub fn model(spec: &str) -> Result<ModelConfig, SetupError> {
    match handoff_providers::split_spec(spec)? {
        (handoff_runtime::internal::shared::BORROWED, hint) => Ok(ModelConfig::borrowed(hint)),
        #[cfg(feature = "local")]
        (provider, model) if handoff_providers::is_local(provider) => {
            Ok(local::LocalModel::new(model)?.into())
        }
        (provider, model) => Ok(providers::HttpModel::builder(provider.parse()?, model)
            .build()?
            .into()),
    }
}

#[cfg(doctest)]
#[doc = concat!(include_str!("../README.md"), include_str!("../docs/library.md"), include_str!("../docs/budgets.md"))]
#[doc = concat!(include_str!("../docs/clouds.md"), include_str!("../docs/applications.md"), include_str!("../docs/workflows.md"))]
#[cfg_attr(feature = "sqlite", doc = include_str!("../docs/pools.md"))]
#[cfg_attr(feature = "inspect", doc = concat!(include_str!("../docs/changes.md"), include_str!("../docs/learning.md")))]
#[cfg_attr(feature = "console", doc = concat!(include_str!("../docs/console.md"), include_str!("../docs/guide.md")))]
struct Manual;
