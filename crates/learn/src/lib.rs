//! The classifier of a learned router, and the tests of when to trust it. No I/O.
//!
//! [`Lesson`]s are gathered in a [`Sample`] and fitted to a [`Classifier`]. That judges each lesson as if it had not seen
//! it, and [`Gates`] are set from those trials. [`Fall`] tells from later audits whether they still hold.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod classifier;
mod examples;
mod gates;
mod lesson;
mod lexicon;
mod owners;
mod packed;
mod ridge;
mod trained;
mod trials;
mod watch;

pub use classifier::{Classifier, Reading};
pub use examples::Vectors;
pub use gates::{Gates, Refusal};
pub use lesson::{Lesson, MAX_TEXT_BYTES, Sample, Situation, Teacher, plain};
pub use lexicon::Lexicon;
pub use trained::{Summary, Trained};
pub use watch::{AUDIT_ONE_IN, Fall, WATCHED_AUDITS};
