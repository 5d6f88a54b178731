//! Progress notifications, for a call that asks for them.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::service::RequestContext;
use rmcp::{Peer, RoleServer};
use tokio::time::sleep;

use crate::job::Step;

/// Clients give up on a call that has been silent for a minute, and some sooner.
const HEARTBEAT: Duration = Duration::from_secs(10);

pub(super) struct Progress {
    peer: Peer<RoleServer>,
    token: Option<ProgressToken>,
    count: AtomicU32,
}

impl Progress {
    pub(super) fn of(context: &RequestContext<RoleServer>) -> Self {
        Self {
            peer: context.peer.clone(),
            token: context.meta.get_progress_token(),
            count: AtomicU32::new(0),
        }
    }

    pub(super) async fn tell(&self, step: Step) {
        match step {
            Step::Started { agent, .. } => self.send(format!("{agent} is working")).await,
            Step::Hidden => self.send("Working".into()).await,
            Step::Finished { .. } | Step::Handoff { .. } => {}
        }
    }

    /// It never ends.
    pub(super) async fn beat<T>(&self) -> T {
        loop {
            sleep(HEARTBEAT).await;
            self.tell(Step::Hidden).await;
        }
    }

    async fn send(&self, message: String) {
        let Some(token) = self.token.clone() else {
            return;
        };
        let count = self.count.fetch_add(1, Ordering::Relaxed) + 1;
        let progress = ProgressNotificationParam::new(token, count.into()).with_message(message);
        // It fails only for a client that has gone, whose call is cancelled then.
        let _ = self.peer.notify_progress(progress).await;
    }
}
