//! The commands and their flags.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use handoff::config::{FileError, TopologyFile};
use handoff::store::GroupBy;
use handoff::{Caps, Usd};

use crate::console::ConsoleArguments;
use crate::filter::FilterFlags;
use crate::init::Starter;
use crate::values::{Tolerance, address, group_by, json_object, pair, share, tolerance};

/// Runs teams of LLM agents that stay on the graph and within their limits.
#[derive(Parser)]
#[command(name = "handoff", version)]
#[command(
    after_help = "Exit status: 0 completed, 1 failed, 2 bad arguments or file, 3 stopped by a limit, \
    4 paused for a person, 130 cancelled."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Everywhere")]
pub struct Global {
    /// Print the result as JSON on stdout
    #[arg(long, global = true)]
    pub json: bool,
    /// Where runs are kept: a SQLite file, a postgres:// URL, or `off`. The default is in your data folder
    #[arg(
        long,
        global = true,
        value_name = "PATH_OR_URL",
        env = "HANDOFF_STORE",
        hide_env_values = true
    )]
    pub store: Option<String>,
    /// Have workers drive the runs, through Temporal. It needs a PostgreSQL store
    #[arg(long, global = true)]
    pub cluster: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run one request: the answer goes to stdout, and the live path and the cost to stderr
    Run(RunArguments),
    /// Hold a conversation, one line a turn, that stays with the active agent
    Chat(ChatArguments),
    /// Run each line of a JSON Lines file under one cap. The same command again skips what is done
    Batch(BatchArguments),
    /// Validate a file with no key and no network, and forecast what a run could cost
    Check {
        #[command(flatten)]
        setup: Setup,
        /// The size to assume for a request, and for any text that the file does not bound
        #[arg(long, value_name = "BYTES", default_value_t = 4000)]
        text_bytes: u32,
        /// Also compare descriptions by meaning, which downloads the embedder
        #[arg(long)]
        by_meaning: bool,
    },
    /// Measure how often the entry agent chooses the right agent
    Eval(EvalArguments),
    /// Train the learned routers from the model's stored decisions, from corrections and from cases
    Learn(LearnArguments),
    /// Record where a stored run should have gone. The next `learn` takes that over the model's decisions
    Correct(CorrectArguments),
    /// List the learned routers, with what they have saved and how their audits stand
    Routers,
    /// Draw a topology
    Graph {
        /// The topology file
        file: PathBuf,
        /// The language of the drawing
        #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Mermaid)]
        format: Format,
        /// In SVG, weight each edge by how often the stored runs of this topology took it
        #[arg(long)]
        traffic: bool,
    },
    /// List stored runs, add up their cost, prune them, or erase an owner's content
    Runs(RunsArguments),
    /// List the balances of pools, store a cap, or give spend back
    Pools {
        #[command(subcommand)]
        action: Option<PoolsAction>,
    },
    /// Print a stored run as a tree, or write it as a page
    Show {
        /// The run's id
        run: String,
        /// Write one self-contained page to this file
        #[arg(long, value_name = "OUT")]
        html: Option<PathBuf>,
    },
    /// Go on with a run that was killed, failed, stopped or paused. Nothing finished is repeated
    Resume {
        #[command(flatten)]
        run: GoOnArguments,
        /// What to do if the file no longer matches what the run has done, in place of its `on_change`
        #[arg(long, value_enum, value_name = "HOW", ignore_case = true)]
        on_change: Option<How>,
    },
    /// Make a new run from a visit of a stored one, with another file, model or limits. What is kept costs nothing
    Fork {
        #[command(flatten)]
        run: GoOnArguments,
        /// The first visit to make anew, counted from 1 as `show` does
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        at: u32,
        /// The fork's id, in place of a new one
        #[arg(long, value_name = "ID")]
        run_id: Option<String>,
    },
    /// List the stored runs that would go another way under a file. No tool runs
    Compare(CompareArguments),
    /// Run a stored run again from its record, with no provider, key or tool, and name the first difference
    Replay {
        #[command(flatten)]
        stored: StoredFile,
        #[command(flatten)]
        output: OutputFlags,
    },
    /// End a run, whichever process drives it. Nothing takes it up again unasked
    Cancel {
        /// The run's id
        run: String,
    },
    /// Let what a paused run awaits go ahead at its next resume
    Approve {
        #[command(flatten)]
        decision: DecisionArguments,
        /// Approve the call with these arguments, a JSON object, in place of all that were asked for
        #[arg(long, value_name = "JSON", value_parser = json_object)]
        arguments: Option<serde_json::Value>,
    },
    /// Refuse what a paused run awaits. The agent is told so at its next resume
    Reject(DecisionArguments),
    /// Answer a paused run's question, or give the result of a tool that its caller runs
    Answer(AnswerArguments),
    /// List all that awaits a decision or an answer
    Pending {
        /// Only this owner's runs
        #[arg(long, value_name = "NAME")]
        owner: Option<String>,
    },
    /// Put the team behind an OpenAI-compatible API, AG-UI, A2A and MCP on one port
    Serve(ServeArguments),
    /// Serve web pages for whoever runs the team: runs, approvals, budgets and routing
    Console(ConsoleArguments),
    /// Take runs from the cluster
    Worker(WorkerArguments),
    /// Serve the schema, a guide, examples and a checker over MCP, for a coding agent that writes a file
    Setup,
    /// Write a starter file that runs with no key
    Init {
        /// The file to create
        #[arg(default_value = "handoff.yaml")]
        file: PathBuf,
        /// The shape of the team
        #[arg(long, value_enum, ignore_case = true, default_value_t = Starter::Star)]
        template: Starter,
    },
    /// Print a topology file for an AgentSmithy file, or for agents as Mistral's API lists them
    Import {
        /// The other tool's file
        file: PathBuf,
    },
    /// Print the JSON Schema of a topology file
    Schema,
    /// Print a shell's completion script
    Completions {
        #[arg(value_enum, ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Mermaid,
    Dot,
    Svg,
}

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub setup: Setup,
    /// The request. It is read from stdin if left out
    pub input: Option<String>,
    #[command(flatten)]
    pub request: RequestFlags,
    /// Make it the next turn of the stored conversation of this name
    #[arg(long, value_name = "NAME")]
    pub session: Option<String>,
    #[command(flatten)]
    pub output: OutputFlags,
}

#[derive(Args)]
pub struct ChatArguments {
    #[command(flatten)]
    pub setup: Setup,
    #[command(flatten)]
    pub request: RequestFlags,
    /// Go on with the stored conversation of this name, or begin it
    #[arg(long, value_name = "NAME")]
    pub session: Option<String>,
    #[command(flatten)]
    pub output: OutputFlags,
}

#[derive(Args)]
#[command(
    after_help = "--max-cost, --max-tokens and --max-calls cap the whole batch, over all its reruns. \
    The file's own limits still hold for each run."
)]
pub struct BatchArguments {
    #[command(flatten)]
    pub setup: Setup,
    /// One request a line: a JSON string, or an object with `input` and perhaps `id`, `vars`, `owner` and `labels`
    pub inputs: PathBuf,
    /// The most runs at a time
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=2000))]
    pub concurrency: u16,
    #[command(flatten)]
    pub request: RequestFlags,
    #[command(flatten)]
    pub output: OutputFlags,
}

#[derive(Args)]
#[command(
    after_help = "Bearer tokens are read from HANDOFF_TOKENS, as caller=token, separated by commas."
)]
pub struct ServeArguments {
    #[command(flatten)]
    pub setup: Setup,
    /// The address and port. Any but loopback needs tokens or --allow-anonymous
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = address)]
    pub listen: SocketAddr,
    /// Serve MCP on stdin and stdout instead
    #[arg(long, conflicts_with = "listen")]
    pub stdio: bool,
    /// Listen beyond loopback with no token
    #[arg(long)]
    pub allow_anonymous: bool,
    /// A name that the Host header may give, beside localhost and addresses
    #[arg(long, value_name = "NAME")]
    pub allow_host: Vec<String>,
    /// An origin whose pages may call it, as in https://app.example.com
    #[arg(long, value_name = "ORIGIN")]
    pub allow_origin: Vec<String>,
    /// The address that the agent card gives
    #[arg(long, value_name = "URL")]
    pub public_url: Option<String>,
    /// The most requests at a time
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u16).range(1..))]
    pub concurrency: u16,
    /// How long runs under way get after SIGTERM
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = TopologyFile::parse_duration)]
    pub drain: Duration,
    /// Prune runs once they are this old, as in 30d. With the store off it is 5m
    #[arg(long, value_name = "TIME", value_parser = TopologyFile::parse_duration)]
    pub keep: Option<Duration>,
    /// Train the learned routers at the start, and then this often, as in 1h
    #[arg(long, value_name = "TIME", value_parser = TopologyFile::parse_duration)]
    pub learn_every: Option<Duration>,
    /// Only `handoff approve` and the console approve, and never a caller's reply
    #[arg(long)]
    pub operator_approves: bool,
    /// Go on with a paused run as soon as it has a decision or an answer, from any process
    #[arg(long, conflicts_with = "stdio")]
    pub auto_resume: bool,
    /// On /v1/chat/completions, keep to a request's output cap, and answer 400 to what it requires and cannot have
    #[arg(long, conflicts_with = "stdio")]
    pub strict: bool,
    /// Stream the text of agents that have tools or handoffs too. Callers then see what those say on the way
    #[arg(long, conflicts_with = "stdio")]
    pub live_text: bool,
    /// Tell AG-UI and MCP callers which agents are at work, and the handoffs between them
    #[arg(long)]
    pub show_steps: bool,
    #[command(flatten)]
    pub vars: VarFlags,
}

#[derive(Args)]
#[command(after_help = "--max-cost, --max-tokens and --max-calls cap all cases together.")]
pub struct EvalArguments {
    #[command(flatten)]
    pub setup: Setup,
    /// JSON Lines or CSV with `input` and `expect`. An empty `expect` means no agent
    pub cases: PathBuf,
    /// Run each case to its end, tools included, and look for the expected agent anywhere on its path
    #[arg(long)]
    pub whole_path: bool,
    /// Exit with status 1 below this accuracy, as in 0.9 or 90%
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub min_accuracy: Option<f64>,
    /// Write the confusion matrix to this file, as a page
    #[arg(long, value_name = "OUT")]
    pub html: Option<PathBuf>,
    /// The most cases at a time
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=2000))]
    pub concurrency: u16,
    #[command(flatten)]
    pub vars: VarFlags,
}

#[derive(Args)]
#[command(
    after_help = "--max-cost, --max-tokens and --max-calls cap an embedder that is a service."
)]
pub struct LearnArguments {
    #[command(flatten)]
    pub setup: Setup,
    /// JSON Lines or CSV with `input` and `expect`. They replace the cases that were given last, which otherwise stay until the agent changes
    pub cases: Option<PathBuf>,
}

#[derive(Args)]
pub struct CorrectArguments {
    /// The run's id
    pub run: String,
    /// The agent that should have got the request. Name the one that chose if it should have answered itself
    #[arg(long, value_name = "AGENT")]
    pub to: String,
    /// The agent whose choice was wrong. The default is the first that has a handoff to --to
    #[arg(long, value_name = "AGENT")]
    pub from: Option<String>,
    /// Why
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Who says so. The default is your login name
    #[arg(long, value_name = "NAME")]
    pub by: Option<String>,
}

#[derive(Args)]
pub struct WorkerArguments {
    #[command(flatten)]
    pub setup: Setup,
    /// The most runs at a time
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    pub concurrency: u16,
    /// How long runs under way get after SIGTERM, before they move to another worker
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = TopologyFile::parse_duration)]
    pub drain: Duration,
}

/// A stored run, and what replaces its settings from here on.
#[derive(Args)]
pub struct GoOnArguments {
    #[command(flatten)]
    pub stored: StoredFile,
    #[command(flatten)]
    pub overrides: Overrides,
    #[command(flatten)]
    pub vars: VarFlags,
    #[command(flatten)]
    pub output: OutputFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum How {
    /// Change nothing, and name the difference
    Refuse,
    /// Keep what has happened, and go on under the file as it is now
    Continue,
    /// Finish under the run's own copy of the file
    Pinned,
}

#[derive(Args)]
#[command(
    after_help = "--max-cost, --max-tokens and --max-calls cap all that is asked anew, together. With none of them, \
    the cap is 1000 calls. Without --topology, the runs are those of the file's name."
)]
pub struct CompareArguments {
    #[command(flatten)]
    pub setup: Setup,
    #[command(flatten)]
    pub filter: FilterFlags,
    /// Only the latest so many runs
    #[arg(long, value_name = "N")]
    pub limit: Option<u32>,
    /// Exit with status 1 if more runs would move: a number, or a share such as 2%
    #[arg(long, value_name = "N", value_parser = tolerance)]
    pub max_changed: Option<Tolerance>,
    /// Write the runs that would move to this file, as a page
    #[arg(long, value_name = "OUT")]
    pub html: Option<PathBuf>,
    /// The most runs at a time
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=2000))]
    pub concurrency: u16,
}

#[derive(Args)]
pub struct StoredFile {
    /// The run's id
    pub run: String,
    /// Use this topology file, in place of the one that the run started from
    #[arg(long, value_name = "FILE")]
    pub file: Option<PathBuf>,
}

#[derive(Args)]
pub struct DecisionArguments {
    /// The run's id
    pub run: String,
    /// The id of one pending item. The default is all of them
    pub item: Option<String>,
    /// The same as ITEM
    #[arg(long, value_name = "ID", conflicts_with = "item")]
    pub id: Option<String>,
    /// Why. The agents are told
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    #[command(flatten)]
    pub reply: ReplyFlags,
}

#[derive(Args)]
pub struct AnswerArguments {
    /// The run's id
    pub run: String,
    /// The answer, or the tool's result. `-` reads it from stdin
    #[arg(allow_negative_numbers = true)]
    pub text: String,
    /// The id of the pending item, where several await an answer
    #[arg(long, value_name = "ID")]
    pub id: Option<String>,
    #[command(flatten)]
    pub reply: ReplyFlags,
}

#[derive(Args)]
pub struct ReplyFlags {
    /// Who decides or answers. The default is your login name
    #[arg(long, value_name = "NAME")]
    pub by: Option<String>,
    /// Go on with the run at once, and print its report
    #[arg(long)]
    pub resume: bool,
    #[command(flatten)]
    pub output: OutputFlags,
}

#[derive(Args)]
pub struct RunsArguments {
    /// What to do with the runs that match
    #[arg(value_enum, ignore_case = true, default_value_t = Action::List)]
    pub action: Action,
    #[command(flatten)]
    pub filter: FilterFlags,
    /// The most runs to list. The default is 20, and with --cases all
    #[arg(long, value_name = "N")]
    pub limit: Option<u32>,
    /// Write each request with the agent that its entry chose, as cases for `eval`: to this file, or else to stdout
    #[arg(long, value_name = "OUT", num_args = 0..=1, conflicts_with_all = ["follow", "sort"])]
    pub cases: Option<Option<PathBuf>>,
    /// List oldest first, and then add a line whenever a run starts or its status changes
    #[arg(long, short)]
    pub follow: bool,
    /// The order of the list
    #[arg(long, value_enum, ignore_case = true, conflicts_with = "follow")]
    pub sort: Option<Order>,
    /// For `cost`: a row for each owner, model, agent, day or label:NAME
    #[arg(long, value_name = "WHAT", value_parser = group_by)]
    pub by: Option<GroupBy>,
    /// For `cost --by`: print CSV
    #[arg(long, requires = "by", conflicts_with = "json")]
    pub csv: bool,
    /// For `prune`: say how many runs would go, and delete none
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Order {
    /// Newest first
    Started,
    /// Dearest first
    Cost,
}

#[derive(Subcommand)]
pub enum PoolsAction {
    /// List every balance. This is the default
    List,
    /// Store a cap, which replaces the file's in every process at once
    Set {
        #[command(flatten)]
        change: ChangeFlags,
        #[command(flatten)]
        caps: CapFlags,
    },
    /// Give back spend of the current window
    Credit {
        #[command(flatten)]
        change: ChangeFlags,
        #[command(flatten)]
        amount: CreditFlags,
    },
    /// List every change, with who made it and why
    Log,
}

#[derive(Args)]
pub struct ChangeFlags {
    /// The pool's name
    pub name: String,
    /// Only this owner's balance
    #[arg(long, value_name = "NAME")]
    pub owner: Option<String>,
    /// Who makes the change. The default is your login name
    #[arg(long, value_name = "NAME")]
    pub by: Option<String>,
    /// Why
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

#[derive(Args)]
#[group(required = true)]
pub struct CapFlags {
    /// The cap on money, as in 50
    #[arg(long, value_name = "USD", allow_negative_numbers = true)]
    pub cost: Option<Usd>,
    /// The cap on tokens, input and output together
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub tokens: Option<u64>,
    /// The cap on model calls
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub calls: Option<u64>,
    /// The cap on time in model calls, as in 2h
    #[arg(long, value_name = "TIME", allow_negative_numbers = true, value_parser = TopologyFile::parse_duration)]
    pub time: Option<Duration>,
    /// Remove the stored caps, so that the file's hold again
    #[arg(long, conflicts_with_all = ["cost", "tokens", "calls", "time"])]
    pub unset: bool,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct CreditFlags {
    /// This much money, as in 2.50
    #[arg(long, value_name = "USD", allow_negative_numbers = true)]
    pub cost: Option<Usd>,
    /// All that was only estimated. With no --owner, every owner's
    #[arg(long)]
    pub estimated: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Action {
    /// List them
    List,
    /// Add up what they used, pruned ones too: by agent and by edge, or as --by says
    Cost,
    /// Delete them, and keep their totals. It needs --before
    Prune,
    /// Erase all content of --owner, or of their runs with one --label, and keep the totals
    Erase,
}

/// A file, and what replaces its settings.
#[derive(Args)]
pub struct Setup {
    /// The topology file
    pub file: PathBuf,
    #[command(flatten)]
    pub overrides: Overrides,
}

#[derive(Args, Clone, Default)]
pub struct Overrides {
    /// Replace every model alias, as in mistral:mistral-large-latest
    #[arg(long, value_name = "PROVIDER:MODEL")]
    pub model: Option<String>,
    /// Replace the cap on handoffs along one path
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub max_depth: Option<u32>,
    /// Replace the cap on money, as in 0.50
    #[arg(long, value_name = "USD", allow_negative_numbers = true)]
    pub max_cost: Option<Usd>,
    /// Replace the cap on tokens, input and output together
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub max_tokens: Option<u64>,
    /// Replace the cap on model calls
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub max_calls: Option<u64>,
    /// Replace the cap on time, as in 90s or 5m
    #[arg(long, value_name = "TIME", allow_negative_numbers = true, value_parser = TopologyFile::parse_duration)]
    pub timeout: Option<Duration>,
}

impl Overrides {
    pub fn caps(&self) -> Caps {
        let caps = self.max_cost.into_iter().fold(Caps::new(), Caps::cost);
        let caps = self.max_tokens.into_iter().fold(caps, Caps::tokens);
        let caps = self.max_calls.into_iter().fold(caps, Caps::calls);
        self.timeout.into_iter().fold(caps, Caps::time)
    }

    pub fn apply(&self, mut file: TopologyFile) -> TopologyFile {
        file = self.model.iter().fold(file, TopologyFile::model);
        file = self
            .max_depth
            .into_iter()
            .fold(file, TopologyFile::max_depth);
        file = self.max_cost.into_iter().fold(file, TopologyFile::max_cost);
        file = self
            .max_tokens
            .into_iter()
            .fold(file, TopologyFile::max_tokens);
        file = self
            .max_calls
            .into_iter()
            .fold(file, TopologyFile::max_calls);
        self.timeout.into_iter().fold(file, TopologyFile::timeout)
    }
}

impl Setup {
    pub fn read(&self) -> Result<TopologyFile, FileError> {
        Ok(self.overrides.apply(TopologyFile::read(&self.file)?))
    }

    /// The file with its own caps on money, tokens and calls, and the flags' caps for many runs together.
    pub fn read_for_many(&self) -> Result<(TopologyFile, Caps), FileError> {
        let flags = &self.overrides;
        let together = Overrides {
            timeout: None,
            ..flags.clone()
        };
        let each = Overrides {
            max_cost: None,
            max_tokens: None,
            max_calls: None,
            ..flags.clone()
        };
        Ok((each.apply(TopologyFile::read(&self.file)?), together.caps()))
    }
}

#[derive(Args, Default)]
pub struct VarFlags {
    /// Set a variable for templates: a number, true, false, or else text
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    pub vars: Vec<(String, String)>,
}

#[derive(Args)]
pub struct RequestFlags {
    #[command(flatten)]
    pub vars: VarFlags,
    /// Attach an image, a PDF or a text file
    #[arg(long, value_name = "FILE")]
    pub attach: Vec<PathBuf>,
    /// Who the run is for. Sessions are theirs alone, and a pool with `by: owner` charges them
    #[arg(long, value_name = "NAME")]
    pub owner: Option<String>,
    /// Add a label, by which `runs` and traces can find the run
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = pair)]
    pub labels: Vec<(String, String)>,
    /// The run's id, in place of a new one. A chat or a batch names its runs after it
    #[arg(long, value_name = "ID")]
    pub run_id: Option<String>,
}

#[derive(Args, Clone, Default)]
pub struct OutputFlags {
    /// Where the files that tools make are saved. The default is artefacts/RUN
    #[arg(long, value_name = "FOLDER")]
    pub artefacts: Option<PathBuf>,
    /// Where Jaeger's UI is, to print a link to the trace
    #[arg(long, value_name = "URL", env = "HANDOFF_JAEGER_URL")]
    pub jaeger_url: Option<String>,
}
