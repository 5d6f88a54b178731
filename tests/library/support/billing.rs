//! A provider that keeps its own bill, at $3 and $15 for a million tokens, and that can be made to fail.

use std::sync::Arc;
use std::time::Duration;

use handoff::model::{
    Draft, Finish, Model, ModelError, ModelErrorKind, ModelInfo, ModelRequest, Reply, Tokens,
};
use handoff::{Price, Usd};
use parking_lot::Mutex;

pub const LATENCY: Duration = Duration::from_secs(1);

pub fn price() -> Price {
    Price::new(Usd::dollars(3), Usd::dollars(15))
}

pub fn gateway_timeout() -> ModelError {
    ModelError::new(ModelErrorKind::Server, "HTTP 504: gateway timeout").billed(None)
}

#[derive(Default)]
struct State {
    fault: Option<ModelError>,
    is_silent: bool,
    bill: Usd,
    requests: Vec<ModelRequest>,
    counts: usize,
}

/// It reads four bytes as a token, and answers with 50 tokens after a second. A failure takes as long, and is free.
#[derive(Clone)]
pub struct Billing {
    name: &'static str,
    pub can_count: bool,
    pub reply_tokens: u64,
    /// That of a call. A probe always takes a second.
    pub latency: Duration,
    state: Arc<Mutex<State>>,
}

fn tokens_in(request: &ModelRequest) -> u64 {
    (request.system().len() + request.text().len()) as u64 / 4 + 10
}

impl Billing {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            can_count: false,
            reply_tokens: 50,
            latency: LATENCY,
            state: Arc::default(),
        }
    }

    pub fn fail_with(&self, fault: impl Into<Option<ModelError>>) {
        self.state.lock().fault = fault.into();
    }

    /// A request that comes while it is silent is never answered, and is free.
    pub fn set_silent(&self, is_silent: bool) {
        self.state.lock().is_silent = is_silent;
    }

    pub fn bill(&self) -> Usd {
        self.state.lock().bill
    }

    pub fn requests(&self) -> Vec<ModelRequest> {
        self.state.lock().requests.clone()
    }

    pub fn probes(&self) -> usize {
        self.requests()
            .iter()
            .filter(|request| request.agent() == "(probe)")
            .count()
    }

    pub fn counts(&self) -> usize {
        self.state.lock().counts
    }
}

impl Model for Billing {
    fn info(&self) -> ModelInfo {
        ModelInfo::new("billing", self.name)
            .price(Some(price()))
            .counts_tokens(self.can_count)
    }

    async fn call(&self, request: &ModelRequest, _: &mut Draft<'_>) -> Result<Reply, ModelError> {
        let usage = Tokens::new(
            tokens_in(request),
            self.reply_tokens.min(request.max_output_tokens()),
        );
        let (fault, is_silent) = {
            let mut state = self.state.lock();
            state.requests.push(request.clone());
            if state.fault.is_none() && !state.is_silent {
                state.bill += price().cost(&usage);
            }
            (state.fault.clone(), state.is_silent)
        };
        if is_silent {
            return std::future::pending().await;
        }
        let is_probe = request.agent() == "(probe)";
        tokio::time::sleep(if is_probe { LATENCY } else { self.latency }).await;

        let finish = if usage.output() < self.reply_tokens {
            Finish::Length
        } else {
            Finish::Complete
        };
        match fault {
            Some(fault) => Err(fault),
            None => Ok(Reply::new(self.name).with_finish(finish).with_usage(usage)),
        }
    }

    async fn count_tokens(&self, request: &ModelRequest) -> Result<u64, ModelError> {
        self.state.lock().counts += 1;
        Ok(tokens_in(request))
    }
}
