//! Where a browser returns to after an action on a run.

use handoff_runtime::RunSummary;
use serde::Deserialize;

use super::page_of;
use crate::http::query_of;

/// The page that the form was on.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Back {
    #[default]
    Run,
    Inbox,
    Session,
    Try,
}

impl Back {
    /// `notice` is one of those in `frame.html`.
    pub(super) fn page(self, run: &RunSummary, notice: Option<&str>) -> String {
        let notice = ("done", notice);
        let of_session = query_of([("session", run.session()), ("owner", run.owner()), notice]);
        match self {
            Self::Run => page_of(run.run_id()) + &query_of([notice]),
            Self::Inbox => format!("/inbox{}", query_of([notice])),
            Self::Session => format!("/session{of_session}"),
            Self::Try => format!("/try{of_session}"),
        }
    }
}
