//! What the tests share.

pub mod billing;
pub mod dialects;
pub mod dying;
pub mod example;
pub mod generate;
pub mod mock;
pub mod odd;
pub mod recorder;
mod text;
pub mod topics;
pub mod wire;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use handoff::model::{Message, ModelRequest, Reply, ToolCall};
use handoff::testing::ScriptedModel;
use handoff::{
    Agent, Caps, Event, Limits, ModelConfig, Pool, Report, Request, RunError, Runtime, ToolConfig,
    ToolSpec, Topology, Totals, tool,
};
use serde_json::Value;

use self::recorder::Recorder;
pub use self::text::assert_has;

pub fn agent(name: &str) -> Agent {
    Agent::new(name, format!("Does the work of {name}."))
}

pub fn team(agents: impl IntoIterator<Item = Agent>) -> Topology {
    Topology::builder().agents(agents).build().unwrap()
}

pub fn runtime(
    agents: impl IntoIterator<Item = Agent>,
    model: impl Into<ModelConfig>,
    limits: Limits,
) -> Runtime {
    Runtime::builder(team(agents))
        .model(model)
        .limits(limits)
        .build()
        .unwrap()
}

pub fn calls(calls: &[(&str, &str)]) -> Reply {
    Reply::default().with_calls(
        calls
            .iter()
            .enumerate()
            .map(|(id, (name, arguments))| ToolCall::new(format!("call_{id}"), *name, *arguments)),
    )
}

pub fn always(reply: Reply) -> ScriptedModel {
    ScriptedModel::new().otherwise(move |_| Ok(reply.clone()))
}

/// A tool that takes any object and always gives `result`, and the count of its runs.
pub fn counting(name: &str, result: &'static str) -> (ToolConfig, Arc<AtomicU32>) {
    let runs = Arc::new(AtomicU32::new(0));
    let counter = runs.clone();
    let tool = tool(
        name,
        "A tool.",
        move |_, _: serde_json::Map<String, Value>| {
            counter.fetch_add(1, Ordering::SeqCst);
            async move { Ok(result) }
        },
    );
    (tool, runs)
}

pub fn tool_names(request: &ModelRequest) -> Vec<&str> {
    request.tools().iter().map(|tool| tool.name()).collect()
}

/// The results of the last step in a request.
pub fn last_results(request: &ModelRequest) -> Vec<String> {
    let step = request.messages().iter().rev().find_map(|message| {
        if let Message::Assistant(step) = message {
            Some(step)
        } else {
            None
        }
    });
    step.unwrap()
        .tools()
        .iter()
        .map(|tool| tool.result().to_owned())
        .collect()
}

/// How many images and documents a request holds.
pub fn media_in(request: &ModelRequest) -> usize {
    let parts = request.messages().iter().flat_map(|message| match message {
        Message::User(parts) => &parts[..],
        Message::Assistant(_) => &[],
    });
    parts.filter(|part| part.as_text().is_none()).count()
}

pub fn assert_valid_history(request: &ModelRequest) {
    let messages = request.messages();
    assert!(
        matches!(messages.first(), Some(Message::User(_))),
        "{request:#?}"
    );
    for (at, message) in messages.iter().enumerate() {
        match message {
            Message::User(parts) => {
                assert!(
                    !parts.is_empty()
                        && parts
                            .iter()
                            .all(|part| part.as_text().is_none_or(|text| !text.trim().is_empty())),
                    "{request:#?}"
                );
                assert!(
                    !matches!(messages.get(at + 1), Some(Message::User(_))),
                    "{request:#?}"
                );
            }
            Message::Assistant(step) if step.tools().is_empty() => {
                assert!(
                    !step.text().trim().is_empty()
                        && matches!(messages.get(at + 1), Some(Message::User(_))),
                    "{request:#?}"
                );
            }
            Message::Assistant(step) => {
                for tool in step.tools() {
                    assert!(
                        serde_json::from_str::<Value>(tool.arguments())
                            .unwrap()
                            .is_object()
                            && !tool.result().is_empty(),
                        "{request:#?}"
                    );
                }
            }
        }
    }
    assert!(!request.tool_required() || !request.tools().is_empty());
}

/// Every start has its end, every draft is closed, and the ending comes last and once.
pub fn assert_balanced(events: &[Event]) {
    let mut open = HashSet::new();
    for (at, event) in events.iter().enumerate() {
        match event {
            Event::AgentStarted { visit, .. } => assert!(open.insert(format!("agent {visit}"))),
            Event::AgentFinished { visit, .. } => assert!(open.remove(&format!("agent {visit}"))),
            Event::ToolStarted { call, .. } => assert!(open.insert(format!("tool {call}"))),
            Event::ToolFinished { call, .. } => assert!(open.remove(&format!("tool {call}"))),
            Event::Text { visit, .. } => drop(open.insert(format!("draft {visit}"))),
            Event::DraftEnded { visit, .. } => assert!(open.remove(&format!("draft {visit}"))),
            Event::Finished(_) => assert_eq!(at + 1, events.len()),
            _ => {}
        }
    }
    assert!(
        open.is_empty() && matches!(events.last(), Some(Event::Finished(_))),
        "{open:?} in {events:#?}"
    );
}

#[derive(Debug, Clone, Copy)]
pub enum Mode {
    Plain,
    Streamed,
}

pub const MODES: [Mode; 2] = [Mode::Plain, Mode::Streamed];

pub async fn events_of(run: handoff::Run) -> (Vec<Event>, Result<Report, RunError>) {
    let events: Vec<Event> = futures::StreamExt::collect(run.stream()).await;
    assert_balanced(&events);
    let Some(Event::Finished(ending)) = events.last().cloned() else {
        unreachable!()
    };
    (events, ending)
}

impl Mode {
    /// Runs a request, and checks what must hold of every run: valid histories, no hold left, and no span left open.
    pub async fn run(
        self,
        runtime: &Runtime,
        model: &ScriptedModel,
        request: impl Into<Request>,
    ) -> Result<Report, RunError> {
        let (recorder, _installed) = Recorder::install();
        let pool = Pool::new("audit", Caps::new());
        let run = runtime.run(request.into().limits(Limits::new().pool(&pool)));
        let ending = match self {
            Self::Plain => run.await,
            Self::Streamed => events_of(run).await.1,
        };
        model.requests().iter().for_each(assert_valid_history);
        assert_eq!(pool.balance().held(), Totals::default());
        assert_eq!(
            pool.balance().spent().calls(),
            report_of(&ending).usage().calls()
        );
        assert!(!recorder.spans().is_empty() && recorder.spans().iter().all(|span| span.has_ended));
        ending
    }

    /// The same, for agents on one model with these limits.
    pub async fn ask(
        self,
        agents: impl IntoIterator<Item = Agent>,
        model: &ScriptedModel,
        limits: Limits,
    ) -> Result<Report, RunError> {
        self.run(&runtime(agents, model.clone(), limits), model, "REQUEST")
            .await
    }
}

pub async fn ask(
    agents: impl IntoIterator<Item = Agent>,
    model: &ScriptedModel,
) -> Result<Report, RunError> {
    Mode::Streamed.ask(agents, model, Limits::new()).await
}

pub fn report_of(ending: &Result<Report, RunError>) -> &Report {
    ending.as_ref().unwrap_or_else(RunError::report)
}

/// A tool that takes any object.
pub fn doing<R, Fut>(
    name: &str,
    work: impl Fn(handoff::Context, Value) -> Fut + Send + Sync + 'static,
) -> ToolConfig
where
    R: serde::Serialize + 'static,
    Fut: Future<Output = Result<R, handoff::BoxError>> + Send,
{
    tool(
        name,
        "A tool.",
        move |context, arguments: serde_json::Map<String, Value>| work(context, arguments.into()),
    )
}

/// A tool that gives its arguments back, and all those that it has had.
pub fn echoing(name: &str, properties: Value) -> (ToolConfig, Arc<parking_lot::Mutex<Vec<Value>>>) {
    let required = Vec::from_iter(properties.as_object().unwrap().keys());
    let schema = serde_json::json!({"properties": properties, "required": required, "additionalProperties": false});
    let had: Arc<parking_lot::Mutex<Vec<Value>>> = Arc::default();
    let list = had.clone();
    let note = move |arguments: &Value| list.lock().push(arguments.clone());
    (noting(ToolSpec::new(name, "Echoes.", schema), note), had)
}

/// A tool of this spec, which tells `note` of its arguments.
pub fn noting(spec: ToolSpec, note: impl Fn(&Value) + Send + Sync + 'static) -> ToolConfig {
    struct Noting<F>(ToolSpec, F);
    impl<F: Fn(&Value) + Send + Sync + 'static> handoff::Tool for Noting<F> {
        fn spec(&self) -> ToolSpec {
            self.0.clone()
        }

        async fn call(
            &self,
            _: handoff::Context,
            arguments: Value,
        ) -> Result<handoff::ToolOutput, handoff::BoxError> {
            self.1(&arguments);
            Ok(handoff::ToolOutput::text(arguments.to_string()))
        }
    }
    ToolConfig::new(Noting(spec, note))
}

/// Each agent that has no script answers with the last that it was told, or fails if that has `BAD` in it.
pub fn parroting() -> ScriptedModel {
    ScriptedModel::new().otherwise(|request| match request.text().trim() {
        text if text.contains("BAD") => Err(handoff::model::ModelError::new(
            handoff::model::ModelErrorKind::Refusal,
            "no",
        )),
        text => Ok(Reply::new(text)),
    })
}

/// Each agent that has no script answers with its name.
pub fn naming() -> ScriptedModel {
    ScriptedModel::new().otherwise(|request| Ok(Reply::new(request.agent())))
}

/// A builder on a store in memory, and that store.
pub async fn stored(
    topology: Topology,
    model: impl Into<ModelConfig>,
) -> (handoff::RuntimeBuilder, handoff::store::Store) {
    let store = handoff::store::Store::in_memory().await.unwrap();
    (
        Runtime::builder(topology).model(model).store(store.clone()),
        store,
    )
}

/// The run comes to the same report from its record alone.
pub async fn assert_replays(builder: &handoff::RuntimeBuilder, report: &Report) {
    let replayed = builder.clone().replay(report.run_id()).await;
    assert_eq!(
        serde_json::json!(report_of(&replayed)),
        serde_json::json!(report)
    );
}

pub fn go() -> Request {
    Request::new("go").run_id("r")
}
