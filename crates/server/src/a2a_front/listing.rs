//! A caller's tasks, a page at a time, with the one that has changed last first.

use a2a::{A2AError, ListTasksRequest, ListTasksResponse, Task, TaskState};

use super::history::Length;
use super::service::Service;
use super::{Answer, tasks};
use crate::failure::Failure;
use crate::team::Caller;

/// A list is taken from this many of a caller's tasks.
const MAX_LISTED: u32 = 10_000;

/// Where a task stands in the order. A page's token is that of its last, and holds whatever becomes of that task.
fn place_of(task: &Task) -> (i64, &str) {
    let changed = task.status.timestamp.map(|time| time.timestamp_millis());
    (changed.unwrap_or_default(), &task.id)
}

fn place_in(token: &str) -> Option<(i64, &str)> {
    let (changed, id) = token.split_once(':')?;
    Some((changed.parse().ok()?, id))
}

pub(super) async fn list(
    service: &Service,
    caller: &Caller,
    request: ListTasksRequest,
) -> Answer<ListTasksResponse> {
    let size = request.page_size.unwrap_or(50);
    if !(1..=100).contains(&size) {
        return Err(A2AError::invalid_params("`pageSize` must be from 1 to 100"));
    }
    let length = Length::of(request.history_length.or(Some(0)))?;

    let mut page = matching(service, caller, &request).await?;
    let total_size = page.len() as i32;
    if let Some(token) = request
        .page_token
        .as_deref()
        .filter(|token| !token.is_empty())
    {
        let after = place_in(token)
            .ok_or_else(|| A2AError::invalid_params("`pageToken` is not valid; start again"))?;
        page.retain(|task| place_of(task) < after);
    }
    let has_more = page.len() > size as usize;
    page.truncate(size as usize);
    let next_page_token = match page.last().map(place_of) {
        Some((changed, id)) if has_more => format!("{changed}:{id}"),
        _ => String::new(),
    };

    let wants_artifacts = request.include_artifacts == Some(true);
    if wants_artifacts || request.history_length.is_some_and(|length| length > 0) {
        for task in &mut page {
            if let Some((_, whole)) = service.stored(caller, &task.id).await? {
                *task = length.cut(whole);
            }
            if !wants_artifacts {
                task.artifacts = None;
            }
        }
    }
    Ok(ListTasksResponse {
        tasks: page,
        next_page_token,
        page_size: size,
        total_size,
    })
}

/// Each with its state alone.
async fn matching(
    service: &Service,
    caller: &Caller,
    request: &ListTasksRequest,
) -> Result<Vec<Task>, Failure> {
    let mut own = service.team.runs_of(caller);
    if let Some(context) = request.context_id.as_deref().filter(|id| !id.is_empty()) {
        own = own.session(context);
    }
    let runs = handoff_store::by_last_change(&service.team.server.store, &own, MAX_LISTED).await?;

    let mut tasks = Vec::from_iter(
        runs.iter()
            .map(|(run, changed)| tasks::brief(run, *changed)),
    );
    if let Some(state) = request
        .status
        .as_ref()
        .filter(|state| **state != TaskState::Unspecified)
    {
        tasks.retain(|task| task.status.state == *state);
    }
    tasks.retain(|task| task.status.timestamp >= request.status_timestamp_after);
    // A database may order ids otherwise.
    tasks.sort_by(|one, other| place_of(other).cmp(&place_of(one)));
    Ok(tasks)
}
