//! `handoff serve` and `handoff setup`.

use std::io::IsTerminal;
use std::time::Duration;

use handoff::SetupError;
use handoff::server::Server;
use handoff_inspect::has_learned_router;
use serde_json::json;

use crate::arguments::{Global, OutputFlags, ServeArguments};
use crate::runner::Runner;
use crate::terminal::{note, out};
use crate::tokens::{OF_CALLERS, tokens};
use crate::{Exit, Refusal};

/// How long a store in memory keeps a run.
const KEPT_IN_MEMORY: Duration = Duration::from_secs(300);

type Switch = fn(Server) -> Server;

fn with_flags(server: Server, arguments: &ServeArguments) -> Server {
    let mut server = server
        .concurrency(arguments.concurrency)
        .drain(arguments.drain);
    for host in &arguments.allow_host {
        server = server.allow_host(host);
    }
    for origin in &arguments.allow_origin {
        server = server.allow_origin(origin);
    }
    if let Some(url) = &arguments.public_url {
        server = server.public_url(url);
    }

    let switches: [(bool, Switch); 6] = [
        (arguments.allow_anonymous, Server::allow_anonymous),
        (arguments.operator_approves, Server::operator_approves),
        (arguments.auto_resume, Server::auto_resume),
        (arguments.strict, Server::strict),
        (arguments.live_text, Server::live_text),
        (arguments.show_steps, Server::show_steps),
    ];
    for (is_on, switch) in switches {
        if is_on {
            server = switch(server);
        }
    }
    arguments.vars.set_on(server, Server::var)
}

pub async fn serve(arguments: ServeArguments, global: &Global) -> Result<Exit, Refusal> {
    let (file, tokens) = (arguments.setup.read()?, tokens(OF_CALLERS)?);
    if arguments.learn_every.is_some() && global.is_store_off() {
        let message = "--learn-every needs a store to learn from, and that is off";
        return Err(SetupError::new(message, "name one with --store").into());
    }
    let mut runner = Runner::start(
        file,
        global.any_store().await?,
        OutputFlags::default(),
        global,
    )
    .await?;
    let mut server = with_flags(Server::new(runner.runtime.clone())?, &arguments);
    for (caller, token) in &tokens {
        server = server.token(caller, token);
    }
    if let Some(age) = arguments
        .keep
        .or(global.is_store_off().then_some(KEPT_IN_MEMORY))
    {
        server = server.keep(age);
    }
    if let Some(time) = arguments.learn_every {
        if !has_learned_router(&runner.runtime) {
            let message = "--learn-every would do nothing, since the team has no learned router";
            return Err(SetupError::new(message, "give an agent `router: learned`").into());
        }
        server = server.learn_every(time);
    }

    if arguments.stdio {
        server
            .serve_stdio(async { _ = runner.signals.recv().await })
            .await?;
        return Ok(runner.finish(Exit::Completed).await);
    }
    let listening = server.listen(arguments.listen).await?;
    if let Err(exit) = runner.warm_up().await {
        return Ok(runner.finish(exit).await);
    }
    let url = format!("http://{}", listening.address());
    note(&format!(
        "serving {} on {url}\n  A2A     {url}/\n  OpenAI  {url}/v1\n  AG-UI   {url}/ag-ui\n  MCP     {url}/mcp",
        runner.runtime.topology().name()
    ));
    if global.json {
        out(&json!({"url": url}).to_string());
    }
    let shutdown = async {
        runner.signals.recv().await;
        note("draining; what does not finish can be resumed");
    };
    listening.run(shutdown).await;
    Ok(runner.finish(Exit::Completed).await)
}

pub async fn setup() -> Result<(), Refusal> {
    if !std::io::stdin().is_terminal() {
        return Ok(handoff::server::serve_setup().await?);
    }
    let block = json!({"mcpServers": {"handoff": {"command": "handoff", "args": ["setup"]}}});
    out(&format!(
        "This is an MCP server for your coding agent to start. Add it to that agent's MCP settings:\n\n{block:#}\n\n\
         Then describe the team that you want, and ask for a Handoff topology file."
    ));
    Ok(())
}
