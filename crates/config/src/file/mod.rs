//! Reading a topology file, and building from it.

pub mod commands;
mod load;
mod relisting;
mod stored;

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use handoff_graph::{Place, place};
use handoff_runtime::internal::config::{relist_with, remember};
use handoff_runtime::{
    Forecast, ModelConfig, Run, Runtime, RuntimeBuilder, SetupError, ToolConfig, Topology, Usd,
};
use handoff_store::Store;
use indexmap::IndexMap;
use serde_json::Value;

use self::relisting::Relisting;
use crate::diagnostic::{Diagnostic, FileError, Finding, locate};
use crate::expand::ModelsFor;
use crate::import::import;
use crate::limits::{Pools, parse_duration, placed};
use crate::mcp::{as_listed, listing_of};
use crate::origin::{Origin, Overrides, copy_of};
use crate::prompts::Prompts;
use crate::tools::{Listed, wanted_servers};
use crate::tree::{self, Tree};

const MAX_BYTES: u64 = 16 * 1024 * 1024;

/// A topology file that has been read, with whatever replaces its settings.
#[derive(Clone)]
pub struct TopologyFile {
    path: PathBuf,
    text: String,
    tree: Tree,
    prompts: Prompts,
    tools: Vec<ToolConfig>,
    models: IndexMap<String, ModelConfig>,
    overrides: Overrides,
    store: Option<Store>,
    /// What its MCP servers listed for the run that it was found by.
    listings: IndexMap<String, Value>,
    /// Those of a runtime that has been built from it, in place of new ones.
    pools: Option<Pools>,
}

/// What a file gave, with its warnings and notes.
#[derive(Debug, Clone)]
pub struct Loaded<T> {
    value: T,
    warnings: Vec<Diagnostic>,
    pools: Pools,
}

impl<T> Loaded<T> {
    /// What was asked for.
    pub fn into_inner(self) -> T {
        self.value
    }

    /// The file's warnings and notes.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// One of the file's pools, to read its balance or change its caps.
    pub fn pool(&self, name: &str) -> Option<&handoff_runtime::Pool> {
        self.pools.get(name)
    }
}

fn whole_file(path: &Path, message: String, help: &str) -> FileError {
    FileError(locate(
        vec![Place::default().error(message, help).into()],
        &path.to_string_lossy(),
        "",
        None,
    ))
}

impl TopologyFile {
    /// Reads a YAML or JSON file of at most 16 MiB. Fails if it cannot be read or parsed.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| {
                whole_file(
                    path,
                    format!("cannot read the file: {error}"),
                    "check the path, or write a first file with `handoff init`",
                )
            })?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(too_large(path));
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            let span = text
                .find(char::REPLACEMENT_CHARACTER)
                .map(|at| at..at + char::REPLACEMENT_CHARACTER.len_utf8());
            let problem = Place::default().error("the file is not UTF-8 text", "save it as UTF-8");
            return Err(FileError(locate(
                vec![Finding::at(span, problem)],
                &path.to_string_lossy(),
                &text,
                None,
            )));
        }
        Self::parse(path, &text)
    }

    /// As [`TopologyFile::read`], from text. `path` names it in errors, and is what its own paths are relative to.
    pub fn parse(path: impl AsRef<Path>, text: &str) -> Result<Self, FileError> {
        let mut file = Self::parse_alone(path.as_ref(), text)?;
        file.prompts = Prompts::read(&file.tree, file.folder());
        Ok(file)
    }

    /// It reads none of the files that the text names.
    fn parse_alone(path: &Path, text: &str) -> Result<Self, FileError> {
        let text = text.trim_start_matches('\u{feff}');
        if text.len() as u64 > MAX_BYTES {
            return Err(too_large(path));
        }
        let mut tree = tree::parse(text).map_err(|finding| {
            FileError(locate(vec![finding], &path.to_string_lossy(), text, None))
        })?;
        crate::mcp_block::rename(&mut tree);
        Ok(Self {
            path: path.into(),
            text: text.into(),
            tree,
            prompts: Prompts::default(),
            tools: Vec::new(),
            models: IndexMap::new(),
            overrides: Overrides::default(),
            store: None,
            listings: IndexMap::new(),
            pools: None,
        })
    }

    /// The text of a topology file for another tool's: an AgentSmithy file, or agents as Mistral's API lists them.
    ///
    /// There is a warning for each thing that does not carry over, and the text begins with the same as comments.
    pub fn import(&self) -> Result<Loaded<String>, FileError> {
        let mut findings = Vec::new();
        let text = import(&self.tree, &mut findings);
        let warnings = self.located(findings);
        match text {
            Some(value) => Ok(Loaded {
                value,
                warnings,
                pools: Pools::default(),
            }),
            None => Err(FileError(warnings)),
        }
    }

    /// Journals its runs in this store, each with what [`TopologyFile::of_run`] needs.
    pub fn store(self, store: Store) -> Self {
        Self {
            store: Some(store),
            ..self
        }
    }

    /// Lets the file's agents name this tool under `tools`.
    pub fn tool(mut self, tool: impl Into<ToolConfig>) -> Self {
        self.tools.push(tool.into());
        self
    }

    /// Supplies an alias, such as `default`, with a model of your own, in place of any that the file gives it.
    pub fn alias(mut self, alias: impl Into<String>, model: impl Into<ModelConfig>) -> Self {
        self.models.insert(alias.into(), model.into());
        self
    }

    /// Replaces every alias of the file, with all its settings, by `provider:model`. This and the five methods below
    /// are the command line's flags of the same names.
    pub fn model(mut self, spec: impl Into<String>) -> Self {
        self.overrides.model = Some(spec.into());
        self
    }

    /// Replaces the run's depth cap.
    pub fn max_depth(mut self, depth: u32) -> Self {
        self.overrides.depth = Some(depth);
        self
    }

    /// Replaces the run's cost cap.
    pub fn max_cost(mut self, cost: Usd) -> Self {
        self.overrides.cost = Some(cost);
        self
    }

    /// Replaces the run's token cap.
    pub fn max_tokens(mut self, tokens: u64) -> Self {
        self.overrides.tokens = Some(tokens);
        self
    }

    /// Replaces the run's call cap.
    pub fn max_calls(mut self, calls: u64) -> Self {
        self.overrides.calls = Some(calls);
        self
    }

    /// Replaces the run's time cap.
    pub fn timeout(mut self, time: Duration) -> Self {
        self.overrides.time = Some(time);
        self
    }

    /// A length of time as a file gives it: `90s`, `5m`, or a number of seconds.
    pub fn parse_duration(text: &str) -> Result<Duration, SetupError> {
        parse_duration(text)
    }

    /// The graph alone, to draw or analyse. It has none of the file's models or run limits, and has stand-ins for the
    /// tools of MCP servers. To run the file, use [`TopologyFile::build`].
    pub fn topology(&self) -> Result<Loaded<Topology>, FileError> {
        self.load(ModelsFor::Nothing, &Listed::new(), |topology, _| {
            Ok(topology)
        })
    }

    /// Validates everything that needs no key and no network, and forecasts as [`RuntimeBuilder::forecast`] does.
    pub fn check(&self, text_bytes: u32) -> Result<Loaded<(Topology, Forecast)>, FileError> {
        self.load(ModelsFor::Checking, &Listed::new(), |topology, builder| {
            Ok((topology, builder.forecast(text_bytes)?))
        })
    }

    /// What `finish` makes of the file's builder, with no key needed and no MCP server started.
    pub(crate) fn unstarted<T>(
        &self,
        purpose: ModelsFor,
        finish: impl FnOnce(RuntimeBuilder) -> Result<T, SetupError>,
    ) -> Result<Loaded<T>, FileError> {
        self.load(purpose, &Listed::new(), |_, builder| {
            finish(remember(builder, self.origin(&Listed::new())))
        })
    }

    /// The builder of a runtime that calls nothing itself, such as a cluster's submitter. It needs no key, and has
    /// stand-ins for the tools of MCP servers.
    pub fn builder(&self) -> Result<Loaded<RuntimeBuilder>, FileError> {
        self.unstarted(ModelsFor::Checking, Ok)
    }

    /// The runtime that the file describes, with its MCP servers started, all at once.
    ///
    /// Fails with every problem at once, missing keys too. No server is started for a file that has an error.
    pub async fn build(&self) -> Result<Loaded<Runtime>, FileError> {
        let (mut listed, mut problems) = (Listed::new(), Vec::new());
        let file = self.conformed(ModelsFor::Running, &mut Vec::new());
        let servers = file
            .map(|file| wanted_servers(&file, self.folder()))
            .unwrap_or_default();
        let mut checked = self.clone();
        if !servers.is_empty() {
            checked.pools = Some(self.load(ModelsFor::Running, &listed, |_, _| Ok(()))?.pools);
        }
        let connecting = servers
            .into_iter()
            .map(async |(name, server)| (name, server.connect().await));
        for (name, tools) in futures::future::join_all(connecting).await {
            listed.extend(
                placed(tools, &place(["mcp_servers", &name]), &mut problems)
                    .map(|tools| (name, tools)),
            );
        }
        if !problems.is_empty() {
            return Err(FileError(
                self.located(problems.into_iter().map(Finding::from).collect()),
            ));
        }
        checked.load(ModelsFor::Running, &listed, |_, mut builder| {
            if !listed.is_empty() {
                builder = relist_with(builder, Relisting::new(checked.clone(), listed.clone()));
            }
            remember(self.with_earlier_versions(builder), self.origin(&listed)).build()
        })
    }

    /// As [`RuntimeBuilder::replay`], for a file from [`TopologyFile::of_run`] with its store. No MCP server is started.
    pub fn replay(&self, run_id: &str) -> Result<Run, FileError> {
        let file = self.conformed(ModelsFor::Nothing, &mut Vec::new());
        let servers = file
            .map(|file| wanted_servers(&file, self.folder()))
            .unwrap_or_default();
        let listed = servers.into_iter().filter_map(|(name, server)| {
            let tools = as_listed(server, self.listings.get(&name)?.clone()).ok()?;
            Some((name, tools))
        });
        self.load(ModelsFor::Nothing, &listed.collect(), |_, builder| {
            Ok(builder.replay(run_id))
        })
        .map(Loaded::into_inner)
    }

    fn origin(&self, listed: &Listed) -> Value {
        let path = std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
        serde_json::json!(Origin {
            path: path.to_string_lossy().into_owned().into(),
            copy: self.store.as_ref().map(|_| self.copy()).unwrap_or_default(),
            overrides: self.overrides.clone(),
            listings: listed
                .iter()
                .map(|(name, tools)| (name.clone(), listing_of(tools).clone()))
                .collect(),
        })
    }

    /// The file with its instructions in it, and no secret.
    fn copy(&self) -> Value {
        let mut copy = copy_of(&self.tree);
        self.prompts.put_into(&mut copy);
        copy
    }

    /// What the file's own paths are relative to.
    fn folder(&self) -> &Path {
        self.path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."))
    }
}

fn too_large(path: &Path) -> FileError {
    whole_file(
        path,
        "the file is over the limit of 16 MiB".into(),
        "check that it is the right file",
    )
}

impl fmt::Debug for TopologyFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TopologyFile")
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}

/// Checks a file's text as `check` does, without reading any variable or any other file.
pub fn check_draft(text: &str) -> Result<Loaded<Forecast>, FileError> {
    TopologyFile::parse_alone(Path::new("draft.yaml"), text)?
        .unstarted(ModelsFor::Drafting, |builder| builder.forecast(4000))
}
