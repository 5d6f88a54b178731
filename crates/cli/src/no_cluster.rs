//! What a binary without the feature `cluster` says instead.

use handoff::config::TopologyFile;
use handoff::{Runtime, SetupError};

use crate::arguments::{Global, WorkerArguments};
use crate::{Exit, Refusal};

fn missing<T>() -> Result<T, Refusal> {
    let help = "build it with `--features cluster`, as in `cargo install --path crates/cli --features cluster`";
    Err(SetupError::new("this binary was built without cluster support", help).into())
}

pub async fn submitter(_: &TopologyFile, _: &Global) -> Result<Runtime, Refusal> {
    missing()
}

pub async fn wake(_: &str, _: &Global) -> Result<(), Refusal> {
    missing()
}

pub async fn worker(_: WorkerArguments, _: &Global) -> Result<Exit, Refusal> {
    missing()
}
