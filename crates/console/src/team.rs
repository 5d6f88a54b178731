//! The team that the console can drive, and its file, which is built again when it has been saved.

use std::sync::Arc;

use handoff_config::commands::{path_of, read_again, reads_the_same, with_flags_of};
use handoff_config::{Diagnostic, TopologyFile};
use handoff_runtime::Runtime;
use handoff_store::StoredRun;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use crate::http::Rejection;

#[derive(Clone)]
pub(crate) enum TeamSource {
    Runtime(Runtime),
    File(Box<TopologyFile>),
}

pub(crate) struct Team {
    /// As it was given. It keeps the path, and whatever came from outside the file.
    file: Option<TopologyFile>,
    /// The reading that was last built, well or not. Whoever builds has this lock.
    tried: tokio::sync::Mutex<Option<TopologyFile>>,
    state: Mutex<TeamState>,
}

/// A file that has gone wrong leaves the team as it last loaded.
#[derive(Clone, Default, Serialize)]
pub(crate) struct TeamState {
    #[serde(skip)]
    pub runtime: Option<Runtime>,
    /// What the runtime was built from.
    #[serde(skip)]
    built: Option<Arc<TopologyFile>>,
    file: Option<String>,
    loading: bool,
    loaded: Option<Timestamp>,
    /// The file as it is now cannot be used.
    broken: bool,
    problems: Vec<Value>,
}

/// A runtime for one drive.
pub(crate) struct DriveRuntime {
    pub runtime: Runtime,
    /// It was built for this drive alone, and is shut down after it.
    pub is_single_use: bool,
}

impl Team {
    pub(crate) fn start(source: Option<TeamSource>) -> Arc<Self> {
        let mut state = TeamState::default();
        let mut file = None;
        match source {
            Some(TeamSource::Runtime(runtime)) => state.runtime = Some(runtime),
            Some(TeamSource::File(given)) => {
                state.file = Some(path_of(&given).display().to_string());
                state.loading = true;
                file = Some(*given);
            }
            None => {}
        }

        let team = Arc::new(Self {
            file,
            tried: tokio::sync::Mutex::default(),
            state: Mutex::new(state),
        });
        tokio::spawn(team.clone().reload_unless_busy());
        team
    }

    pub(crate) fn state(&self) -> TeamState {
        self.state.lock().clone()
    }

    /// Builds the file if it has changed, unless that is under way.
    pub(crate) async fn reload_unless_busy(self: Arc<Self>) {
        if let Ok(mut tried) = self.tried.try_lock() {
            self.reload(&mut tried).await;
        }
    }

    async fn reload(&self, tried: &mut Option<TopologyFile>) {
        let Some(given) = &self.file else {
            return;
        };
        let file = match read_again(given) {
            Ok(file) => file,
            Err(error) => {
                *tried = None;
                return self.state.lock().fail(as_json(error.diagnostics()));
            }
        };
        if tried
            .as_ref()
            .is_some_and(|tried| reads_the_same(tried, &file))
        {
            return;
        }

        self.state.lock().loading = true;
        let built = build(&file).await;
        *tried = Some(file.clone());

        let mut state = self.state.lock();
        match built {
            Ok((runtime, warnings)) => {
                *state = TeamState {
                    runtime: Some(runtime),
                    built: Some(Arc::new(file)),
                    file: state.file.take(),
                    loading: false,
                    loaded: Some(Timestamp::now()),
                    broken: false,
                    problems: warnings,
                }
            }
            Err(problems) => state.fail(problems),
        }
    }

    /// The team as its file is now. One that was broken is tried again, since the cause may have lain elsewhere.
    async fn latest(&self) -> TeamState {
        let mut tried = self.tried.lock().await;
        if self.state.lock().broken {
            *tried = None;
        }
        self.reload(&mut tried).await;
        self.state()
    }

    pub(crate) async fn for_new_run(&self) -> Result<DriveRuntime, Rejection> {
        let state = self.latest().await;
        Ok(DriveRuntime {
            runtime: state
                .runtime_for(None)
                .map_err(Rejection::conflict)?
                .clone(),
            is_single_use: false,
        })
    }

    /// A run keeps the model and the caps that flags gave it.
    pub(crate) async fn for_run(&self, run: &StoredRun) -> Result<DriveRuntime, Rejection> {
        let state = self.latest().await;
        let topology = run.summary().topology();
        let runtime = state
            .runtime_for(Some(topology))
            .map_err(Rejection::conflict)?;

        let Some(file) = state
            .built
            .as_ref()
            .and_then(|file| with_flags_of(file, run))
        else {
            return Ok(DriveRuntime {
                runtime: runtime.clone(),
                is_single_use: false,
            });
        };
        match file.build().await {
            Ok(built) => Ok(DriveRuntime {
                runtime: built.into_inner(),
                is_single_use: true,
            }),
            Err(error) => Err(Rejection::conflict(format!(
                "the file cannot be built with the flags that this run was given:\n{error}"
            ))),
        }
    }

    /// A runtime that was given is its owner's to end.
    pub(crate) async fn shut_down(&self) {
        if let (Some(_), Some(runtime)) = (&self.file, self.state().runtime) {
            runtime.shut_down().await;
        }
    }
}

impl TeamState {
    fn fail(&mut self, problems: Vec<Value>) {
        self.loading = false;
        self.broken = true;
        self.problems = problems;
    }

    pub(crate) fn name(&self) -> Option<&str> {
        Some(self.runtime.as_ref()?.topology().name())
    }

    /// The runtime for a run of this topology, or for a new one. Otherwise it says what is lacking.
    pub(crate) fn runtime_for(&self, topology: Option<&str>) -> Result<&Runtime, String> {
        let Some(runtime) = &self.runtime else {
            return Err(match &self.file {
                None => {
                    "this console has no topology file; start it as `handoff console FILE`".into()
                }
                Some(file) if self.loading => format!("{file} is still being loaded"),
                Some(file) => format!("{file} cannot be loaded; Try it lists its problems"),
            });
        };
        let own = runtime.topology().name();
        match topology {
            Some(other) if other != own => Err(format!(
                "this console has the team `{own}`, and the run is one of `{other}`; start a console with that team's file"
            )),
            _ => Ok(runtime),
        }
    }
}

/// A runtime with its local models loaded and its warnings, or else the problems.
async fn build(file: &TopologyFile) -> Result<(Runtime, Vec<Value>), Vec<Value>> {
    let built = file
        .build()
        .await
        .map_err(|error| as_json(error.diagnostics()))?;
    let warnings = as_json(
        built
            .warnings()
            .iter()
            .filter(|warning| warning.line().is_some()),
    );
    let runtime = built.into_inner();
    match runtime.warm_up().await {
        Ok(()) => Ok((runtime, warnings)),
        Err(error) => {
            let message = error.to_string();
            Err(vec![
                json!({"severity": "error", "message": message, "text": message}),
            ])
        }
    }
}

/// Each as `check --json` has it, with the `text` that `check` prints.
fn as_json<'a>(diagnostics: impl IntoIterator<Item = &'a Diagnostic>) -> Vec<Value> {
    let with_text = |diagnostic: &Diagnostic| {
        let mut json = json!(diagnostic);
        json["text"] = diagnostic.to_string().into();
        json
    };
    diagnostics.into_iter().map(with_text).collect()
}
