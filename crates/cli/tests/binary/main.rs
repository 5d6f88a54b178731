//! Tests that run the `handoff` binary. Those named `components` need real servers or models, and are ignored by default.

mod bad_days;
mod batch;
mod budgets;
mod callers;
mod clouds;
mod cluster;
mod collector;
mod commands;
mod components;
mod deploys;
mod first_files;
#[allow(dead_code, reason = "the library's tests use the rest")]
#[path = "../../../../tests/library/support/mock.rs"]
mod mock;
mod people;
mod postgres;
mod routing;
mod runs;
mod scene;
mod serve;
mod stored;
mod survival;
mod telemetry;
#[path = "../../../../tests/library/support/text.rs"]
mod text;
mod viewer;
mod workflows;
