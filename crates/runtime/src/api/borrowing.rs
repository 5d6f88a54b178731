//! Filling a runtime's borrowed models with the one that a caller lends.

use std::hash::Hash;
use std::sync::Arc;

use super::runtime::Runtime;
use crate::model::{Endpoint, Model, ModelConfig};

/// Each alias that a run can come to borrow, with its settings on the model that `lend` makes of its hint.
///
/// Only models of one `lender` share a rate limiter and a breaker.
pub fn lent_models<M: Model>(
    runtime: &Runtime,
    lender: impl Hash,
    lend: impl Fn(&str) -> M,
) -> Vec<(String, ModelConfig)> {
    let models = runtime.plan.models.iter();
    let borrowed = models.filter(|model| model.is_used && model.config.is_borrowed());
    borrowed
        .map(|model| {
            let config = ModelConfig {
                endpoint: Endpoint::Chat(Arc::new(lend(&model.config.info.name))),
                info: model.config.info.clone().account(&lender),
                ..model.config.clone()
            };
            (model.alias.clone(), config)
        })
        .collect()
}
