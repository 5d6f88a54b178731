//! The commands and their flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use handoff::Usd;
use handoff::config::{FileError, TopologyFile};

/// Runs teams of LLM agents that stay on the graph and within their limits.
#[derive(Parser)]
#[command(name = "handoff", version)]
#[command(
    after_help = "Exit status: 0 completed, 1 failed, 2 bad arguments or file, 3 stopped by a limit, 130 interrupted."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as JSON on stdout
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run one request: the answer goes to stdout, and the live path and the cost to stderr
    Run {
        #[command(flatten)]
        setup: Setup,
        /// The request. It is read from stdin if left out
        input: Option<String>,
        #[command(flatten)]
        request: RequestFlags,
    },
    /// Hold a conversation, one line a turn, that stays with the active agent
    Chat {
        #[command(flatten)]
        setup: Setup,
        #[command(flatten)]
        request: RequestFlags,
    },
    /// Validate a file with no key and no network, and forecast what a run could cost
    Check {
        #[command(flatten)]
        setup: Setup,
        /// The size to assume for a request, and for any text that the file does not bound
        #[arg(long, value_name = "BYTES", default_value_t = 4000)]
        text_bytes: u32,
    },
    /// Draw a topology
    Graph {
        /// The topology file
        file: PathBuf,
        /// The language of the drawing
        #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Mermaid)]
        format: Format,
    },
    /// Write a starter file that runs with no key
    Init {
        /// The file to create
        #[arg(default_value = "handoff.yaml")]
        file: PathBuf,
    },
    /// Print the JSON Schema of a topology file
    Schema,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Mermaid,
    Dot,
}

/// A file, and what replaces its settings.
#[derive(Args)]
pub struct Setup {
    /// The topology file
    pub file: PathBuf,
    /// Replace every model alias, as in mistral:mistral-large-latest
    #[arg(long, value_name = "PROVIDER:MODEL")]
    model: Option<String>,
    /// Replace the cap on handoffs along one path
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_depth: Option<u32>,
    /// Replace the cap on money, as in 0.50
    #[arg(long, value_name = "USD", allow_negative_numbers = true)]
    max_cost: Option<Usd>,
    /// Replace the cap on tokens, input and output together
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_tokens: Option<u64>,
    /// Replace the cap on model calls
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_calls: Option<u64>,
    /// Replace the cap on time, as in 90s or 5m
    #[arg(long, value_name = "TIME", allow_negative_numbers = true, value_parser = TopologyFile::parse_duration)]
    timeout: Option<Duration>,
}

impl Setup {
    pub fn read(&self) -> Result<TopologyFile, FileError> {
        let mut file = TopologyFile::read(&self.file)?;
        file = self.model.iter().fold(file, TopologyFile::model);
        file = self.max_depth.into_iter().fold(file, TopologyFile::max_depth);
        file = self.max_cost.into_iter().fold(file, TopologyFile::max_cost);
        file = self.max_tokens.into_iter().fold(file, TopologyFile::max_tokens);
        file = self.max_calls.into_iter().fold(file, TopologyFile::max_calls);
        Ok(self.timeout.into_iter().fold(file, TopologyFile::timeout))
    }
}

#[derive(Args)]
pub struct RequestFlags {
    /// Set a variable for templates: a number, true, false, or else text
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    pub vars: Vec<(String, String)>,
    /// Attach an image, a PDF or a text file
    #[arg(long, value_name = "FILE")]
    pub attach: Vec<PathBuf>,
    /// Who the run is for, which a pool with `by: owner` charges
    #[arg(long, value_name = "NAME")]
    pub owner: Option<String>,
    /// The run's id, in place of a new one. A chat numbers its turns after it
    #[arg(long, value_name = "ID")]
    pub run_id: Option<String>,
    /// Where the files that tools make are saved. The default is artefacts/RUN
    #[arg(long, value_name = "FOLDER")]
    pub artefacts: Option<PathBuf>,
    /// Where Jaeger's UI is, to print a link to the trace
    #[arg(long, value_name = "URL", env = "HANDOFF_JAEGER_URL")]
    pub jaeger_url: Option<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.trim().is_empty()).ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}
