//! The `models` section, as calls to the providers' builders.

use std::path::Path;

use handoff_graph::{Place, Problem};
use handoff_providers::{HttpEmbedder, HttpModel, is_local, split_spec};
use handoff_runtime::internal::shared::BORROWED;
use handoff_runtime::{ModelConfig, Price, RuntimeBuilder, SetupError};

use crate::format::{self, Quantity};
use crate::limits::{Maybe, amount, duration, placed};

/// Builds the models of one file.
pub(crate) struct Models<'a> {
    /// What a local model's folder is relative to.
    #[cfg_attr(not(feature = "local"), expect(dead_code))]
    folder: &'a Path,
    /// Aliases of one local model share its weights.
    #[cfg(feature = "local")]
    loaded: std::collections::HashMap<String, handoff_local::LocalModel>,
}

impl<'a> Models<'a> {
    pub(crate) fn new(folder: &'a Path) -> Self {
        Self {
            folder,
            #[cfg(feature = "local")]
            loaded: Default::default(),
        }
    }

    pub(crate) fn model(
        &mut self,
        entry: format::ModelEntry,
        here: &Place,
        problems: &mut Vec<Problem>,
    ) -> Option<ModelConfig> {
        let model = entry.in_full();
        let (provider, name) = named(&model, here, problems)?;
        let timeout = duration(model.timeout.as_ref(), here.at("timeout"), problems);
        let config = match self.local(provider, name) {
            _ if provider.eq_ignore_ascii_case(BORROWED) => ModelConfig::borrowed(name),
            Some(_) if model.base_url.is_some() => {
                problems.push(here.at("base_url").error(
                    "a `local` model runs in this process, and has no address",
                    "for a server on this machine, use `provider: openai-chat`",
                ));
                return None;
            }
            Some(local) => placed(local, &here.at("model"), problems)?,
            None => http(&model, (provider, name), here, problems)?.into(),
        };
        let config = config
            .maybe(
                model
                    .price
                    .map(|given| price(&given, &here.at("price"), problems)),
                ModelConfig::price,
            )
            .maybe(
                model.max_output_tokens.map(u64::from),
                ModelConfig::max_output_tokens,
            )
            .maybe(model.context_window, ModelConfig::context_window)
            .maybe(model.temperature, ModelConfig::temperature)
            .maybe(model.top_p, ModelConfig::top_p)
            .maybe(model.effort.as_deref(), ModelConfig::effort)
            .maybe(model.fallback, ModelConfig::fallback)
            .maybe(model.fallback_on, |config, triggers| {
                config.fallback_on(triggers.into_iter().map(Into::into))
            })
            .maybe(model.bills_failures, ModelConfig::bills_failures)
            .maybe(model.retries, ModelConfig::retries)
            .maybe(timeout, ModelConfig::timeout)
            .maybe(model.concurrency, ModelConfig::concurrency)
            .maybe(model.requests_per_minute, ModelConfig::requests_per_minute)
            .maybe(model.image_tokens, ModelConfig::image_tokens)
            .maybe(model.document_tokens, ModelConfig::document_tokens);
        Some(config)
    }
}

#[cfg(feature = "local")]
impl Models<'_> {
    /// A folder beside the file, or else a name on the hub.
    fn resolved(&self, name: &str) -> String {
        Some(self.folder.join(name))
            .filter(|path| path.is_dir())
            .map_or(name.into(), |path| path.to_string_lossy().into_owned())
    }

    fn local(&mut self, provider: &str, name: &str) -> Option<Result<ModelConfig, SetupError>> {
        let name = self.resolved(name);
        is_local(provider).then(|| {
            handoff_local::LocalModel::new(&name)
                .map(|model| self.loaded.entry(name).or_insert(model).clone().into())
        })
    }

    pub(crate) fn with_embedder(
        &self,
        builder: RuntimeBuilder,
        name: Option<&str>,
        problems: &mut Vec<Problem>,
    ) -> RuntimeBuilder {
        let named = name.and_then(|name| {
            placed(
                handoff_local::LocalEmbedder::new(&self.resolved(name)),
                &handoff_graph::place(["embedder"]),
                problems,
            )
        });
        builder.embedder(named.unwrap_or_default())
    }
}

#[cfg(not(feature = "local"))]
impl Models<'_> {
    fn local(&mut self, provider: &str, _: &str) -> Option<Result<ModelConfig, SetupError>> {
        is_local(provider)
            .then(|| {
                provider
                    .parse::<handoff_providers::Provider>()
                    .err()
                    .map(Err)
            })
            .flatten()
    }

    pub(crate) fn with_embedder(
        &self,
        builder: RuntimeBuilder,
        _: Option<&str>,
        _: &mut Vec<Problem>,
    ) -> RuntimeBuilder {
        builder
    }
}

impl format::ModelEntry {
    fn in_full(self) -> format::Model {
        match self {
            Self::Spec(model) => format::Model {
                model,
                ..Default::default()
            },
            Self::Full(model) => *model,
        }
    }
}

/// The provider, and its name for the model.
fn named<'m>(
    model: &'m format::Model,
    here: &Place,
    problems: &mut Vec<Problem>,
) -> Option<(&'m str, &'m str)> {
    match &model.provider {
        Some(provider) => Some((provider, &model.model)),
        None if model.model.trim().eq_ignore_ascii_case(BORROWED) => Some((BORROWED, "any")),
        None => placed(split_spec(&model.model), &here.at("model"), problems),
    }
}

fn http(
    model: &format::Model,
    (provider, name): (&str, &str),
    here: &Place,
    problems: &mut Vec<Problem>,
) -> Option<HttpModel> {
    let mut time =
        |text: &Option<Quantity>, key: &str| duration(text.as_ref(), here.at(key), problems);
    let (connect, idle) = (
        time(&model.connect_timeout, "connect_timeout"),
        time(&model.idle_timeout, "idle_timeout"),
    );
    let builder = HttpModel::builder(
        placed(provider.parse(), &here.at("provider"), problems)?,
        name,
    )
    .maybe(model.base_url.as_ref(), |builder, url| {
        builder.base_url(url)
    })
    .maybe(model.region.as_ref(), |builder, region| {
        builder.region(region)
    })
    .maybe(model.project.as_ref(), |builder, project| {
        builder.project(project)
    })
    .maybe(model.service_tier.as_ref(), |builder, tier| {
        builder.service_tier(tier)
    })
    .maybe(model.api_key_env.as_ref(), |builder, name| {
        builder.api_key_env(name)
    })
    .maybe(model.proxy.as_ref(), |builder, url| builder.proxy(url))
    .maybe(connect, |builder, time| builder.connect_timeout(time))
    .maybe(idle, |builder, time| builder.idle_timeout(time))
    .maybe(model.stream, |builder, is_on| builder.stream(is_on))
    .maybe(model.prompt_cache, |builder, is_on| {
        builder.prompt_cache(is_on)
    })
    .maybe(model.count_tokens, |builder, is_on| {
        builder.count_tokens(is_on)
    })
    .maybe(model.text_only, |builder, is_on| builder.text_only(is_on));
    placed(
        model
            .headers
            .iter()
            .fold(builder, |builder, (name, value)| {
                builder.header(name, value)
            })
            .build(),
        here,
        problems,
    )
}

/// The embedder that an entry of `models` stands for.
pub(crate) fn endpoint(
    entry: format::ModelEntry,
    here: &Place,
    problems: &mut Vec<Problem>,
) -> Option<HttpEmbedder> {
    let model = entry.in_full();
    let named = named(&model, here, problems)?;
    let embedder = HttpEmbedder::new(http(&model, named, here, problems)?);
    Some(
        embedder.maybe(
            model
                .price
                .map(|given| price(&given, &here.at("price"), problems)),
            HttpEmbedder::price,
        ),
    )
}

fn price(price: &format::Price, here: &Place, problems: &mut Vec<Problem>) -> Price {
    let mut rates = |here: &Place, rates: [Option<&Quantity>; 4]| {
        let [input, output, read, write] = std::array::from_fn(|at| {
            amount(
                rates[at],
                here.at(["input", "output", "cache_read", "cache_write"][at]),
                problems,
            )
        });
        Price::new(input.unwrap_or_default(), output.unwrap_or_default())
            .maybe(read, Price::cache_read)
            .maybe(write, Price::cache_write)
    };
    let built = rates(
        here,
        [
            Some(&price.input),
            Some(&price.output),
            price.cache_read.as_ref(),
            price.cache_write.as_ref(),
        ],
    )
    .maybe(price.long_context.as_ref(), |built, long| {
        built.above(
            long.above,
            rates(
                &here.at("long_context"),
                [
                    Some(&long.input),
                    Some(&long.output),
                    long.cache_read.as_ref(),
                    long.cache_write.as_ref(),
                ],
            ),
        )
    });
    price.fees.iter().fold(built, |built, (tool, fee)| {
        built.fee(
            tool,
            amount(Some(fee), here.at("fees").at(tool), problems).unwrap_or_default(),
        )
    })
}
