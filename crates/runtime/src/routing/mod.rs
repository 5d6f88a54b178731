//! Ranking an agent's edges for a request without a chat model: by meaning, through an embedder, and by spelling.

pub(crate) mod cache;
pub(crate) mod index;
mod lexicon;

pub use self::lexicon::Lexicon;
