//! Teaching a runtime's learned routers from its store.

mod drift;
mod gather;

use std::fmt;

use handoff_learn::{Lesson, Teacher, Trained};
use handoff_runtime::internal::inspect::{Fit, Learner, Syllabus, cost_cap_of, learners};
use handoff_runtime::internal::shared::TARGET;
use handoff_runtime::internal::store::store_error;
use handoff_runtime::{Caps, Pool, Runtime, SetupError, Stop, StoreError, StoreErrorKind, Usage};
use handoff_store::teaching::{
    Change, Draft, Published, Succession, erasures, latest_version, off_thread, publish,
};
use handoff_store::{LearnedRouter, Store, store_of};
use serde::Serialize;

use self::drift::teaching_since;
use self::gather::{cases_for, gather, resolve};
use crate::cases::Cases;

/// A router's texts fit in 20 calls. The rest is for retries.
const DEFAULT_CALLS_A_ROUTER: u64 = 100;
/// How often a router is fitted, while other processes keep changing what it is fitted to.
const ATTEMPTS: usize = 3;

/// Fits each of a runtime's learned routers to the model's stored decisions, to corrections and to cases.
///
/// Each gets a new version in the store, unless nothing has changed. Every process takes that up within two seconds.
#[derive(Debug, Clone)]
pub struct Learn {
    runtime: Runtime,
    cases: Option<Cases>,
    caps: Option<Caps>,
}

/// How the routers stand after [`Learn`]. It serialises to what `handoff learn --json` prints.
#[derive(Debug, Clone, Serialize)]
pub struct Learning {
    routers: Vec<LearnedRouter>,
    usage: Usage,
}

/// Why [`Learn`] failed. A router that it had not come to stays as it was.
#[derive(Debug)]
#[non_exhaustive]
pub enum LearnError {
    /// There is no store or no learned router, or a case is for none.
    Setup(SetupError),
    /// The store failed.
    Store(StoreError),
    /// The embedder failed, or a cap was reached.
    Stopped(Stop),
}

impl Learn {
    /// From the runs in the runtime's store that are of its topology's name.
    pub fn new(runtime: &Runtime) -> Self {
        Self {
            runtime: runtime.clone(),
            cases: None,
            caps: None,
        }
    }

    /// From these too. They take the place of the cases that were given last, which otherwise stay until the
    /// agent changes, or its model changes its ways.
    pub fn cases(self, cases: Cases) -> Self {
        Self {
            cases: Some(cases),
            ..self
        }
    }

    /// The caps on an embedder that is a service. By default they are the runtime's on the cost of one run, and 100
    /// calls a router. The runtime's pools do not apply.
    pub fn caps(self, caps: Caps) -> Self {
        Self {
            caps: Some(caps),
            ..self
        }
    }

    /// It takes up to half a minute of one core for each router, beyond embedding the texts that are new.
    pub async fn run(mut self) -> Result<Learning, LearnError> {
        let topology = self.runtime.topology().name();
        let learners = learners(&self.runtime);
        if learners.is_empty() {
            let message = format!("`{topology}` has no learned router");
            return Err(SetupError::new(message, "give an agent `router: learned`").into());
        }
        let Some(store) = store_of(&self.runtime) else {
            let message = "the runtime has no store to learn from";
            return Err(SetupError::new(message, "give it one").into());
        };
        if let Some(cases) = &mut self.cases {
            resolve(cases, &self.runtime, &learners)?;
        }

        let calls = Caps::new().calls(DEFAULT_CALLS_A_ROUTER * learners.len() as u64);
        let default_caps = cost_cap_of(&self.runtime)
            .into_iter()
            .fold(calls, Caps::cost);
        let mut teaching = Teaching {
            store: &store,
            pool: Pool::new("learn", self.caps.unwrap_or(default_caps)),
            cases: self.cases.as_ref(),
            usage: Usage::default(),
        };
        for learner in &learners {
            teaching.teach(learner).await?;
            learner.finish();
        }

        let ids = Vec::from_iter(learners.iter().map(Learner::id));
        let mut routers = store.routers().await?;
        routers.retain(|router| {
            router.topology() == topology && ids.iter().any(|id| id.agent == router.agent())
        });
        Ok(Learning {
            routers,
            usage: teaching.usage,
        })
    }
}

/// Whether there is anything for [`Learn`] to teach.
pub fn has_learned_router(runtime: &Runtime) -> bool {
    !learners(runtime).is_empty()
}

struct Teaching<'a> {
    store: &'a Store,
    pool: Pool,
    cases: Option<&'a Cases>,
    usage: Usage,
}

impl Teaching<'_> {
    async fn teach(&mut self, learner: &Learner<'_>) -> Result<(), LearnError> {
        for _ in 0..ATTEMPTS {
            if self.attempt(learner).await? == Published::Yes {
                return Ok(());
            }
        }
        let message = format!(
            "other processes kept changing the learned router of `{}`, or erasing its runs; learn again",
            learner.id().agent
        );
        Err(store_error(StoreErrorKind::Busy, message).into())
    }

    async fn attempt(&mut self, learner: &Learner<'_>) -> Result<Published, LearnError> {
        let id = learner.id();
        let erasures = erasures(self.store).await?;
        let stored = latest_version(self.store, &id, 0).await?;
        let version = stored.as_ref().map_or(0, |stored| stored.version);
        let earlier = off_thread(move || Trained::unpack(&stored?.text?)).await?;

        let since = match &earlier {
            Some(earlier) => teaching_since(self.store, learner, earlier).await?,
            None => 0,
        };
        let lasting = earlier
            .as_ref()
            .map(|earlier| lasting_cases(learner, earlier, since));
        let cases = self.cases.map(|cases| cases_for(learner, cases));
        let cases = cases.or(lasting).unwrap_or_default();
        let sample = gather(self.store, learner, cases, since).await?;

        let syllabus = Syllabus {
            sample,
            earlier,
            since,
        };
        let (fit, usage) = learner
            .fit(syllabus, &self.pool)
            .await
            .map_err(LearnError::Stopped)?;
        self.usage += usage;
        let (trained, change) = match fit {
            Fit::AsBefore => return Ok(Published::Yes),
            Fit::Refined(trained) => (trained, Change::Lessons),
            Fit::OnNewTerms(trained) => (trained, Change::Terms),
        };
        let draft = off_thread(move || Draft::of(&trained)).await?;
        let succession = Succession {
            earlier: version,
            erasures,
            change,
        };
        Ok(publish(self.store, &id, &draft, succession).await?)
    }
}

/// The cases that the earlier version was given, unless its routes are out of date, which is logged.
fn lasting_cases(learner: &Learner<'_>, earlier: &Trained, since: i64) -> Vec<Lesson> {
    let agent = learner.id().agent;
    let cause = if !learner.has_menu_of(earlier) {
        format!("the edges, descriptions, instructions or tools of `{agent}` have changed")
    } else if since != earlier.since {
        format!("the audits of `{agent}` show that its model now chooses otherwise")
    } else {
        let lessons = earlier.classifier.lessons().iter();
        return lessons
            .filter(|lesson| lesson.teacher == Teacher::Case)
            .cloned()
            .collect();
    };
    tracing::warn!(
        target: TARGET,
        "{cause}, so its router starts anew, without the earlier decisions and any cases that are not given again"
    );
    Vec::new()
}

impl Learning {
    /// By the names of their agents.
    pub fn routers(&self) -> &[LearnedRouter] {
        &self.routers
    }

    /// What an embedder that is a service was paid.
    pub fn usage(&self) -> Usage {
        self.usage
    }
}

impl From<SetupError> for LearnError {
    fn from(error: SetupError) -> Self {
        Self::Setup(error)
    }
}

impl From<StoreError> for LearnError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl fmt::Display for LearnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Setup(error) => error.fmt(f),
            Self::Store(error) => error.fmt(f),
            Self::Stopped(stop) => stop.fmt(f),
        }
    }
}

impl std::error::Error for LearnError {}
