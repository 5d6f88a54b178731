//! Retries, fallbacks, the gate on a key, and conversations that outgrow their model.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use handoff::model::{
    Draft, Finish, Model, ModelError, ModelErrorKind as Kind, ModelInfo, ModelRequest, Reply,
};
use handoff::testing::{ScriptedModel, say};
use handoff::{
    DraftOutcome, Event, FallbackOn, History, Limits, ModelConfig, OnOverflow, Request, Runtime,
    StopKind,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::support::{MODES, agent, always, assert_has, events_of, runtime, team};

fn failing(kind: Kind) -> ScriptedModel {
    ScriptedModel::new().otherwise(move |_| Err(ModelError::new(kind, "it failed")))
}

/// A provider whose key is throttled until a time. It notes when each request arrives.
#[derive(Clone)]
struct Throttled {
    until: Instant,
    arrivals: Arc<Mutex<Vec<Instant>>>,
}

impl Throttled {
    fn until(time: Duration) -> Self {
        Self {
            until: Instant::now() + time,
            arrivals: Arc::default(),
        }
    }
}

impl Model for Throttled {
    fn info(&self) -> ModelInfo {
        ModelInfo::new("acme", "busy").account(Arc::as_ptr(&self.arrivals))
    }

    async fn call(&self, _: &ModelRequest, _: &mut Draft<'_>) -> Result<Reply, ModelError> {
        self.arrivals.lock().push(Instant::now());
        if Instant::now() < self.until {
            return Err(ModelError::new(Kind::RateLimit, "slow down"));
        }
        sleep(Duration::from_secs(1)).await;
        Ok(say("done"))
    }
}

#[tokio::test(start_paused = true)]
async fn passing_faults_are_retried_with_backoff_or_as_asked_and_others_are_not() {
    for (kind, attempts) in [
        (Kind::Server, 3),
        (Kind::Unreachable, 3),
        (Kind::Cut, 3),
        (Kind::Auth, 1),
        (Kind::Quota, 1),
        (Kind::Rejected, 1),
        (Kind::ContextOverflow, 1),
    ] {
        let (model, started) = (failing(kind), Instant::now());
        let error = runtime([agent("a")], model.clone(), Limits::new())
            .run("go")
            .await
            .unwrap_err();
        assert_eq!(
            (model.requests().len(), error.stop().retryable()),
            (attempts, attempts > 1),
            "{kind:?}"
        );
        assert!(attempts == 1 || (1125..=1502).contains(&started.elapsed().as_millis()));
    }
    let asked = ModelError::new(Kind::Server, "later").retry_after(Some(Duration::from_secs(30)));
    let started = Instant::now();
    runtime(
        [agent("a")],
        ScriptedModel::new().fail("a", asked).on("a", [say("done")]),
        Limits::new(),
    )
    .run("go")
    .await
    .unwrap();
    assert_eq!(started.elapsed(), Duration::from_secs(30));
    assert_eq!(
        runtime([agent("a")], failing(Kind::Server), Limits::new().calls(2))
            .run("go")
            .await
            .unwrap_err()
            .kind(),
        StopKind::Calls
    );
}

#[tokio::test(start_paused = true)]
async fn a_fallback_is_used_only_on_its_stated_triggers_and_never_in_a_circle() {
    let refusing = || always(say("").with_finish(Finish::Refusal("No.".into())));
    for (model, trigger, is_default) in [
        (failing(Kind::Server), FallbackOn::Unavailable, true),
        (failing(Kind::Quota), FallbackOn::Quota, true),
        (failing(Kind::RateLimit), FallbackOn::RateLimit, false),
        (
            failing(Kind::ContextOverflow),
            FallbackOn::ContextOverflow,
            false,
        ),
        (refusing(), FallbackOn::Refusal, false),
    ] {
        let first = ModelConfig::new(model).fallback("spare");
        let run = async |first: ModelConfig| {
            Runtime::builder(team([agent("a")]))
                .model(first)
                .alias("spare", always(say("spare")))
                .build()
                .unwrap()
                .run("go")
                .await
                .is_ok()
        };
        assert_eq!(
            [
                run(first.clone()).await,
                run(first.clone().fallback_on([trigger])).await,
                run(first.fallback_on([])).await
            ],
            [is_default, true, false],
            "{trigger:?}"
        );
    }
    let down = failing(Kind::Server);
    let to = |alias| ModelConfig::new(down.clone()).retries(0).fallback(alias);
    Runtime::builder(team([agent("a")]))
        .model(to("other"))
        .alias("other", to("default"))
        .build()
        .unwrap()
        .run("go")
        .await
        .unwrap_err();
    assert_eq!(down.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn text_that_was_streamed_before_a_retry_is_taken_back_by_an_event() {
    struct CutOnce(Mutex<bool>);
    impl Model for CutOnce {
        fn info(&self) -> ModelInfo {
            ModelInfo::new("acme", "flaky")
        }

        async fn call(&self, _: &ModelRequest, draft: &mut Draft<'_>) -> Result<Reply, ModelError> {
            draft.push("Hello");
            if std::mem::take(&mut *self.0.lock()) {
                Err(ModelError::new(Kind::Cut, "cut"))
            } else {
                Ok(say("Hello"))
            }
        }
    }
    let events =
        events_of(runtime([agent("a")], CutOnce(Mutex::new(true)), Limits::new()).run("go"))
            .await
            .0;
    assert!(matches!(
        events[2..7],
        [
            Event::Text { .. },
            Event::DraftEnded {
                outcome: DraftOutcome::Discarded,
                ..
            },
            Event::Retry { .. },
            Event::Text { .. },
            Event::DraftEnded {
                outcome: DraftOutcome::Final,
                ..
            }
        ]
    ));
}

#[tokio::test(start_paused = true)]
async fn one_429_pauses_five_hundred_runs_and_none_uses_a_retry_a_call_or_the_fallback() {
    let (provider, dearer) = (
        Throttled::until(Duration::from_secs(20)),
        always(say("dear")),
    );
    let build = || {
        Runtime::builder(team([agent("a")]))
            .model(
                ModelConfig::new(provider.clone())
                    .retries(0)
                    .fallback("dear"),
            )
            .alias("dear", dearer.clone())
    };
    let runtimes =
        [build(), build()].map(|builder| builder.limits(Limits::new().calls(1)).build().unwrap());
    let endings = join_all((0..500).map(|run| runtimes[run % 2].run("go").detach())).await;
    assert!(
        endings.iter().all(|ending| ending
            .as_ref()
            .is_ok_and(|report| report.usage().calls() == 1))
            && dearer.requests().is_empty()
    );
    let refused = provider
        .arrivals
        .lock()
        .iter()
        .filter(|&&arrival| arrival < provider.until)
        .count();
    assert!(
        refused <= 8,
        "{refused} requests were sent into the throttle"
    );
}

#[tokio::test(start_paused = true)]
async fn a_throttle_that_never_ends_fails_every_run_after_two_minutes() {
    let (runtime, started) = (
        runtime(
            [agent("a")],
            Throttled::until(Duration::from_secs(86_400)),
            Limits::new(),
        ),
        Instant::now(),
    );
    let endings = join_all((0..100).map(|_| runtime.run("go").detach())).await;
    assert!(
        endings
            .iter()
            .all(|ending| ending.as_ref().is_err_and(|error| error.stop().retryable()))
    );
    assert!(
        (100..=130).contains(&started.elapsed().as_secs()),
        "{:?}",
        started.elapsed()
    );
}

#[tokio::test(start_paused = true)]
async fn the_gate_limits_concurrency_and_rate() {
    let seconds = async |configure: fn(ModelConfig) -> ModelConfig| {
        let provider = Throttled::until(Duration::ZERO);
        let runtime = runtime(
            [agent("a")],
            configure(provider.clone().into()),
            Limits::new(),
        );
        join_all((0..5).map(|_| runtime.run("go").detach())).await;
        Vec::from_iter(
            provider
                .arrivals
                .lock()
                .iter()
                .map(|arrival| (*arrival - provider.until).as_secs()),
        )
    };
    assert_eq!(seconds(|model| model).await, [0; 5]);
    assert_eq!(seconds(|model| model.concurrency(2)).await, [0, 0, 1, 1, 2]);
    assert_eq!(
        seconds(|model| model.requests_per_minute(6)).await,
        [0, 10, 20, 30, 40]
    );
}

#[tokio::test]
async fn an_overflow_fails_or_makes_room_in_large_steps_and_the_stored_history_stays_whole() {
    for mode in MODES {
        for policy in [
            OnOverflow::Fail,
            OnOverflow::DropOldest,
            OnOverflow::Summarize,
        ] {
            let model = ScriptedModel::new().otherwise(|request| match request.text().len() {
                4000.. => Err(ModelError::new(Kind::ContextOverflow, "too long")),
                _ => Ok(say(if request.system().starts_with("Summarise") {
                    "SUMMARY"
                } else {
                    "noted"
                })),
            });
            let (runtime, mut history) = (
                runtime(
                    [agent("a").on_overflow(policy)],
                    model.clone(),
                    Limits::new(),
                ),
                History::new(),
            );
            for turn in 0..30 {
                match mode
                    .run(
                        &runtime,
                        &model,
                        Request::new(format!("<turn {turn}> {}", "x".repeat(300)))
                            .history(history.clone()),
                    )
                    .await
                {
                    Ok(report) => history.append(report.turn()),
                    Err(error) => assert_eq!(
                        (policy, error.kind(), error.report().usage().calls()),
                        (OnOverflow::Fail, StopKind::ContextOverflow, 1)
                    ),
                }
            }
            if policy != OnOverflow::Fail {
                let requests = model.requests();
                assert!(
                    (2..=4).contains(
                        &requests
                            .iter()
                            .filter(|request| request.text().len() >= 4000)
                            .count()
                    )
                );
                assert_has(
                    requests.last().unwrap().text(),
                    &["<turn 29>", "<turn 28>"],
                    &["<turn 0>"],
                );
                assert_eq!(
                    requests.last().unwrap().text().contains("SUMMARY"),
                    policy == OnOverflow::Summarize
                );
                assert_eq!(
                    history
                        .entries()
                        .iter()
                        .filter(|entry| entry.is_user())
                        .count(),
                    30
                );
                assert_eq!(
                    runtime
                        .run(Request::new("x".repeat(5000)).history(history))
                        .await
                        .unwrap_err()
                        .kind(),
                    StopKind::ContextOverflow
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_runtime_that_was_built_tightens_its_keys_rate_limit() {
    struct Keyed;

    impl handoff::model::Model for Keyed {
        fn info(&self) -> handoff::model::ModelInfo {
            handoff::model::ModelInfo::new("test", "keyed").account("a key of this test alone")
        }

        async fn call(
            &self,
            _: &handoff::model::ModelRequest,
            _: &mut handoff::model::Draft<'_>,
        ) -> Result<handoff::model::Reply, ModelError> {
            Ok(say("Done."))
        }
    }

    let live = runtime([agent("a")], Keyed, Limits::new());
    let slow = handoff::Runtime::builder(crate::support::team([agent("a")]))
        .model(ModelConfig::new(Keyed).requests_per_minute(1));
    slow.forecast(100).unwrap();
    slow.clone()
        .alias("broken", ModelConfig::new(Keyed).concurrency(0))
        .build()
        .unwrap_err();

    let seconds_for_two_runs = async || {
        let started = tokio::time::Instant::now();
        live.run("one").await.unwrap();
        live.run("two").await.unwrap();
        started.elapsed().as_secs()
    };
    assert_eq!(seconds_for_two_runs().await, 0);
    let _built = slow.build().unwrap();
    assert_eq!(seconds_for_two_runs().await, 60);
}
