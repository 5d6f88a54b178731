//! Many runs on one pool, on a paused clock, judged by the provider's own bill.
//!
//! `HANDOFF_SIMULATION_CASES` sets the number of cases.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::future::join_all;
use handoff::model::{
    Draft, Embedder, Embeddings, Finish, Message, Model, ModelError, ModelErrorKind, ModelInfo,
    ModelRequest, Reply, Tokens,
};
use handoff::{
    Caps, Limits, ModelConfig, Part, Pool, Price, Report, Runtime, SoftLanding, Totals, Usd,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::support::generate::{self, Features, PURCHASE, Vendor, misbehave};
use crate::support::odd;

/// Millionths of a dollar for each token: input, cache read, cache write and output, and the same above `LONG` tokens.
const RATES: [[u64; 4]; 2] = [[3, 1, 4, 15], [6, 2, 8, 22]];
const LONG: u64 = 3000;
/// The fee for a use of the hosted tool, and the tokens of its result.
const FEE: u64 = 500;
const RESULT: u64 = 10_000;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Bill {
    micros: u64,
    tokens: u64,
    calls: u64,
}

impl Bill {
    fn plus(self, other: Self) -> Self {
        Self {
            micros: self.micros + other.micros,
            tokens: self.tokens + other.tokens,
            calls: self.calls + other.calls,
        }
    }

    fn is_within(self, cap: Self) -> bool {
        self.micros <= cap.micros && self.tokens <= cap.tokens && self.calls <= cap.calls
    }
}

/// A provider that bills as much as it legally may, the moment that a request arrives, and keeps its own books.
#[derive(Clone)]
struct Provider {
    random: Arc<Mutex<Rng>>,
    /// By run.
    bills: Arc<Mutex<HashMap<u64, Bill>>>,
    run: u64,
    /// It runs the tool `look` itself.
    hosts: bool,
    /// While it lasts, every call is billed and then fails with no word of its usage.
    outage: Range<Instant>,
    /// The runs of one case share a breaker for the model that has the outage, and one for the other.
    endpoint: String,
}

/// The provider reads so many bytes as a token in this run. With more than one, a hold from a meter is the tighter.
fn bytes_a_token(run: u64) -> usize {
    if run % 3 == 2 { 4 } else { 1 }
}

/// A token for every byte or every few, and all of the framing that is allowed for.
fn prompt_tokens(request: &ModelRequest, bytes_a_token: usize) -> u64 {
    let tool_bytes = |tool: &handoff::ToolSpec| {
        tool.name().len() + tool.description().len() + tool.parameters().to_string().len()
    };
    let tools: usize = request.tools().iter().map(tool_bytes).sum();
    let parts_of = |message: &Message| match message {
        Message::User(parts) => parts.len(),
        Message::Assistant(_) => 1,
    };
    let parts: usize = request.messages().iter().map(parts_of).sum();
    let bytes = request.system().len() + request.text().len() + tools + 40 * parts;
    (1024 + bytes / bytes_a_token) as u64
}

impl Model for Provider {
    fn info(&self) -> ModelInfo {
        let price = |[input, read, write, output]: [u64; 4]| {
            Price::new(Usd::dollars(input), Usd::dollars(output))
                .cache_read(Usd::dollars(read))
                .cache_write(Usd::dollars(write))
        };
        let info = ModelInfo::new("simulated", "dearest")
            .price(Some(price(RATES[0]).above(LONG, price(RATES[1]))))
            .server(
                format!("{} {:?}", self.endpoint, std::thread::current().id()),
                self.outage.is_empty().into(),
            )
            .counts_tokens(self.run % 2 == 1);
        if self.hosts {
            info.hosts("look", Usd::micros(FEE))
        } else {
            info
        }
    }

    async fn call(&self, request: &ModelRequest, _: &mut Draft<'_>) -> Result<Reply, ModelError> {
        let mut random = self.random.lock().fork();
        let fault = random.u8(..24);
        let is_down = self.outage.contains(&Instant::now());
        if let Some(kind) = [
            ModelErrorKind::RateLimit,
            ModelErrorKind::Server,
            ModelErrorKind::Unreachable,
        ]
        .get(usize::from(fault))
        {
            return Err(ModelError::new(*kind, "refused"));
        }
        if fault == 8 {
            return odd::refusal_to_start(&mut random);
        }
        let prompt = prompt_tokens(request, bytes_a_token(self.run));
        // Each pass reads the prompt and every result so far.
        let uses: u64 = request
            .hosted_tools()
            .map(|(_, uses)| u64::from(uses))
            .sum();
        let input = (0..=uses).map(|results| prompt + results * RESULT).sum();
        let output = if random.bool() {
            request.max_output_tokens()
        } else {
            random.u64(1..=request.max_output_tokens())
        };
        let (read, written) = if random.bool() {
            (0, input)
        } else {
            (random.u64(..input / 2), random.u64(..input / 2))
        };
        let rates = RATES[usize::from(input > LONG)];
        let counts = [input - read - written, read, written, output];
        let micros = counts
            .iter()
            .zip(rates)
            .map(|(tokens, rate)| tokens * rate)
            .sum::<u64>()
            + uses * FEE;
        self.bills.lock().entry(self.run).and_modify(|bill| {
            *bill = bill.plus(Bill {
                micros,
                tokens: input + output,
                calls: 1,
            })
        });

        sleep(Duration::from_millis(if fault == 3 {
            1_000_000
        } else {
            random.u64(..3000)
        }))
        .await;
        let (reply, usage) = (
            misbehave(&mut random, request),
            Tokens::new(input, output)
                .with_cache(read, written)
                .with_uses("look", uses),
        );
        match fault {
            _ if is_down => Err(ModelError::new(ModelErrorKind::Server, "HTTP 504").billed(None)),
            4 => Err(ModelError::new(ModelErrorKind::Cut, "cut")),
            5 => Err(ModelError::new(ModelErrorKind::Server, "failed late").billed(Some(usage))),
            6 => Ok(reply),
            7 => Ok(reply.with_finish(Finish::Length).with_usage(usage)),
            9..18 if uses == 0 => odd::over_the_wire(&mut random, &reply, &usage),
            _ => Ok(reply.with_usage(usage)),
        }
    }

    /// It is up to 4% too low, or fails.
    async fn count_tokens(&self, request: &ModelRequest) -> Result<u64, ModelError> {
        let mut random = self.random.lock().fork();
        if random.u8(..4) == 0 {
            return Err(ModelError::new(ModelErrorKind::Server, "no count"));
        }
        Ok(prompt_tokens(request, bytes_a_token(self.run)) * random.u64(96..=100) / 100)
    }
}

/// A service that bills a millionth of a dollar for every byte.
struct Embedding {
    bills: Arc<Mutex<HashMap<u64, Bill>>>,
    run: u64,
}

impl Embedder for Embedding {
    async fn embed(&self, texts: &[String]) -> Result<Embeddings, ModelError> {
        let tokens = texts.concat().len() as u64;
        let billed = Bill {
            micros: tokens,
            tokens,
            calls: 1,
        };
        self.bills
            .lock()
            .entry(self.run)
            .and_modify(|bill| *bill = bill.plus(billed));

        sleep(Duration::from_millis(300)).await;
        let vectors = texts.iter().map(|text| vec![1.0, text.len() as f32]);
        Ok(Embeddings::new(vectors.collect()).with_tokens(Some(tokens)))
    }

    fn service(&self) -> Option<ModelInfo> {
        Some(
            ModelInfo::new("simulated", "embedder")
                .price(Some(Price::new(Usd::dollars(1), Usd::ZERO))),
        )
    }
}

/// It adds each call of the paid tool to the run's bill.
fn vendor(bills: Arc<Mutex<HashMap<u64, Bill>>>, run: u64) -> Vendor {
    Vendor(Box::new(move || {
        bills.lock().get_mut(&run).unwrap().micros += PURCHASE
    }))
}

fn caps(random: &mut Rng, scale: u64) -> Bill {
    let mut cap = |most: u64| {
        if random.u8(..3) == 0 {
            u64::MAX
        } else {
            random.u64(..most * scale)
        }
    };
    Bill {
        micros: cap(300_000),
        tokens: cap(40_000),
        calls: cap(20),
    }
}

fn pool_caps(cap: Bill) -> Caps {
    Caps::new()
        .cost(Usd::micros(cap.micros))
        .tokens(cap.tokens)
        .calls(cap.calls)
}

/// Changes the pool's caps a few times while its runs go on. Gives the most that may be billed in the end: the last
/// caps, or what had been spent and held when they were set.
async fn change_caps(pool: &Pool, first: Bill, mut random: Rng, scale: u64) -> Bill {
    let mut most = first;
    for _ in 0..random.u8(..3) {
        sleep(Duration::from_millis(random.u64(..6000))).await;
        let (cap, balance) = (caps(&mut random, scale), pool.balance());
        pool.set_caps(pool_caps(cap));

        let (spent, held) = (balance.spent(), balance.held());
        let committed = Bill {
            micros: ((spent.cost() + held.cost()).to_f64() * 1e6).ceil() as u64,
            tokens: spent.tokens() + held.tokens(),
            calls: spent.calls() + held.calls(),
        };
        most = Bill {
            micros: cap.micros.max(committed.micros.min(most.micros)),
            tokens: cap.tokens.max(committed.tokens.min(most.tokens)),
            calls: cap.calls.max(committed.calls.min(most.calls)),
        };
    }
    most
}

fn limits(cap: Bill) -> Limits {
    Limits::new()
        .cost(Usd::micros(cap.micros))
        .tokens(cap.tokens)
        .calls(cap.calls)
}

const FEATURES: Features = Features {
    tools: true,
    cycles: true,
    stored: false,
    application: false,
    agreement: 0.0,
    limits: |random| limits(caps(random, 1)),
};

/// One case: its runs and their calls, or what was violated. Without `admission`, the runtime is not told the caps.
async fn simulate(seed: u64, admission: bool) -> Result<(u64, u64), String> {
    let mut random = Rng::with_seed(seed);
    let runs = match seed % 200 {
        0 => 1000,
        1..10 => random.u64(20..200),
        _ => random.u64(1..12),
    };
    let pool_cap = caps(&mut random, runs.div_ceil(3));
    let pool = Pool::new(
        "pool",
        if admission {
            pool_caps(pool_cap)
        } else {
            Caps::new()
        },
    );
    let topology = generate::topology(
        &mut random,
        Features {
            application: seed % 2 == 1,
            ..FEATURES
        },
    )
    .topology;
    let bills = Arc::new(Mutex::new(
        (0..runs)
            .map(|run| (run, Bill::default()))
            .collect::<HashMap<_, _>>(),
    ));
    let (shared, max_output_tokens) = (
        Arc::new(Mutex::new(random.fork())),
        random.choice([64, 300, 2000, 8192]).unwrap(),
    );

    let outage_begins = Instant::now() + Duration::from_millis(random.u64(..6000));
    let outage = outage_begins
        ..outage_begins + Duration::from_millis(random.u64(..2) * random.u64(..20_000));
    let changing = change_caps(&pool, pool_cap, random.fork(), runs.div_ceil(3));

    let endings = (0..runs).map(|run| {
        let (mut random, cap) = (random.fork(), caps(&mut random, 1));
        let provider = |outage| {
            let provider = Provider {
                random: shared.clone(),
                bills: bills.clone(),
                run,
                hosts: seed.is_multiple_of(4),
                outage,
                endpoint: format!("case {seed}"),
            };
            ModelConfig::new(provider).max_output_tokens(max_output_tokens)
        };
        let mut limits = if admission {
            limits(cap)
        } else {
            Limits::new()
        }
        .pool(&pool);
        if random.u8(..4) == 0 {
            limits = limits.soft_landing(SoftLanding::answer());
        }
        let mut primary = provider(outage.clone());
        if random.u8(..4) > 0 {
            primary = primary.fallback("spare");
        }
        let runtime = Runtime::builder(topology.clone())
            .model(primary)
            .alias("spare", provider(outage_begins..outage_begins))
            .embedder(Embedding {
                bills: bills.clone(),
                run,
            })
            .dep(vendor(bills.clone(), run))
            .limits(limits)
            .build()
            .unwrap();
        async move {
            sleep(Duration::from_millis(random.u64(..2) * random.u64(..5000))).await;
            let words = if random.u8(..4) == 0 {
                random.usize(1000..4000)
            } else {
                random.usize(1..300)
            };
            // An application's runs may be later turns, which need a summary or room.
            let request = generate::request(run * (seed % 2)).part(Part::text("go ".repeat(words)));
            let started = runtime.run(request.run_id("run"));
            let (canceller, soon) = (
                started.canceller(),
                Duration::from_millis(random.u64(..8000)),
            );
            let ending = match random.u8(..8) {
                0 => timeout(soon, started).await.ok(),
                1 => {
                    Some(tokio::join!(started, async { (sleep(soon).await, canceller.cancel()) }).0)
                }
                2 => Some(
                    tokio::join!(started, async { (sleep(soon).await, canceller.hang_up()) }).0,
                ),
                _ => Some(started.await),
            };
            (
                cap,
                ending.map(|ending| ending.unwrap_or_else(|error| error.report().clone())),
            )
        }
    });
    let ending = timeout(
        Duration::from_secs(30 * 86_400),
        join_all(endings.collect::<Vec<_>>()),
    );
    let (endings, pool_cap) = tokio::join!(ending, async {
        if admission { changing.await } else { pool_cap }
    });
    let endings: Vec<(Bill, Option<Report>)> = endings.map_err(|_| "a run never ended")?;
    sleep(Duration::from_secs(1)).await;

    let (bills, balance) = (bills.lock(), pool.balance());
    let total = bills.values().copied().fold(Bill::default(), Bill::plus);
    let check = |holds: bool, violation: &str| {
        holds
            .then_some(())
            .ok_or_else(|| format!("seed {seed}: {violation}; billed {total:?}, {balance:?}"))
    };
    check(total.is_within(pool_cap), "the pool's cap was passed")?;
    check(balance.held() == Totals::default(), "a hold was left")?;
    check(
        balance.spent().cost() >= Usd::micros(total.micros)
            && balance.spent().tokens() >= total.tokens,
        "the pool was charged less than the bill",
    )?;
    for (run, (cap, report)) in (0..).zip(endings) {
        let bill = bills[&run];
        check(bill.is_within(cap), "a run's cap was passed")?;
        let Some(usage) = report.map(|report| report.usage()) else {
            continue;
        };
        let (reported, billed) = (
            (
                usage.cost().unwrap(),
                usage.input_tokens() + usage.output_tokens(),
            ),
            (Usd::micros(bill.micros), bill.tokens),
        );
        check(
            if usage.estimated() {
                reported.0 >= billed.0 && reported.1 >= billed.1
            } else {
                reported == billed
            },
            "a report differs from the bill",
        )?;
        check(
            usage.overrun_tokens() == 0 && usage.overrun_cost() == Usd::ZERO,
            "a legal reply passed its hold",
        )?;
    }
    Ok((runs, total.calls))
}

fn paused<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(work)
}

#[test]
fn no_cap_is_passed_no_hold_is_left_and_reports_equal_the_bill() {
    let cases =
        std::env::var("HANDOFF_SIMULATION_CASES").map_or(400, |cases| cases.parse().unwrap());
    let (runs, calls) = (0..cases)
        .map(|seed| paused(simulate(seed, true)).unwrap())
        .fold((0, 0), |sum, case| (sum.0 + case.0, sum.1 + case.1));
    println!("{cases} cases, {runs} runs, {calls} billed calls");
    assert!(
        calls > cases * 5,
        "too few calls were admitted for this to show anything"
    );
}

#[test]
fn the_simulation_fails_when_admission_is_switched_off() {
    let violations: Vec<String> = (10..110)
        .filter_map(|seed| paused(simulate(seed, false)).err())
        .collect();
    println!("{} of 100 cases pass a cap", violations.len());
    assert!(
        violations.len() > 50
            && violations
                .iter()
                .all(|violation| violation.contains("cap was passed")),
        "{violations:#?}"
    );
}

#[test]
fn no_run_within_its_terms_exceeds_the_forecast() {
    let mut nearest: f64 = 0.0;
    for seed in 0..600 {
        let mut random = Rng::with_seed(seed);
        let features = Features {
            tools: seed % 3 == 0,
            cycles: seed % 2 == 0,
            stored: false,
            application: false,
            agreement: 0.0,
            limits: |_| Limits::new(),
        };
        let topology = generate::topology(&mut random, features).topology;
        let provider = Provider {
            random: Arc::new(Mutex::new(random.fork())),
            bills: Arc::default(),
            run: 0,
            hosts: seed % 6 == 0,
            outage: Instant::now()..Instant::now(),
            endpoint: format!("forecast {seed}"),
        };
        let model = ModelConfig::new(Verbose(provider))
            .max_output_tokens(300)
            .retries(random.u32(..2));
        let builder = Runtime::builder(topology)
            .model(model)
            .limits(if seed % 5 == 0 {
                limits(caps(&mut random, 3)).calls(40)
            } else {
                Limits::new()
            });
        let worst = builder.forecast(2000).unwrap().worst_case();
        let usage = paused(builder.build().unwrap().run("x".repeat(2000)))
            .map_or_else(|error| error.report().usage(), |report| report.usage());
        let tokens = usage.input_tokens() + usage.output_tokens();
        assert!(
            usage.calls() <= worst.calls()
                && tokens <= worst.tokens()
                && usage.cost() <= worst.cost(),
            "seed {seed}: {usage:?} is over {worst:?}"
        );
        nearest = nearest.max(tokens as f64 / worst.tokens() as f64);
    }
    assert!(
        nearest > 0.5,
        "the forecast is never within a factor of two: {nearest}"
    );
}

/// The same provider, with any text as long as the forecast's terms allow.
struct Verbose(Provider);

impl Model for Verbose {
    fn info(&self) -> ModelInfo {
        self.0.info()
    }

    async fn call(
        &self,
        request: &ModelRequest,
        draft: &mut Draft<'_>,
    ) -> Result<Reply, ModelError> {
        let reply = self.0.call(request, draft).await?;
        let text = if reply.text().trim().is_empty() {
            String::new()
        } else {
            format!("{:x<1500}", self.0.random.lock().u32(..))
        };
        Ok(Reply::new(text)
            .with_calls(reply.calls().to_vec())
            .with_usage(reply.usage().cloned()))
    }
}
