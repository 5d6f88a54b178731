//! `handoff console`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use handoff::SetupError;
use handoff::config::TopologyFile;
use handoff::console::Console;
use serde_json::json;

use crate::arguments::{Global, Overrides, VarFlags};
use crate::terminal::{note, out};
use crate::tokens::{OF_CALLERS, tokens};
use crate::values::address;
use crate::{Refusal, cluster, process};

type AddToken = fn(Console, String, &str) -> Console;

#[derive(Args)]
#[command(
    after_help = "Tokens are read from HANDOFF_OPERATOR_TOKENS and, for those who may only read, HANDOFF_VIEWER_TOKENS, \
    as name=token, separated by commas."
)]
pub struct ConsoleArguments {
    /// The topology file, which it takes to resume, fork and chat
    file: Option<PathBuf>,
    /// The address and port. Any but loopback needs tokens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8090", value_parser = address)]
    listen: SocketAddr,
    /// A name that the Host header may give, beside localhost and addresses. It needs tokens
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Where Jaeger's UI is, to link each run to its trace
    #[arg(long, value_name = "URL", env = "HANDOFF_JAEGER_URL")]
    jaeger_url: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    vars: VarFlags,
}

fn with_tokens(mut console: Console) -> Result<Console, SetupError> {
    let of_callers = tokens(OF_CALLERS)?;
    let roles: [(&str, AddToken); 2] = [
        ("HANDOFF_OPERATOR_TOKENS", Console::operator),
        ("HANDOFF_VIEWER_TOKENS", Console::viewer),
    ];
    for (variable, add) in roles {
        for (name, token) in tokens(variable)? {
            if of_callers.iter().any(|(_, known)| *known == token) {
                let message = format!(
                    "the token of `{name}` in {variable} is a caller's too, in {OF_CALLERS}"
                );
                return Err(SetupError::new(
                    message,
                    "give the console tokens of its own",
                ));
            }
            console = add(console, name, &token);
        }
    }
    Ok(console)
}

pub async fn console(arguments: ConsoleArguments, global: &Global) -> Result<(), Refusal> {
    let file = arguments
        .file
        .as_ref()
        .map(TopologyFile::read)
        .transpose()?;
    let file = file.map(|file| arguments.overrides.apply(file));
    let store = match &file {
        Some(_) => global.any_store().await?,
        None => global.lasting_store().await?,
    };
    let mut signals = process::signals()?;

    let mut console = with_tokens(Console::new(store.clone()))?;
    for host in &arguments.allow_host {
        console = console.allow_host(host);
    }
    if let Some(url) = arguments.jaeger_url.as_ref().filter(|url| !url.is_empty()) {
        console = console.jaeger_url(url);
    }
    console = arguments.vars.set_on(console, Console::var);

    // A file with errors has no name yet, and is shown with them until it is mended.
    let topology = file.as_ref().and_then(|file| file.topology().ok());
    let topology = topology.map(|loaded| loaded.into_inner());
    let _telemetry = process::telemetry(
        topology
            .as_ref()
            .map_or("handoff", |topology| topology.name()),
    )?;

    console = match file {
        Some(file) if global.cluster => {
            console.runtime(cluster::submitter(&file.store(store.clone()), global).await?)
        }
        Some(file) => console.file(file),
        None if global.cluster => {
            let message = "--cluster needs the topology file, by which runs find their workers";
            return Err(SetupError::new(message, "name the file, or leave the flag out").into());
        }
        None => console,
    };

    let listening = console.listen(arguments.listen).await?;
    let url = format!("http://{}", listening.address());
    note(&format!("the console is at {url}"));
    if global.json {
        out(&json!({"url": url}).to_string());
    }
    listening.run(async { _ = signals.recv().await }).await;
    store.close().await;
    Ok(())
}
