//! Ranking an agent's edges for a request without a chat model: by their descriptions and examples, or by what has been
//! learned of them.

pub(crate) mod cache;
pub(crate) mod index;
pub(crate) mod learned;
pub(crate) mod lessons;
pub(crate) mod menu;
pub(crate) mod request;
