//! A session as a conversation: a user's, to read, or the operator's own, to try the team with.

use std::time::Duration;

use axum::extract::State;
use handoff_inspect::pages::{segment, traffic_svg};
use handoff_runtime::internal::console::outline_of;
use handoff_store::{StoredRun, timeline_of};
use minijinja::{Value as PageValue, context};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::run::drawing_of;
use super::{awaited_by, whole_runs};
use crate::actions::CHAT_OWNER;
use crate::http::{Answer, Query, Rejection, Shared, Visitor};
use crate::index::{Order, Selection};
use crate::service::Service;
use crate::typed::Paging;

const TURNS_A_PAGE: usize = 20;
/// How long a page waits for a file that has changed. One that takes longer is shown as loading.
const RELOAD_TIME: Duration = Duration::from_millis(150);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SessionName {
    session: Option<String>,
    owner: Option<String>,
    /// The first has the latest turns.
    page: Option<String>,
}

struct Turns {
    data: Value,
    latest: Option<StoredRun>,
}

impl Turns {
    async fn read(service: &Service, name: &SessionName, owner: &str) -> Result<Self, Rejection> {
        let paging = Paging::read(name.page.as_deref(), TURNS_A_PAGE)?;
        let selection = Selection {
            owner: Some(owner),
            // No run has a session of no name.
            session: Some(name.session.as_deref().unwrap_or_default()),
            ..Selection::default()
        };
        let index = service.index.current().await?;
        let found = index.find(&selection, Order::Newest, paging);
        let total = index.total(&selection);
        drop(index);

        let runs = whole_runs(service, &found.ids).await?;
        let turns = runs.iter().rev().map(|run| {
            let report = run.report();
            json!({
                "run": run.summary(),
                "input": timeline_of(run).input,
                "agent": report.and_then(|report| report.agent()),
                "output": report.map(|report| report.output()),
                "stop": report.and_then(|report| report.stop()),
                "draft": service.drives.draft_of(run.summary().run_id()),
                "awaited": awaited_by(service, run),
            })
        });
        let data = json!({
            "session": name.session,
            "owner": Some(owner).filter(|owner| !owner.is_empty()),
            "total": total,
            "page": paging.number,
            "next_page": paging.next(found.count),
            "turns": Vec::from_iter(turns),
        });
        Ok(Self {
            data,
            latest: runs.into_iter().next(),
        })
    }

    fn drawing(&self, visitor: &Visitor) -> Option<PageValue> {
        let run = self.latest.as_ref()?;
        let visit_link = format!(
            "{}/runs/{}#visit-",
            visitor.base,
            segment(run.summary().run_id())
        );
        Some(drawing_of(run, &visit_link))
    }
}

pub(crate) async fn session(
    State(service): Shared,
    visitor: Visitor,
    Query(name): Query<SessionName>,
) -> Answer {
    let turns = Turns::read(&service, &name, name.owner.as_deref().unwrap_or_default()).await?;
    let Some(drawing) = turns.drawing(&visitor) else {
        return Err(Rejection::not_found(
            "no such turns are stored; give the `session` and its `owner` as a run has them",
        ));
    };
    visitor
        .show(&service, "session.html", turns.data, context! { drawing })
        .await
}

pub(crate) async fn try_it(
    State(service): Shared,
    visitor: Visitor,
    Query(name): Query<SessionName>,
) -> Answer {
    let _ = timeout(
        RELOAD_TIME,
        tokio::spawn(service.team.clone().reload_unless_busy()),
    )
    .await;
    let team = service.team.state();
    let mut turns =
        Turns::read(&service, &name, name.owner.as_deref().unwrap_or(CHAT_OWNER)).await?;

    // The last turn's path is shown until the graph is another.
    let outline = team
        .runtime
        .as_ref()
        .map(|runtime| outline_of(runtime.topology()));
    let had = turns.latest.as_ref().map(|run| &timeline_of(run).outline);
    let drawing = match &outline {
        Some(outline) if had != Some(outline) => Some(PageValue::from_safe_string(traffic_svg(
            outline,
            std::iter::empty(),
        ))),
        _ => turns.drawing(&visitor),
    };

    turns.data["topology"] = json!(team.name());
    turns.data["team"] = json!(team);
    visitor
        .show(&service, "try.html", turns.data, context! { drawing })
        .await
}
