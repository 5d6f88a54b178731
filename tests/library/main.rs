//! Tests of the library as a whole, through its public interface.
//!
//! Tests named `components` need real servers and models, and those named `hosted` need a key. Both are ignored by default.

mod airline;
mod bills;
mod budgets;
mod catalogue;
mod causes;
mod clouds;
mod components;
mod composites;
mod delegates;
mod docs;
mod examples;
mod faults;
mod files;
mod fuzz;
mod guardrails;
mod hooks;
mod hosted;
mod layers;
mod outages;
mod own_models;
mod paid_tools;
mod people;
mod properties;
mod providers;
mod refusals;
mod replies;
mod request_forms;
mod requests;
mod resilience;
mod resuming;
mod routing;
mod simulation;
mod spans;
mod state;
mod stops;
mod sub_calls;
mod support;
mod tight_holds;
mod tools;
mod topologies;
mod values;
