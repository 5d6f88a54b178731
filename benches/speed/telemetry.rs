//! The cost of tracing. Each setting runs in a child process, and the collector in this one.

use std::process::Command;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use futures::future::join_all;

use crate::measure::{chain, report, tokio};

pub fn run() {
    let server = tokio::runtime::Runtime::new().unwrap();
    let listener = server
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let [live, dead] =
        [listener.local_addr(), silent.local_addr()].map(|at| format!("http://{}", at.unwrap()));
    let collector = axum::Router::new().fallback(async |_: axum::body::Bytes| ());
    server.spawn(async { axum::serve(listener, collector).await });
    let child = |work: &str, endpoint: &str| -> u64 {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child
            .args(["child", work])
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
            .output()
            .unwrap();
        String::from_utf8(output.stdout)
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    };
    for (label, work, endpoint) in [
        ("CPU a model call, with no telemetry", "bare", ""),
        ("CPU a model call, with `init` and no endpoint", "calls", ""),
        (
            "CPU a model call, exporting spans and metrics",
            "calls",
            &live,
        ),
        (
            "the exit, with a collector that never answers",
            "exit",
            &dead,
        ),
    ] {
        report(label, || Duration::from_nanos(child(work, endpoint)));
    }
    println!(
        "  spans lost of 1,000 runs at once, in 9 tries: {}",
        (0..9).map(|_| child("crowd", &live)).sum::<u64>()
    );
}

/// Prints one figure.
pub fn child(work: &str) {
    let telemetry = (work != "bare").then(|| handoff::telemetry::init("bench").unwrap());
    let flush = || telemetry.map_or(0, |telemetry| telemetry.shutdown());
    let (runtime, tokio) = (
        chain(4, (work == "crowd").then_some(Duration::from_millis(20))),
        tokio(),
    );
    let figure = match work {
        "crowd" => {
            tokio.block_on(async { join_all((0..1000).map(|_| runtime.run("go").detach())).await });
            flush().into()
        }
        "exit" => {
            tokio.block_on(runtime.run("go")).unwrap();
            let started = Instant::now();
            flush();
            started.elapsed().as_nanos()
        }
        _ => {
            let started = ProcessTime::now();
            (0..2000).for_each(|_| drop(tokio.block_on(runtime.run("go")).unwrap()));
            assert_eq!(flush(), 0);
            started.elapsed().as_nanos() / 8000
        }
    };
    println!("{figure}");
}
