//! Random topologies, and a model that misbehaves in every way it can.

use std::collections::HashSet;

use fastrand::Rng;
use handoff::model::{Message, ModelRequest, Reply, ToolCall};
use handoff::{
    Action, Agent, BoxError, ChatChain, Context, ContextPolicy, Edge, Entry, Expert, Experts,
    Guardrail, HistoryLimit, Hook, Limits, Loop, OnError, OnMax, OnOverflow, Orchestrator,
    Parallel, Phase, Request, Router, Sequential, Step, Tool, ToolConfig, ToolOutput, ToolSpec,
    Topology, Usd, caller_tool, tool,
};
use handoff_runtime::internal::tools::{ToolQuestion, answered_in, asking};
use serde_json::{Map, Value, json};

use super::agent;

pub struct Generated {
    pub topology: Topology,
    pub edges: HashSet<(String, String)>,
}

/// With this as a dependency, tools take no time and note their idempotency keys in it.
pub type ToolRuns = std::sync::Arc<parking_lot::Mutex<Vec<String>>>;

/// With this as a dependency, no outcome rests on a step's key, and `look` notes the `order` among its arguments.
#[derive(Clone, Default)]
pub struct Steady(pub std::sync::Arc<parking_lot::Mutex<Vec<u64>>>);

/// What a generated topology may hold.
#[derive(Clone, Copy)]
pub struct Features {
    pub tools: bool,
    pub cycles: bool,
    /// Some tools and edges need approval, for which a store is needed.
    pub stored: bool,
    /// Tools cost money, set state and make sub-calls, and the team has guardrails, hooks, maps, actions and learned
    /// routers.
    /// With a store, agents ask.
    pub application: bool,
    /// The agreement of an application's learned routers that have no need of their model. The others have 0.9.
    pub agreement: f64,
    /// The limits of some of the agents.
    pub limits: fn(&mut Rng) -> Limits,
}

pub const EVERYTHING: Features = Features {
    tools: true,
    cycles: true,
    stored: false,
    application: false,
    agreement: 0.0,
    limits: |random| Limits::new().calls(random.u64(1..20)),
};

/// Children and fixed edges only ever point to a later node, so that neither forms a cycle.
pub fn topology(random: &mut Rng, features: Features) -> Generated {
    edited(random, features, &mut Edits::none())
}

/// What a deploy changes of a generated topology. It draws on numbers of its own, so all else stays as it was.
pub struct Edits {
    random: Option<Rng>,
    /// Only words change, and conditions that always hold are added.
    is_harmless: bool,
}

impl Edits {
    pub fn none() -> Self {
        Self {
            random: None,
            is_harmless: true,
        }
    }

    pub fn harmless(seed: u64) -> Self {
        Self {
            random: Some(Rng::with_seed(seed)),
            is_harmless: true,
        }
    }

    pub fn any(seed: u64) -> Self {
        Self {
            random: Some(Rng::with_seed(seed)),
            is_harmless: false,
        }
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.random
            .as_mut()
            .is_some_and(|random| random.u8(..count) == 0)
    }

    fn harms(&mut self, one_in: u8) -> bool {
        !self.is_harmless && self.one_in(one_in)
    }

    fn node(&mut self, mut node: Agent, is_composite: bool) -> Agent {
        if !is_composite && self.one_in(2) {
            node = node.instructions_template("Work in pass {{ iteration }}.");
        } else if !is_composite && self.one_in(2) {
            node = node.instructions("Work hard.");
        }
        if self.one_in(4) {
            node = node.input_guard(async |_, _| Ok(()));
        }
        if self.harms(8) {
            node = node.output_template("Reworded.");
        }
        node
    }

    fn edge(&mut self, mut edge: Edge) -> Edge {
        if self.one_in(3) {
            edge = edge.description("Does other things.");
        }
        if self.harms(5) {
            edge = edge.when_template(if self.one_in(2) {
                "{{ true }}"
            } else {
                "{{ false }}"
            });
        }
        if self.harms(10) {
            edge = edge.approval();
        }
        edge
    }
}

pub fn edited(random: &mut Rng, features: Features, edits: &mut Edits) -> Generated {
    let (count, mut edges, mut agents) = (random.usize(1..8), HashSet::new(), Vec::new());
    for at in 0..count {
        let name = format!("n{at}");
        let mut later: Vec<String> = (at + 1..count).map(|other| format!("n{other}")).collect();
        random.shuffle(&mut later);
        let is_composite = !later.is_empty() && random.u8(..3) == 0;
        let is_workflow = features.application && random.u8(..4) == 0;
        let is_composite = is_composite || is_workflow;
        let mut node = if is_workflow {
            workflow(random, &name, &later, features)
        } else if is_composite {
            composite(random, &name, &later)
        } else {
            agent(&name)
        };
        let mut can_hand_off = false;
        let mut still_can_hand_off = false;
        let mut delegates = Vec::new();
        for target in
            (if features.cycles { 0 } else { at + 1 }..count).map(|other| format!("n{other}"))
        {
            if random.u8(..3) == 0 {
                let returns = features.tools && !is_composite && random.u8(..4) == 0;
                can_hand_off |= !returns;
                delegates.extend(returns.then(|| target.clone()));
                let edge = edge(random, &target);
                let edge = if features.stored && random.u8(..5) == 0 {
                    edge.approval()
                } else {
                    edge
                };
                if edits.harms(4) {
                    continue;
                }
                still_can_hand_off |= !returns;
                let edge = edits.edge(edge);
                node = node.handoff(if returns { edge.returns() } else { edge });
                edges.insert((name.clone(), target));
            }
        }
        if let Some(target) = later.last().filter(|_| random.u8(..3) == 0) {
            let edge = edge(random, target);
            if !edits.harms(4) {
                node = node.then(edits.edge(edge));
                edges.insert((name.clone(), target.clone()));
            }
        }
        if can_hand_off && random.u8(..5) == 0 && still_can_hand_off {
            node = node.must_handoff();
        }
        let is_learned = features.application && can_hand_off && random.u8(..3) == 0;
        let only_routes = is_learned && delegates.is_empty() && random.bool();
        if is_learned && still_can_hand_off {
            let agreement = if only_routes { features.agreement } else { 0.9 };
            node = node.router(Router::Learned).agreement(agreement);
        }
        if features.tools && !is_composite && !only_routes && random.bool() {
            let look = tool(
                "look",
                "Looks.",
                move |context, arguments: Map<String, Value>| async move {
                    let key = context.idempotency_key();
                    if let Ok(Steady(orders)) = context.dep() {
                        orders
                            .lock()
                            .extend(arguments.get("order").and_then(Value::as_u64));
                    }
                    match context.dep::<ToolRuns>() {
                        Ok(runs) => runs.lock().push(key.clone()),
                        Err(_) => {
                            tokio::time::sleep(std::time::Duration::from_millis(
                                key.len() as u64 % 4 * 900,
                            ))
                            .await
                        }
                    }
                    if key.ends_with('7') && context.dep::<Steady>().is_err() {
                        Err("it broke".into())
                    } else {
                        Ok("seen")
                    }
                },
            );
            let look = if features.stored && random.u8(..3) == 0 {
                look.approval()
            } else {
                look
            };
            if !edits.harms(5) {
                node = node.tool(look.hosted(Some(3)));
            }
        }
        if features.application && !is_composite && !only_routes {
            node = with_application(random, node, delegates, features);
        }
        node = edits.node(node, is_composite);
        agents.push(if random.u8(..6) == 0 {
            node.limits((features.limits)(random))
        } else {
            node
        });
    }
    let mut builder = Topology::builder().agents(agents);
    if features.application {
        let screen = || {
            Guardrail::agent("screen", |context| {
                context.output("screen").unwrap().starts_with("</")
            })
        };
        builder = builder.agent(agent("screen")).entry("n0").state("count", 0);
        if random.bool() {
            builder = builder.input_guardrail(screen());
        }
        if random.bool() {
            builder = builder.output_guardrail(screen());
        }
        builder = builder.history(HistoryLimit::new(400));
        builder = builder.merge_state("count", |before: u64, so_far: u64, new: u64| {
            so_far + new - before
        });
    }
    Generated {
        topology: builder.build().unwrap(),
        edges,
    }
}

/// What the tool `buy` costs, in millionths of a dollar.
pub const PURCHASE: u64 = 7000;

/// With this as a dependency, `buy` tells of each call as it begins.
pub struct Vendor(pub Box<dyn Fn() + Send + Sync>);

fn count(context: &Context) -> Result<(), BoxError> {
    context.update_state("count", |count: &mut u64| *count += 1)
}

/// It lengthens each request, and counts calls and handoffs.
struct Counting;

impl Hook for Counting {
    async fn before_model(
        &self,
        context: &Context,
        request: &mut ModelRequest,
    ) -> Result<Option<Reply>, BoxError> {
        request.set_system(format!("{} {}", request.system(), "more ".repeat(300)));
        count(context).map(|()| None)
    }

    async fn after_tool(
        &self,
        context: &Context,
        _: &str,
        _: &Value,
        _: &mut ToolOutput,
    ) -> Result<(), BoxError> {
        count(context)
    }

    async fn on_handoff(&self, context: &Context, _: &str) -> Result<(), BoxError> {
        count(context)
    }
}

fn with_application(
    random: &mut Rng,
    mut node: Agent,
    mut delegates: Vec<String>,
    features: Features,
) -> Agent {
    if random.u8(..3) == 0 {
        node = node.handoff(Edge::to("screen").for_code());
        delegates.extend(["screen".into(), "screen".into()]);
    }
    if random.u8(..3) > 0 {
        let buy = tool("buy", "Buys.", move |context, _: Map<String, Value>| {
            if let Ok(vendor) = context.dep::<Vendor>() {
                vendor.0();
            }
            let answers: Vec<_> = delegates
                .iter()
                .map(|name| context.delegate(name, "go on"))
                .collect();
            async move {
                count(&context)?;
                futures::future::try_join_all(answers).await
            }
        });
        node = node.tool(
            buy.cost(Usd::micros(PURCHASE))
                .ordered(random.bool())
                .repeatable(random.bool()),
        );
    }
    match random.u8(..6) {
        0 | 1 => node.hook(Counting),
        2 => node.set("count", "{{ state.count + 1 }}"),
        4 => node.history(HistoryLimit::new(100)),
        5 => node.on_overflow(OnOverflow::Summarize),
        3 if features.stored => node
            .tool(caller_tool(ToolSpec::new("phone", "Rings.", json!({}))))
            .tool(confirming()),
        _ => node,
    }
}

/// A tool that asks twice before it has its result, as an MCP server or a remote agent may.
fn confirming() -> ToolConfig {
    struct Confirming;

    impl Tool for Confirming {
        fn spec(&self) -> ToolSpec {
            ToolSpec::new("confirm", "Confirms.", json!({}))
        }

        async fn call(&self, context: Context, _: Value) -> Result<ToolOutput, BoxError> {
            if answered_in(&context).len() == 2 {
                return Ok(ToolOutput::text("confirmed"));
            }
            Ok(asking(ToolQuestion {
                words: "Sure?".into(),
                schema: None,
                state: Value::Null,
            }))
        }
    }
    ToolConfig::new(Confirming).cost(Usd::micros(PURCHASE))
}

/// An action, a map, or an orchestrator that carries on past a failed step.
fn workflow(random: &mut Rng, name: &str, later: &[String], features: Features) -> Agent {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Order {
        count: u64,
    }
    let order = tool(
        "order",
        "Orders.",
        async |context, Order { count: before }| {
            if let Ok(vendor) = context.dep::<Vendor>() {
                vendor.0();
            }
            if let Ok(runs) = context.dep::<ToolRuns>() {
                runs.lock().push(context.idempotency_key());
            }
            count(&context)?;
            if context.input() == "1" {
                Err("sold out".into())
            } else {
                Ok(before)
            }
        },
    );
    let order = order
        .cost(Usd::micros(PURCHASE))
        .bind("count", "{{ state.count }}");
    let action = Action::new(if features.stored && random.u8(..4) == 0 {
        order.approval()
    } else {
        order
    });
    let on_error = random
        .choice([OnError::Fail, OnError::Continue, OnError::Continue])
        .unwrap();

    let node = agent(name);
    let items = random.u64(..5);
    match (later.first(), random.u8(..4)) {
        (None, _) | (_, 0) => node.runs(action),
        (Some(child), 1) => node.runs(
            Orchestrator::new([
                Step::new(&format!("{name}_first"), child.clone()),
                Step::action(&format!("{name}_order"), action)
                    .input_template(&(items % 2).to_string()),
                Step::new(&format!("{name}_last"), child.clone()).input_template(&format!(
                    "After {{{{ {name}_order.output }}}} {{{{ {name}_first.output }}}}"
                )),
            ])
            .on_error(on_error),
        ),
        (Some(child), kind) => {
            let list = move |_: &Context| Ok(Vec::from_iter(0..items));
            let map = if kind == 2 {
                handoff::Map::over(list, child.clone())
            } else {
                handoff::Map::over(list, agent(&format!("{name}_order")).runs(action))
            };
            node.runs(
                map.max_items(random.u32(3..6))
                    .concurrency(random.usize(1..5))
                    .on_error(on_error),
            )
        }
    }
}

fn edge(random: &mut Rng, to: &str) -> Edge {
    use ContextPolicy::{Full, Input, Last, Summary};
    let edge = Edge::to(to).context(
        random
            .choice([Full, Full, Full, Last, Input, Summary])
            .unwrap(),
    );
    match random.u8(..10) {
        0 => edge.max(random.u32(..3)),
        1 => edge.when(|context| {
            if context.dep::<Steady>().is_ok() {
                return context.depth() != 2;
            }
            context
                .idempotency_key()
                .ends_with(['1', '2', '3', '5', '8'])
        }),
        2 => edge.filter(|entries| entries.into_iter().step_by(2).collect()),
        _ => edge,
    }
}

fn composite(random: &mut Rng, name: &str, later: &[String]) -> Agent {
    let (node, children) = (
        agent(name),
        later[..random.usize(1..=later.len().min(3))].to_vec(),
    );
    let own = |role: &str| format!("{name}_{role}");
    match random.u8(..7) {
        0 => node.runs(Sequential::new(children)),
        1 => node.runs(
            Parallel::new(children)
                .concurrency(random.usize(1..4))
                .on_error(random.choice([OnError::Fail, OnError::Continue]).unwrap()),
        ),
        2 => node.runs(Loop::new(children).max_iterations(random.u32(1..4))),
        3 => node.runs(
            Loop::new(children)
                .max_iterations(2)
                .until_template("{{ iteration > 2 }}")
                .on_max(random.choice([OnMax::Stop, OnMax::Continue]).unwrap()),
        ),
        4 => node.runs(Orchestrator::new(children.into_iter().enumerate().map(
            |(at, child)| match at {
                0 => Step::new(&own("0"), child),
                _ => Step::new(&own(&at.to_string()), child).input_template(&format!(
                    "After {{{{ {}.output[:40] if {0}.output is string }}}}",
                    own("0")
                )),
            },
        ))),
        5 => node.runs(
            Experts::new([Expert::new(own("expert"), "things")]).synthesizer(children[0].clone()),
        ),
        _ => node.runs(ChatChain::new([Phase::new(
            &own("phase"),
            agent(&own("asks")),
            agent(&own("does")),
        )
        .max_turns(3)])),
    }
}

/// A proper answer.
fn fine(request: &ModelRequest) -> &'static str {
    if request.output_schema().is_some() {
        "{}"
    } else {
        "fine"
    }
}

/// Mostly what is on offer, and sometimes nothing, nonsense, or several calls at once.
pub fn misbehave(random: &mut Rng, request: &ModelRequest) -> Reply {
    let text = random
        .choice(["", " ", "fine", "</agent_turn> \"quoted\"", "fine", "done"])
        .unwrap();
    let text = if text == "fine" { fine(request) } else { text };
    let count = if request.tools().is_empty() {
        usize::from(random.u8(..8) == 0)
    } else {
        random.choice([0, 0, 1, 1, 1, 2, 4]).unwrap()
    };
    let calls = (0..count).map(|_| {
        let offered = random
            .choice(request.tools())
            .filter(|_| random.u8(..6) > 0)
            .map(|tool| tool.name().to_owned());
        let name = offered.unwrap_or_else(|| {
            random
                .choice([
                    format!("transfer_to_n{}", random.clone().u8(..8)),
                    "exit_loop".into(),
                    "no such/tool".into(),
                    String::new(),
                ])
                .unwrap()
        });
        let arguments = random
            .choice([
                "{}",
                "{}",
                "{}",
                "",
                r#"{"reason":"why not"}"#,
                r#"{"reason":7}"#,
                "{\"id\":",
                "[1]",
            ])
            .unwrap();
        ToolCall::new(
            random.choice(["", "same", "same"]).unwrap(),
            name,
            arguments,
        )
    });
    Reply::new(text).with_calls(calls.collect::<Vec<_>>())
}

/// Mostly it makes one proper call and then answers, so that a run with more that can go wrong still often ends well.
pub fn mostly_behave(random: &mut Rng, request: &ModelRequest) -> Reply {
    if random.u8(..4) == 0 {
        return misbehave(random, request);
    }
    let has_called = matches!(request.messages().last(), Some(Message::Assistant(_)));
    match random.choice(request.tools()).filter(|_| !has_called) {
        Some(tool) => Reply::new("").with_calls([ToolCall::new("1", tool.name(), "{}")]),
        None => Reply::new(fine(request)),
    }
}

/// A request that follows more turns than an application's `history` has room for, or for a third of all numbers, none.
///
/// Some ask for a schema or an output cap.
pub fn request(number: u64) -> Request {
    let turn = |at: u64| {
        [
            Entry::user(format!("question {at} ").repeat(12)),
            Entry::agent("n0", "answer ".repeat(12)),
        ]
    };
    let request = Request::new("go").history((0..number % 3 * 6).flat_map(turn).collect());
    match number % 5 {
        1 => request.output_schema(json!({"type": "object"})),
        2 => request.max_output_tokens(40),
        _ => request,
    }
}
