//! A console at work: all that its requests share.

use std::sync::Arc;

use handoff_runtime::SetupError;
use handoff_store::Store;

use crate::Console;
use crate::drives::Drives;
use crate::index::LiveIndex;
use crate::team::Team;

pub(crate) struct Service {
    pub settings: Console,
    pub store: Store,
    pub index: Arc<LiveIndex>,
    pub team: Arc<Team>,
    pub drives: Arc<Drives>,
}

impl Service {
    pub(crate) fn start(mut settings: Console) -> Result<Arc<Self>, SetupError> {
        settings.check()?;
        Ok(Arc::new(Self {
            store: settings.store.clone(),
            index: LiveIndex::start(settings.store.clone()),
            team: Team::start(settings.team.take()),
            drives: Arc::default(),
            settings,
        }))
    }

    pub(crate) async fn wind_down(&self) {
        self.drives.wind_down().await;
        self.team.shut_down().await;
    }
}
