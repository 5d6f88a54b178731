//! The transcript, and how it reads to each agent. Pure.

pub(crate) mod outputs;
pub(crate) mod policy;
pub(crate) mod quote;
pub(crate) mod summary;
pub(crate) mod transcript;
pub(crate) mod view;
