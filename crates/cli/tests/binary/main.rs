//! Tests that run the `handoff` binary. Those named `components` need real servers or models, and are ignored by default.

mod a2a;
mod ag_ui;
mod bad_days;
mod batch;
mod budgets;
mod callers;
mod clients;
mod clouds;
mod cluster;
mod collector;
mod commands;
mod components;
mod conformance;
mod console;
mod deploys;
mod first_files;
mod learned;
mod mcp;
#[allow(dead_code, reason = "the library's tests use the rest")]
#[path = "../../../../tests/library/support/mock.rs"]
mod mock;
mod openai;
mod people;
mod postgres;
mod remote;
mod routing;
mod runs;
mod scene;
mod serve;
mod served_traces;
mod stored;
mod survival;
mod telemetry;
#[path = "../../../../tests/library/support/text.rs"]
mod text;
mod viewer;
mod workflows;
