//! The two ends of a stored run: its request going into the store or coming back out, and its ending.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::backend::{
    Backend, Ending, Kept, Lease, NewRun, Source, StoreError, StoreErrorKind, Write, store_error,
};
use super::content_store::{Shelf, damaged};
use super::{Journal, Row, Stage, State, Story, milliseconds};
use super::{RunStatus, RunSummary, SummaryFields};
use crate::api::request::Request;
use crate::base::Name;
use crate::base::content::{Media, joined};
use crate::base::digest::digest;
use crate::base::money::Usd;
use crate::base::stop::{Stop, StopKind};
use crate::budget::limits::KeptLimits;
use crate::conversation::transcript::{Body, Entry, History};
use crate::plan::Plan;
use crate::report::{Fields, Report, Status};
use crate::team::topology::Topology;

const INPUT_CHARACTERS: usize = 120;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    /// A new run, or one of this id and the same request that is stored already.
    Run,
    Resume,
    Replay,
    /// Another process has the run of this request, or is about to.
    Join,
}

pub(crate) struct Opened {
    pub journal: Arc<Journal>,
    /// The report with which the run last ended, unless it has been driven since.
    pub ending: Option<Report>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct KeptRequest {
    pub input: String,
    start_at: Option<String>,
    vars: Map<String, Value>,
    limits: KeptLimits,
    #[serde(default)]
    depth: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct KeptHistory {
    entries: String,
    active_agent: Option<Name>,
}

#[derive(Serialize, Deserialize)]
struct KeptEnding {
    report: Value,
    turn: KeptHistory,
    artefacts: Vec<Media>,
    #[serde(deserialize_with = "Usd::stored")]
    priced: Usd,
}

impl KeptHistory {
    fn of(entries: &[Entry], active_agent: Option<Name>, shelf: &mut Shelf) -> Self {
        Self {
            entries: shelf.keep_list(entries),
            active_agent,
        }
    }

    fn restored(self, shelf: &Shelf) -> Result<History, StoreError> {
        Ok(History::of(shelf.list(&self.entries)?, self.active_agent))
    }
}

/// `origin` is whatever it takes to build the runtime again, such as a file.
pub(crate) fn source_of(topology: &Topology, origin: Option<&Value>) -> Arc<Source> {
    let text = json!({"outline": topology.outline(), "origin": origin}).to_string();
    Arc::new(Source {
        id: digest(&[&text]),
        text,
    })
}

pub(super) fn report_of(ending: &str, shelf: &Shelf) -> Result<Report, StoreError> {
    let KeptEnding {
        report,
        turn,
        artefacts,
        priced,
    } = shelf.unpack(ending)?;
    let fields = Fields::deserialize(report).map_err(damaged)?;
    Ok(Report(Arc::new(Fields {
        turn: turn.restored(shelf)?,
        artefacts,
        priced,
        ..fields
    })))
}

pub(super) fn rows_of(
    rows: Vec<(String, String)>,
    shelf: &Shelf,
) -> Result<BTreeMap<String, Row>, StoreError> {
    rows.into_iter()
        .map(|(key, text)| Ok((key, shelf.unpack(&text)?)))
        .collect()
}

/// Opens the run's journal, and makes `request` what the store has for this run.
pub(crate) async fn open(
    (store, source): &(Arc<dyn Backend>, Arc<Source>),
    plan: &Plan,
    id: &str,
    request: &mut Request,
    intent: Intent,
) -> Result<Opened, Stop> {
    let owner = request.owner.as_deref().map(String::from);
    let mut asked = None;
    let (lease, kept) = match intent {
        Intent::Replay => (None, store.read(id.into(), owner).await?),
        Intent::Join => {
            asked =
                Some(new_run(plan, id, request, source).1).filter(|_| !request.parts.is_empty());
            (None, store.read(id.into(), owner).await?)
        }
        Intent::Resume => store
            .open(id.into(), owner, None)
            .await
            .map(|(lease, kept)| (Some(lease), kept))?,
        Intent::Run => {
            let (new, print) = new_run(plan, id, request, source);
            asked = Some(print);
            store
                .open(id.into(), owner, Some(new))
                .await
                .map(|(lease, kept)| (Some(lease), kept))?
        }
    };
    let (journal, rest) = Journal::new(lease, kept);
    match journal.restore(rest, request, asked, source) {
        Ok((journal, ending)) => Ok(Opened {
            journal: Arc::new(journal),
            ending,
        }),
        Err((journal, stop)) => {
            journal.release().await;
            Err(stop)
        }
    }
}

/// What makes two requests the same.
type Asked = (String, Map<String, Value>, Option<Name>, Option<Name>);

fn new_run(plan: &Plan, id: &str, request: &Request, source: &Arc<Source>) -> (Box<NewRun>, Asked) {
    let mut shelf = Shelf::new(request.owner.as_deref(), Default::default());
    let kept = KeptRequest {
        input: shelf.keep_list(&[Entry::new(Body::User {
            parts: request.parts.clone(),
        })]),
        start_at: request.start_at.clone(),
        vars: request.vars.clone(),
        limits: KeptLimits::of(&request.limits),
        depth: request.depth,
    };
    let history = KeptHistory::of(
        &request.history.entries,
        request.history.active_agent.clone(),
        &mut shelf,
    );
    let summary = RunSummary(SummaryFields {
        run_id: id.into(),
        topology: plan.topology.name().into(),
        owner: request.owner.as_deref().map(Into::into),
        session: request.session.as_deref().map(Into::into),
        labels: request.labels.clone(),
        started: jiff::Timestamp::now(),
        input_preview: joined(&request.parts)
            .chars()
            .take(INPUT_CHARACTERS)
            .collect(),
        ..SummaryFields::default()
    });
    let (text, history) = (shelf.pack(&kept), shelf.pack(&history));
    let new = NewRun {
        summary,
        source: source.clone(),
        request: text,
        history,
        content: shelf.unsent,
    };
    (
        Box::new(new),
        (
            kept.input,
            kept.vars,
            request.owner.clone(),
            request.session.clone(),
        ),
    )
}

impl Journal {
    /// A journal that has only the lease and the content, and the rest of what was kept.
    fn new(lease: Option<Box<dyn Lease>>, mut kept: Kept) -> (Box<Self>, Kept) {
        let state = State {
            stage: Stage::Live,
            shelf: Shelf::new(kept.summary.owner(), std::mem::take(&mut kept.content)),
            unsent: Write::default(),
            agents: HashSet::new(),
            unread: Default::default(),
            divergences: Vec::new(),
        };
        let journal = Self {
            recorded: BTreeMap::new(),
            decisions: Default::default(),
            lease,
            summary: kept.summary.clone(),
            clock: (Duration::ZERO, Instant::now()),
            state: Mutex::new(state),
        };
        (Box::new(journal), kept)
    }

    fn restore(
        mut self: Box<Self>,
        kept: Kept,
        request: &mut Request,
        asked: Option<Asked>,
        source: &Arc<Source>,
    ) -> Result<(Self, Option<Report>), (Box<Self>, Stop)> {
        match self.load(kept, request, asked, source) {
            Ok(ending) => Ok((*self, ending)),
            Err(stop) => Err((self, stop)),
        }
    }

    fn load(
        &mut self,
        kept: Kept,
        request: &mut Request,
        asked: Option<Asked>,
        source: &Arc<Source>,
    ) -> Result<Option<Report>, Stop> {
        let State {
            shelf,
            unsent,
            unread,
            ..
        } = self.state.get_mut();
        if kept.is_new && request.session.is_none() {
            return Ok(None);
        }
        request.history = match &*kept.history {
            "" => History::new(),
            history => shelf.unpack::<KeptHistory>(history)?.restored(shelf)?,
        };
        if kept.is_new {
            return Ok(None);
        }
        let (mut stored, summary) = (shelf.unpack::<KeptRequest>(&kept.request)?, &kept.summary);
        (request.owner, request.session) = (
            summary.owner().map(Into::into),
            summary.session().map(Into::into),
        );
        let same = (
            stored.input.clone(),
            stored.vars.clone(),
            request.owner.clone(),
            request.session.clone(),
        );
        if asked.is_some_and(|asked| asked != same) {
            let message = format!(
                "there is a run `{}` already, of another request; give this one another id",
                summary.run_id()
            );
            return Err(Stop::new(StopKind::Invalid, message));
        }
        if let [input] = &*shelf.list(&stored.input)?
            && let Body::User { parts } = input.body()
        {
            request.parts.clone_from(parts);
        }
        request.limits = stored.limits.restored(&request.limits)?;
        stored.limits = KeptLimits::of(&request.limits);
        unsent.amended = Some((source.clone(), shelf.pack(&stored)));
        request.depth = stored.depth;
        (request.start_at, request.vars, request.labels) =
            (stored.start_at, stored.vars, summary.0.labels.clone());

        self.recorded = rows_of(kept.rows, shelf)?;
        *unread = self.recorded.keys().cloned().collect();
        let decisions = kept
            .decisions
            .into_iter()
            .map(|(id, text)| Ok((id, shelf.unpack(&text)?)));
        self.decisions = decisions.collect::<Result<_, StoreError>>()?;
        let latest = self
            .recorded
            .values()
            .map(|row| row.at.saturating_add(row.took))
            .max();
        self.clock = (
            summary
                .time()
                .max(Duration::from_millis(latest.unwrap_or(0))),
            Instant::now(),
        );
        let ending = kept
            .ending
            .map(|ending| report_of(&ending, shelf))
            .transpose()?;
        if self.lease.is_none() {
            // A replay ends where the run did, whatever has been decided since.
            ending
                .iter()
                .flat_map(Report::pending)
                .for_each(|item| drop(self.decisions.remove(item.id())));
        }
        Ok(ending)
    }

    pub(crate) fn has_record(&self) -> bool {
        !self.recorded.is_empty()
    }

    /// Leaves the run for a worker to take, and gives the lease up.
    pub(crate) async fn queue(&self) -> Result<(), Stop> {
        let summary = RunSummary(SummaryFields {
            status: RunStatus::Queued,
            stop_kind: None,
            ..self.summary.0.clone()
        });
        self.send(|write| {
            write.ending = Some(Box::new(Ending {
                summary,
                text: String::new(),
                history: None,
            }))
        })
        .await
        .map(drop)
    }

    /// Stores the ending, and gives the lease up. `history` is the conversation before this turn.
    pub(crate) async fn end(&self, report: &Report, history: &[Entry]) -> Result<(), Stop> {
        let mut fields = SummaryFields {
            status: report.status().into(),
            time_ms: milliseconds(self.elapsed()),
            path: report.path().clone(),
            stop_kind: report.stop().map(Stop::kind),
            usage: report.usage(),
            usage_by_agent: report
                .usage_by_agent()
                .map(|(agent, usage)| (agent.into(), usage))
                .collect(),
            ..self.summary.0.clone()
        };
        fields.count_edges(report.handoffs().iter());
        let ending = {
            let (shelf, turn) = (&mut self.state.lock().shelf, report.turn());
            let goes_on = fields.status == RunStatus::Completed && fields.session.is_some();
            let history = goes_on.then(|| {
                let whole = KeptHistory::of(
                    &[history, &turn.entries].concat(),
                    turn.active_agent.clone(),
                    shelf,
                );
                shelf.pack(&whole)
            });
            let kept = KeptEnding {
                report: json!(report),
                turn: KeptHistory::of(&turn.entries, turn.active_agent.clone(), shelf),
                artefacts: report.artefacts().to_vec(),
                priced: report.cost(),
            };
            Ending {
                summary: RunSummary(fields),
                text: shelf.pack(&kept),
                history,
            }
        };
        self.send(|write| write.ending = Some(Box::new(ending)))
            .await
            .map(drop)
    }
}

/// Ends a run that nobody is driving with this stop, and gives its report. One that has an answer keeps it.
pub async fn close_out(store: &dyn Backend, run: &str, stop: Stop) -> Result<Report, StoreError> {
    let (lease, kept) = store.open(run.into(), None, None).await?;
    let story = Story::of(store.read(run.into(), None).await?)?;
    let (mut journal, _) = Journal::new(Some(lease), kept);
    if let Some(report) = story
        .report
        .as_ref()
        .filter(|report| report.stop().is_none())
    {
        journal.release().await;
        return Ok(report.clone());
    }
    let so_far = story
        .report
        .as_ref()
        .map_or_else(|| story.partial_report(), |report| (*report.0).clone());
    let fields = Fields {
        status: Status::of(Some(&stop)),
        stop: Some(stop),
        pending: Vec::new(),
        ..so_far
    };
    journal.clock.0 = story.summary.time();
    let report = Report(Arc::new(fields));
    journal
        .end(&report, &[])
        .await
        .map_err(|stop| store_error(StoreErrorKind::Unavailable, stop.message()))?;
    Ok(report)
}
