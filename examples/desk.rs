//! A support desk inside an axum service, with a tool that knows the signed-in customer.
//!
//! ```sh
//! cargo run --example desk -- mistral:mistral-large-latest
//! curl -H 'authorization: Bearer demo-ada' -d 'Which invoices do I have?' http://127.0.0.1:3000/chat
//! ```

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use handoff::{
    Agent, BoxError, Caps, Context, History, Limits, ModelConfig, Pool, Request, Runtime, Topology,
    Usd, Window, tool,
};
use tokio::sync::Mutex;

/// Stands in for a row of the application's database.
struct Customer {
    name: &'static str,
    invoices: &'static [&'static str],
    /// The lock also keeps a customer to one turn at a time.
    history: Mutex<History>,
}

struct Desk {
    runtime: Runtime,
    by_token: HashMap<&'static str, Arc<Customer>>,
}

/// It takes no customer as an argument, so no prompt can make it read another's invoices.
async fn list_invoices(context: Context, (): ()) -> Result<&'static [&'static str], BoxError> {
    Ok(context.dep::<Arc<Customer>>()?.invoices)
}

async fn billing_instructions(context: Context) -> Result<String, BoxError> {
    Ok(format!(
        "You work at the billing desk, and are talking to {}.",
        context.dep::<Arc<Customer>>()?.name
    ))
}

/// The service's routes.
pub fn app(model: ModelConfig) -> Result<Router, BoxError> {
    let topology = Topology::star(
        Agent::new("triage", "Sends each request to the right desk.").must_handoff(),
        [
            Agent::new("billing", "Invoices, refunds and payment methods.")
                .instructions_with(billing_instructions)
                .tool(tool(
                    "list_invoices",
                    "Lists this customer's invoices.",
                    list_invoices,
                ))
                .handoff("triage"),
            Agent::new("tech", "Errors, outages and set-up.").handoff("triage"),
        ],
    )?;
    let daily = Pool::builder("customers", Caps::new().cost(Usd::dollars(1)))
        .per(Window::Day)
        .by_owner()
        .build()?;
    let runtime = Runtime::builder(topology)
        .model(model)
        .limits(Limits::new().cost(Usd::cents(10)).pool(&daily))
        .build()?;
    let customer = |name, invoices| {
        Arc::new(Customer {
            name,
            invoices,
            history: Mutex::default(),
        })
    };
    let by_token = HashMap::from([
        ("demo-ada", customer("Ada", &["A-1: $40, paid"][..])),
        ("demo-bo", customer("Bo", &["B-7: $95, overdue"])),
    ]);
    Ok(Router::new()
        .route("/chat", post(chat))
        .with_state(Arc::new(Desk { runtime, by_token })))
}

async fn chat(
    State(desk): State<Arc<Desk>>,
    headers: HeaderMap,
    message: String,
) -> Result<String, StatusCode> {
    let token = headers
        .get("authorization")
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let customer = token
        .and_then(|token| desk.by_token.get(token))
        .ok_or(StatusCode::UNAUTHORIZED)?;
    let mut history = customer.history.lock().await;
    let request = Request::new(message)
        .history(history.clone())
        .dep(customer.clone())
        .owner(customer.name);
    // If the caller hangs up, axum drops this future, which ends the run and its spending.
    let report = desk
        .runtime
        .run(request)
        .await
        .map_err(|error| match error.kind() {
            handoff::StopKind::Invalid => StatusCode::BAD_REQUEST,
            kind if kind.is_limit() => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::BAD_GATEWAY,
        })?;
    history.append(report.turn());
    Ok(report.output().into())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let _telemetry = handoff::telemetry::init("desk")?;
    let app = app(handoff::model(
        &std::env::args().nth(1).ok_or("give provider:model")?,
    )?)?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    // Returning from `main` on a signal, and not dying of it, lets the last spans out.
    Ok(axum::serve(listener, app)
        .with_graceful_shutdown(async { drop(tokio::signal::ctrl_c().await) })
        .await?)
}
