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
use super::content_store::{ContentStore, damaged};
use super::{Journal, Row, Stage, State, Story, milliseconds};
use super::{RunStatus, RunSummary, SummaryFields};
use crate::api::request::Request;
use crate::base::Name;
use crate::base::content::{Media, joined};
use crate::base::digest::digest;
use crate::base::money::Usd;
use crate::base::stop::{Stop, StopKind};
use crate::budget::limits::StoredLimits;
use crate::conversation::transcript::{Body, Entry, History};
use crate::plan::Plan;
use crate::report::{Report, ReportFields, Status};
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
pub(super) struct StoredRequest {
    pub input: String,
    start_at: Option<String>,
    vars: Map<String, Value>,
    limits: StoredLimits,
    #[serde(default)]
    depth: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredHistory {
    entries: String,
    active_agent: Option<Name>,
}

#[derive(Serialize, Deserialize)]
struct StoredEnding {
    report: Value,
    turn: StoredHistory,
    artefacts: Vec<Media>,
    #[serde(deserialize_with = "Usd::stored")]
    priced: Usd,
}

impl StoredHistory {
    fn of(entries: &[Entry], active_agent: Option<Name>, contents: &mut ContentStore) -> Self {
        Self {
            entries: contents.keep_list(entries),
            active_agent,
        }
    }

    fn restored(self, contents: &ContentStore) -> Result<History, StoreError> {
        Ok(History::of(
            contents.list(&self.entries)?,
            self.active_agent,
        ))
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

pub(super) fn report_of(ending: &str, contents: &ContentStore) -> Result<Report, StoreError> {
    let StoredEnding {
        report,
        turn,
        artefacts,
        priced,
    } = contents.unpack(ending)?;
    let fields = ReportFields::deserialize(report).map_err(damaged)?;
    Ok(Report(Arc::new(ReportFields {
        turn: turn.restored(contents)?,
        artefacts,
        priced,
        ..fields
    })))
}

pub(super) fn rows_of(
    rows: Vec<(String, String)>,
    contents: &ContentStore,
) -> Result<BTreeMap<String, Row>, StoreError> {
    rows.into_iter()
        .map(|(key, text)| Ok((key, contents.unpack(&text)?)))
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
    let mut contents = ContentStore::new(request.owner.as_deref(), Default::default());
    let kept = StoredRequest {
        input: contents.keep_list(&[Entry::new(Body::User {
            parts: request.parts.clone(),
        })]),
        start_at: request.start_at.clone(),
        vars: request.vars.clone(),
        limits: StoredLimits::of(&request.limits),
        depth: request.depth,
    };
    let history = StoredHistory::of(
        &request.history.entries,
        request.history.active_agent.clone(),
        &mut contents,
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
    let (text, history) = (contents.pack(&kept), contents.pack(&history));
    let new = NewRun {
        summary,
        source: source.clone(),
        request: text,
        history,
        content: contents.unsent,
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
            contents: ContentStore::new(kept.summary.owner(), std::mem::take(&mut kept.content)),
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
            contents,
            unsent,
            unread,
            ..
        } = self.state.get_mut();
        if kept.is_new && request.session.is_none() {
            return Ok(None);
        }
        request.history = match &*kept.history {
            "" => History::new(),
            history => contents
                .unpack::<StoredHistory>(history)?
                .restored(contents)?,
        };
        if kept.is_new {
            return Ok(None);
        }
        let (mut stored, summary) = (
            contents.unpack::<StoredRequest>(&kept.request)?,
            &kept.summary,
        );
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
        if let [input] = &*contents.list(&stored.input)?
            && let Body::User { parts } = input.body()
        {
            request.parts.clone_from(parts);
        }
        request.limits = stored.limits.restored(&request.limits)?;
        stored.limits = StoredLimits::of(&request.limits);
        unsent.amended = Some((source.clone(), contents.pack(&stored)));
        request.depth = stored.depth;
        (request.start_at, request.vars, request.labels) =
            (stored.start_at, stored.vars, summary.0.labels.clone());

        self.recorded = rows_of(kept.rows, contents)?;
        *unread = self.recorded.keys().cloned().collect();
        let decisions = kept
            .decisions
            .into_iter()
            .map(|(id, text)| Ok((id, contents.unpack(&text)?)));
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
            .map(|ending| report_of(&ending, contents))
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
            let (contents, turn) = (&mut self.state.lock().contents, report.turn());
            let goes_on = fields.status == RunStatus::Completed && fields.session.is_some();
            let history = goes_on.then(|| {
                let whole = StoredHistory::of(
                    &[history, &turn.entries].concat(),
                    turn.active_agent.clone(),
                    contents,
                );
                contents.pack(&whole)
            });
            let kept = StoredEnding {
                report: json!(report),
                turn: StoredHistory::of(&turn.entries, turn.active_agent.clone(), contents),
                artefacts: report.artefacts().to_vec(),
                priced: report.cost(),
            };
            Ending {
                summary: RunSummary(fields),
                text: contents.pack(&kept),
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
    let fields = ReportFields {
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
