//! One support service for many airlines. All that it must remember is in the store, and all that it spends is under each
//! airline's daily cap. It has no sign-in: put it behind yours, and keep `staff` for staff.
//!
//! ```sh
//! cargo run --example airline -- mistral:mistral-large-latest
//! curl 127.0.0.1:3000/acme/chat/ada -d 'My flight was cancelled. Please refund it.'
//! curl 127.0.0.1:3000/acme/answer/RUN/ITEM -d QX7Z2
//! curl 127.0.0.1:3000/acme/staff/approve/RUN/ITEM --json '{"usd": 150}'
//! ```

use axum::extract::{Path, State};
use axum::routing::post;
use axum::{Json, Router};
use handoff::model::{ModelRequest, Reply};
use handoff::store::Store;
use handoff::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Default, Serialize, Deserialize)]
struct Booking {
    code: String,
    paid_usd: u32,
    refunded_usd: u32,
}

#[derive(Deserialize, JsonSchema)]
struct Code {
    code: String,
}

#[derive(Deserialize, JsonSchema)]
struct Refund {
    usd: u32,
}

/// Stands in for a search of the owner's bookings, for which a vendor charges.
async fn find(context: Context, Code { code }: Code) -> Result<ToolOutput, BoxError> {
    let words = format!("{code} cost $400, and its ticket follows.");
    context.update_state("booking", |booking: &mut Booking| {
        if booking.code.is_empty() {
            (booking.code, booking.paid_usd) = (code.clone(), 400);
        }
        (booking.code == code)
            .then_some(())
            .ok_or("a conversation is about one booking")
    })??;
    let ticket = Part::image("image/png", include_bytes!("ticket.png"));
    Ok(ToolOutput::text(words).with_part(ticket))
}

/// Asks two delegates at once.
async fn rights(context: Context, (): ()) -> Result<[String; 2], BoxError> {
    let booking: Booking = context.state("booking")?;
    let case = format!("A ticket for ${} was cancelled.", booking.paid_usd);
    let law = context.delegate("law", &case);
    let fare = context.delegate("fare", &case);
    Ok([law.await?, fare.await?])
}

/// The model names no booking, so no prompt can make it refund another's.
async fn refund(context: Context, Refund { usd }: Refund) -> Result<String, BoxError> {
    let mut booking: Booking = context.state("booking")?;
    if usd > booking.paid_usd - booking.refunded_usd {
        return Err("that is more than is left to refund".into());
    }
    booking.refunded_usd += usd;
    context.set_state("booking", &booking)?;
    // A payment service would be given this key, which is the same after a resume.
    Ok(format!("Sent ${usd} as {}.", context.idempotency_key()))
}

/// Keeps card numbers from the providers, and notes why each passenger was handed on.
struct Privacy;

#[derive(Deserialize, JsonSchema)]
struct Case {
    topic: String,
}

impl Hook for Privacy {
    async fn before_model(
        &self,
        _: &Context,
        request: &mut ModelRequest,
    ) -> Result<Option<Reply>, BoxError> {
        let card = regex::Regex::new(r"\d([ -]?\d){12,}")?;
        request.edit_text(|text| card.replace_all(text, "[card]").into());
        Ok(None)
    }

    async fn on_handoff(&self, context: &Context, _: &str) -> Result<(), BoxError> {
        match context.payload() {
            Ok(Case { topic }) => context.set_state("topic", topic),
            Err(_none) => Ok(()),
        }
    }
}

fn topology() -> Result<Topology, SetupError> {
    let phone = ToolSpec::new("locate", "Gives the passenger's airport.", json!({}));
    let refunds = Agent::new("refunds", "Cancellations and refunds.")
        .instructions_template("Help with: {{ state.topic }}. Ask for the booking code.")
        .tools([ask_user(), caller_tool(phone)])
        .tool(
            tool("find", "Finds a booking.", find)
                .cost(Usd::cents(1))
                .repeatable(true),
        )
        .tool(tool("rights", "Says what is owed.", rights).repeatable(true))
        .tool(
            tool("refund", "Refunds the booking.", refund)
                .approval()
                .ordered(true),
        )
        .handoff(Edge::to("law").for_code())
        .handoff(Edge::to("fare").for_code());
    let screen = Agent::new("screen", "").instructions("Is this abusive? Say yes or no.");
    let abuse = Guardrail::agent_template("screen", "{{ 'yes' in output | lower }}");
    let promises = Guardrail::new(async |_, answer| match answer.contains("guarantee") {
        true => Err("we make no guarantees".into()),
        false => Ok(()),
    });
    Topology::builder()
        .agent(Agent::new("triage", "").handoff(Edge::to("refunds").payload::<Case>()))
        .agent(Agent::new("law", "Knows passengers' rights."))
        .agent(Agent::new("fare", "Knows the fare rules."))
        .agents([refunds, screen])
        .state("topic", "anything")
        .input_guardrail(abuse.message("I cannot help with that."))
        .output_guardrail(promises)
        .build()
}

/// The runtime, without its model and its store.
pub fn builder() -> Result<RuntimeBuilder, BoxError> {
    let daily = Pool::builder("airlines", Caps::new().cost(Usd::dollars(20)))
        .per(Window::Day)
        .by_owner();
    let limits = Limits::new().cost(Usd::dollars(1)).pool(&daily.build()?);
    Ok(Runtime::builder(topology()?).hook(Privacy).limits(limits))
}

type Service = State<(Runtime, Store)>;

/// Of a report, only what a passenger may see.
fn told(ending: Result<Report, RunError>) -> Json<Value> {
    let report = ending.unwrap_or_else(|error| error.report().clone());
    let said = match report.stop() {
        Some(stop) if stop.kind() == StopKind::Guard => stop.message(),
        _ => report.output(),
    };
    Json(
        json!({"run": report.run_id(), "status": report.status(), "said": said, "pending": report.pending()}),
    )
}

async fn chat(
    State((runtime, _)): Service,
    Path((airline, passenger)): Path<(String, String)>,
    message: String,
) -> Json<Value> {
    let request = Request::new(message).owner(&airline).session(&passenger);
    told(runtime.run(request).detach().hang_up_on_drop().await)
}

/// The airline, the run, and its pending item.
type Item = Path<(String, String, String)>;
type Told = Result<Json<Value>, (axum::http::StatusCode, String)>;

/// An answer approves nothing, so this route can be open to passengers.
async fn answer(service: Service, item: Item, text: String) -> Told {
    go_on(service, item, Decision::answer("passenger", text)).await
}

async fn approve(service: Service, item: Item, edited: Option<Json<Value>>) -> Told {
    let decision = match edited {
        Some(Json(arguments)) => Decision::approve("staff").with_arguments(arguments),
        None => Decision::approve("staff"),
    };
    go_on(service, item, decision).await
}

async fn reject(service: Service, item: Item, why: String) -> Told {
    go_on(service, item, Decision::reject("staff").because(why)).await
}

async fn go_on(
    State((runtime, store)): Service,
    Path((airline, run, item)): Item,
    decision: Decision,
) -> Told {
    let refused = |error: store::StoreError| (axum::http::StatusCode::CONFLICT, error.to_string());
    // The run is found only if it is this airline's.
    store.run(&run, Some(&airline)).await.map_err(refused)?;
    store
        .decide(&run, Some(&item), decision)
        .await
        .map_err(refused)?;
    Ok(told(runtime.resume(run).detach().await))
}

/// The service's routes.
pub fn app(model: ModelConfig, store: Store) -> Result<Router, BoxError> {
    let runtime = builder()?.model(model).store(store.clone()).build()?;
    Ok(Router::new()
        .route("/{airline}/chat/{passenger}", post(chat))
        .route("/{airline}/answer/{run}/{item}", post(answer))
        .route("/{airline}/staff/approve/{run}/{item}", post(approve))
        .route("/{airline}/staff/reject/{run}/{item}", post(reject))
        .with_state((runtime, store)))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let model = handoff::model(&std::env::args().nth(1).ok_or("give provider:model")?)?;
    let app = app(model, Store::open("airline.db").await?)?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    Ok(axum::serve(listener, app).await?)
}
