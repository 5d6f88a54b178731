//! A turn of an operator's conversation with the team. It is an ordinary run, under the team's limits.

use axum::extract::State;
use handoff_runtime::Request;
use handoff_runtime::internal::console::{DrivenBy, submitted_by};
use handoff_store::console::Operation;
use serde::Deserialize;
use serde_json::json;

use super::{Done, carry_out};
use crate::http::{Answer, Fields, Rejection, Shared, Visitor, query_of};

/// Whose runs they are, unless the operator names an owner.
pub(crate) const CHAT_OWNER: &str = "console";
/// Each of its sessions begins so, which keeps it out of users' conversations.
const SESSION_PREFIX: &str = "try-";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Message {
    message: String,
    session: Option<String>,
    owner: Option<String>,
}

pub(crate) async fn chat(
    State(service): Shared,
    visitor: Visitor,
    Fields(form): Fields<Message>,
) -> Answer {
    let id = uuid::Uuid::now_v7().to_string();
    let owner = form.owner.unwrap_or(CHAT_OWNER.into());
    let session = form.session.unwrap_or(format!("{SESSION_PREFIX}{id}"));
    if !session.starts_with(SESSION_PREFIX) {
        let message = format!(
            "the console writes only to sessions whose names begin with `{SESSION_PREFIX}`; start a new one"
        );
        return Err(Rejection::bad_input(message));
    }

    let mut request = Request::new(form.message)
        .run_id(&id)
        .owner(&owner)
        .session(&session);
    for (name, value) in &service.settings.vars {
        request = request.var(name, value.clone());
    }

    let detail = format!("as {owner}");
    let operation = Operation::new(visitor.name(), "chat", Some(&id), &detail);
    carry_out(service, &visitor, operation, async move |service| {
        let team = service.team.for_new_run().await?;
        let run = team.runtime.run(submitted_by(request, DrivenBy::Service));
        service.drives.start(run, team).await?;
        Ok(Done {
            page: format!(
                "/try{}",
                query_of([("session", Some(&*session)), ("owner", Some(&*owner))])
            ),
            data: json!({"run_id": id, "session": session, "owner": owner}),
        })
    })
    .await
}
