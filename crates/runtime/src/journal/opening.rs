//! The start of a drive: a request goes into the store, or comes back out of it with all that earlier drives wrote.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::backend::{
    Backend, DrivenBy, Kept, Lease, NewRun, Opening, RunData, Source, StoreError, Write,
};
use super::content_store::ContentStore;
use super::fork::new_fork;
use super::format::run::{StoredEnding, StoredHistory, StoredRequest};
use super::{
    ForkPoint, Journal, OnChange, Record, RecordKind, Row, Rows, RunSummary, State, StoredLimits,
    StoredSource, SummaryFields, add_by_model,
};
use crate::base::Name;
use crate::base::amount::Caps;
use crate::base::canceller::Canceller;
use crate::base::content::{Part, joined};
use crate::base::digest::digest;
use crate::base::key::Key;
use crate::base::stop::{Stop, StopKind};
use crate::budget::Pool;
use crate::budget::limits::Limits;
use crate::conversation::history::History;
use crate::conversation::transcript::{Body, Entry};
use crate::report::Report;
use crate::team::answer::AnswerTerms;
use crate::team::topology::Topology;

const PREVIEW_CHARACTERS: usize = 120;

/// Why a run is opened.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    /// A new run, or one of this id and the same request that is stored already.
    Run,
    Resume,
    /// A new run from the past of another, or that fork if it is stored already.
    Fork,
    Replay,
    /// To take it through another topology. All its record is then the past.
    Compare,
    /// Another process has the run of this request, or is about to.
    Join,
}

/// Where a runtime keeps its runs, and what each of them remembers of that runtime.
#[derive(Clone)]
pub(crate) struct Storage {
    pub backend: Arc<dyn Backend>,
    pub source: Arc<Source>,
    pub(super) topology_name: String,
    /// Those that the runtime's own limits and its agents' name.
    pools: Vec<Pool>,
}

impl Storage {
    /// `origin` is whatever it takes to build the runtime again, such as a file.
    pub(crate) fn new(
        backend: Arc<dyn Backend>,
        topology: &Topology,
        limits: &Limits,
        origin: Option<&Value>,
    ) -> Self {
        let text = json!(StoredSource::of(topology, origin)).to_string();
        let of_agents = topology
            .graph()
            .nodes()
            .filter_map(|(_, node)| node.data.limits.as_deref());
        let pools = of_agents.chain([limits]).flat_map(|limits| &limits.pools);
        Self {
            backend,
            source: Arc::new(Source {
                id: digest(&[&text]),
                text,
            }),
            topology_name: topology.name().into(),
            pools: pools.cloned().collect(),
        }
    }
}

/// The part of a request that a store keeps.
#[derive(Clone, Default)]
pub(crate) struct Submission {
    pub parts: Vec<Part>,
    pub history: History,
    pub start_at: Option<String>,
    pub vars: Map<String, Value>,
    pub owner: Option<Name>,
    pub session: Option<Name>,
    pub labels: BTreeMap<String, String>,
    pub limits: Limits,
    /// What the caps of a stored run are raised to this time.
    pub raise: Caps,
    /// The caps that are named outright this time, which ends any earlier raise of them.
    pub named_caps: Caps,
    pub depth: u32,
    pub answer: AnswerTerms,
    /// What its caller knows it by.
    pub message_id: Option<String>,
    /// It is a case of an evaluation.
    pub is_trial: bool,
    /// If its session has had no turn, `history` is what that begins with.
    pub seeds_session: bool,
    /// The aliases for which it brings models of its own, now or in an earlier drive.
    pub own_models: BTreeSet<String>,
    /// It was stored by release 93af803, in which a payload lasted for one turn.
    pub is_of_first_release: bool,
    /// In place of the runtime's.
    pub on_change: Option<OnChange>,
    pub fork_point: Option<ForkPoint>,
    /// In a fork: each tool that a run which it comes from has called, with that run's id.
    pub called_before: BTreeMap<String, Name>,
    pub original_session: Option<Name>,
    /// That of the topology to which it is submitted this time.
    pub version: Option<String>,
    /// Who submits it this time, which is not stored.
    pub driven_by: DrivenBy,
}

/// What replaces a stored run's request, and its source.
pub(super) struct Amendment {
    pub request: StoredRequest,
    pub source: Option<Arc<Source>>,
}

impl Submission {
    fn input_entry(&self) -> Entry {
        Entry::new(Body::User {
            parts: self.parts.clone(),
        })
    }

    fn as_new_run(&self, id: &str, storage: &Storage) -> Box<NewRun> {
        let mut contents = ContentStore::new(self.owner.as_deref(), Default::default());
        let request = StoredRequest {
            input: contents.keep_list(&[self.input_entry()]),
            start_at: self.start_at.clone(),
            vars: self.vars.clone(),
            limits: StoredLimits::of(&self.limits),
            depth: self.depth,
            answer: self.answer.clone(),
            message_id: self.message_id.clone(),
            is_trial: self.is_trial,
            own_models: self.own_models.clone(),
            later_vars: Map::new(),
            is_of_later_release: true,
            generation: 0,
            on_change: None,
            called_before: BTreeMap::new(),
            original_session: None,
        };
        let input = joined(&self.parts);
        let summary = RunSummary(SummaryFields {
            run_id: id.into(),
            topology: storage.topology_name.clone(),
            topology_version: self.version.clone(),
            owner: self.owner.as_deref().map(Into::into),
            session: self.session.as_deref().map(Into::into),
            labels: self.labels.clone(),
            started: jiff::Timestamp::now(),
            input_preview: input.chars().take(PREVIEW_CHARACTERS).collect(),
            ..SummaryFields::default()
        });
        Box::new(NewRun {
            summary,
            source: storage.source.clone(),
            request: contents.pack(&request),
            history: StoredHistory::pack(&self.history, &mut contents),
            content: contents.unsent,
            kept: Kept::default(),
        })
    }

    /// Whether this asks what the stored run was asked, for the same owner and session.
    fn is_same_as(&self, stored: &StoredRequest, summary: &RunSummary) -> bool {
        let mut contents = ContentStore::new(self.owner.as_deref(), Default::default());
        contents.keep_list(&[self.input_entry()]) == stored.input
            && self.vars == stored.vars
            && self.answer == stored.answer
            && self.owner.as_deref() == summary.owner()
            && self.session.as_deref() == summary.session()
    }

    /// Becomes what the stored run was asked. Limits that are set here replace the stored ones.
    fn restore(
        &mut self,
        stored: &StoredRequest,
        summary: &RunSummary,
        contents: &ContentStore,
        storage: &Storage,
    ) -> Result<(), Stop> {
        if let [input] = &*contents.list(&stored.input)?
            && let Body::User { parts } = input.body()
        {
            self.parts.clone_from(parts);
        }
        self.start_at.clone_from(&stored.start_at);
        self.vars.clone_from(&stored.vars);
        self.vars.extend(stored.later_vars.clone());
        self.owner = summary.owner().map(Into::into);
        self.session = summary.session().map(Into::into);
        self.labels.clone_from(&summary.0.labels);
        self.limits = stored.limits.restored(&self.limits, &storage.pools)?;
        let still_raised = self.limits.raised.without(self.named_caps);
        self.limits.raised = still_raised.higher(self.raise);
        self.own_models.extend(stored.own_models.iter().cloned());
        self.depth = stored.depth;
        self.is_trial = stored.is_trial;
        self.answer.clone_from(&stored.answer);
        self.is_of_first_release = !stored.is_of_later_release;
        self.on_change = self.on_change.or(stored.on_change);
        self.called_before.clone_from(&stored.called_before);
        self.original_session.clone_from(&stored.original_session);
        Ok(())
    }
}

impl Journal {
    /// Opens a run's journal, and makes `submission` what the store has for that run.
    ///
    /// It also gives the report with which the run last ended, unless it has been driven since.
    pub(crate) async fn open(
        storage: &Storage,
        id: &str,
        submission: &mut Submission,
        intent: Intent,
        cancel: Canceller,
    ) -> Result<(Self, Option<Report>), Stop> {
        let owner = submission.owner.as_deref().map(String::from);
        let (lease, mut data) = match intent {
            Intent::Replay | Intent::Compare | Intent::Join => {
                (None, storage.backend.read(id.into(), owner).await?)
            }
            Intent::Run | Intent::Resume | Intent::Fork => {
                let new = match intent {
                    Intent::Run => Some(submission.as_new_run(id, storage)),
                    Intent::Fork => Some(Box::pin(new_fork(id, submission, storage)).await?),
                    _ => None,
                };
                let opening = Opening {
                    run: id.into(),
                    owner,
                    new,
                    driven_by: submission.driven_by,
                    cancel,
                };
                let (lease, data) = storage.backend.open(opening).await?;
                (Some(lease), data)
            }
        };

        let mut journal = Self::without_record(lease, &mut data, Duration::ZERO);
        journal.state.get_mut().version = submission.version.take();
        match journal.load(data, submission, intent, storage) {
            Ok(ending) => Ok((journal, ending)),
            Err(stop) => {
                journal.release().await;
                Err(stop)
            }
        }
    }

    /// A journal that has the run's content and none of its rows, which is enough to end the run.
    pub(crate) fn without_record(
        lease: Option<Box<dyn Lease>>,
        data: &mut RunData,
        earlier_time: Duration,
    ) -> Self {
        let state = State {
            has_written: false,
            contents: ContentStore::new(data.summary.owner(), std::mem::take(&mut data.content)),
            unsent: Write::default(),
            agents: HashSet::new(),
            unread: BTreeSet::new(),
            differences: Vec::new(),
            amendment: None,
            version: None,
            usage_by_model: data.summary.0.usage_by_model.clone(),
        };
        Self {
            recorded: Rows::default(),
            generation: AtomicU32::new(0),
            decisions: HashMap::new(),
            lease,
            summary: data.summary.clone(),
            earlier_time,
            opened_at: Instant::now(),
            state: Mutex::new(state),
        }
    }

    fn load(
        &mut self,
        data: RunData,
        submission: &mut Submission,
        intent: Intent,
        storage: &Storage,
    ) -> Result<Option<Report>, Stop> {
        let State {
            contents,
            amendment,
            ..
        } = self.state.get_mut();

        if !data.is_new || submission.session.is_some() {
            submission.history = StoredHistory::unpack(&data.history, contents)?;
        }
        if data.is_new {
            return Ok(None);
        }

        let mut stored: StoredRequest = contents.unpack(&data.request)?;
        // One who joins a run by its id alone has nothing to compare.
        let is_another = match intent {
            Intent::Join if submission.parts.is_empty() => false,
            Intent::Run | Intent::Join => !submission.is_same_as(&stored, &data.summary),
            Intent::Fork => submission.fork_point != data.summary.0.forked_from,
            Intent::Resume | Intent::Replay | Intent::Compare => false,
        };
        if is_another {
            let message = format!(
                "there is a run `{}` already, of another request; give this one another id",
                data.summary.run_id()
            );
            return Err(Stop::new(StopKind::Invalid, message));
        }

        if matches!(intent, Intent::Resume | Intent::Fork) {
            stored.later_vars.append(&mut submission.vars);
        }
        submission.restore(&stored, &data.summary, contents, storage)?;
        stored.limits = StoredLimits::of(&submission.limits);
        stored.own_models.clone_from(&submission.own_models);
        stored.on_change = submission.on_change.filter(|&how| how == OnChange::Pinned);
        *self.generation.get_mut() = stored.generation + u32::from(intent == Intent::Compare);
        *amendment = Some(Box::new(Amendment {
            request: stored,
            source: Some(storage.source.clone()),
        }));

        Ok(self.load_record(data)?)
    }

    fn load_record(&mut self, data: RunData) -> Result<Option<Report>, StoreError> {
        let state = self.state.get_mut();
        self.recorded = state.contents.unpack_each(data.rows)?;
        self.decisions = state.contents.unpack_each(data.decisions)?;
        state.usage_by_model.clear();
        for (_, row) in self.recorded.iter() {
            add_by_model(&mut state.usage_by_model, &row.event);
        }
        self.rewind();

        // A drive that was cut off never stored its time, but its rows tell.
        let end_of = |row: &Row| Duration::from_millis(row.at.saturating_add(row.took));
        let row_ends = self.recorded.iter().map(|(_, row)| end_of(row));
        self.earlier_time = row_ends.fold(data.summary.time(), Duration::max);
        self.opened_at = Instant::now();

        let Some(ending) = data.ending else {
            return Ok(None);
        };
        let report = StoredEnding::unpack(&ending, &self.state.get_mut().contents)?;
        if self.lease.is_none() {
            // A replay ends where the run did, whatever has been decided since.
            for item in report.pending() {
                self.decisions.remove(item.id());
            }
        }
        Ok(Some(report))
    }

    /// The run stays under a topology that is not its runtime's. With no `source`, it keeps the one that it has.
    pub(crate) fn pin(&self, source: Option<Arc<Source>>) {
        let mut state = self.state.lock();
        state.version = None;
        if let Some(amendment) = &mut state.amendment {
            amendment.source = source;
        }
    }

    /// Makes all that is on record the past. `earlier` is the source of the topology that the run has had so far.
    pub(crate) fn begin_generation(&self, earlier: &StoredSource) {
        let generation = self.generation.fetch_add(1, Ordering::Relaxed) + 1;
        let mut state = self.state.lock();
        if let Some(amendment) = &mut state.amendment {
            amendment.request.generation = generation;
        }
        let (key, row) = row_of_change(generation, &self.summary, earlier, &mut state.contents);
        state.unsent.rows.push((key, row));
    }

    /// Whether the run has changed its topology, and has done nothing under the new one.
    pub(crate) fn is_unplaced(&self) -> bool {
        let generation = self.generation();
        let is_new_work =
            |row: &Row| row.generation == generation && row.kind() != RecordKind::Mark;
        generation > 0 && !self.recorded.iter().any(|(_, row)| is_new_work(row))
    }
}

/// The row that begins a generation, and says what the topology was before.
pub(super) fn row_of_change(
    generation: u32,
    summary: &RunSummary,
    earlier: &StoredSource,
    contents: &mut ContentStore,
) -> (String, String) {
    let row = Row {
        agent: Name::default(),
        at: 0,
        took: 0,
        generation,
        event: Record::Changed {
            version: summary.0.topology_version.clone(),
            descriptions: contents.keep(&earlier.descriptions()),
        },
    };
    let key = Key::default().after("change").at_step(generation);
    (key.to_string(), contents.pack(&row))
}
