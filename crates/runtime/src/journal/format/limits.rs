//! The stored form of a request's limits, so that a resume is under them too.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::Name;
use crate::base::amount::Caps;
use crate::base::stop::{Stop, StopKind};
use crate::budget::limits::{Limits, OnDepth, SoftLanding};
use crate::budget::{Pool, Window};

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredLimits {
    depth: Option<u32>,
    fails_on_depth: Option<bool>,
    caps: Caps,
    repeats: Option<u32>,
    pools: Vec<StoredPool>,
    warn_at: Option<f64>,
    soft_landing: Option<(f64, Option<String>)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    raised: Option<Caps>,
}

impl StoredLimits {
    pub(crate) fn of(limits: &Limits) -> Self {
        let landing = limits.soft_landing.clone();
        Self {
            depth: limits.depth,
            fails_on_depth: limits.on_depth.map(|on_depth| on_depth == OnDepth::Fail),
            caps: limits.caps,
            repeats: limits.repeats,
            pools: limits.pools.iter().map(StoredPool::of).collect(),
            warn_at: limits.warn_at,
            soft_landing: landing.map(|landing| (landing.at, landing.model)),
            raised: Some(limits.raised).filter(|raised| *raised != Caps::new()),
        }
    }

    /// These limits, with whatever `newer` sets in place of them. A pool is replaced by one of its name.
    ///
    /// `known` are the runtime's own pools.
    pub(crate) fn restored(&self, newer: &Limits, known: &[Pool]) -> Result<Limits, Stop> {
        let mut pools = Vec::new();
        for stored in &self.pools {
            if newer.pools.iter().all(|pool| *pool.name() != *stored.name) {
                pools.push(stored.restored(known)?);
            }
        }
        pools.extend_from_slice(&newer.pools);

        let on_depth = self.fails_on_depth.map(|fails| match fails {
            true => OnDepth::Fail,
            false => OnDepth::Answer,
        });
        let landing = self.soft_landing.clone();
        let landing = landing.map(|(at, model)| SoftLanding { at, model });

        Ok(Limits {
            depth: newer.depth.or(self.depth),
            on_depth: newer.on_depth.or(on_depth),
            caps: self.caps.replaced(newer.caps),
            repeats: newer.repeats.or(self.repeats),
            pools,
            warn_at: newer.warn_at.or(self.warn_at),
            soft_landing: newer.soft_landing.clone().or(landing),
            raised: self.raised.unwrap_or_default(),
        })
    }
}

/// A pool's spend is in the store, so this is enough to draw on it again.
#[derive(Serialize, Deserialize)]
struct StoredPool {
    name: Name,
    key: Option<Name>,
    caps: Caps,
    window: Option<Window>,
    timezone: Option<String>,
    by_owner: bool,
    #[serde(default)]
    own_caps: bool,
    /// How the process that stored it knows it.
    #[serde(default)]
    handle: Option<String>,
}

impl StoredPool {
    fn of(pool: &Pool) -> Self {
        let settings = pool.to_builder();
        Self {
            name: pool.name().into(),
            key: pool.key.clone(),
            caps: pool.caps(),
            window: settings.window,
            timezone: settings.timezone,
            by_owner: settings.by_owner,
            own_caps: pool.has_own_caps(),
            handle: Some(pool.handle().to_string()),
        }
    }

    /// A pool that this process has goes before a copy, since its caps may have been changed.
    fn restored(&self, known: &[Pool]) -> Result<Pool, Stop> {
        let handle = self
            .handle
            .as_deref()
            .and_then(|handle| Uuid::parse_str(handle).ok());
        let namesake = || {
            known
                .iter()
                .find(|pool| *pool.name() == *self.name)
                .cloned()
        };
        let live = match handle.and_then(Pool::of_handle) {
            None if !self.own_caps => namesake(),
            same => same,
        };
        match live {
            Some(mut pool) => {
                pool.key.clone_from(&self.key);
                Ok(pool)
            }
            None => self.copy(),
        }
    }

    fn copy(&self) -> Result<Pool, Stop> {
        let mut builder = Pool::builder(&self.name, self.caps);
        builder.window = self.window;
        builder.timezone.clone_from(&self.timezone);
        builder.by_owner = self.by_owner;

        let mut pool = builder
            .build()
            .map_err(|error| Stop::new(StopKind::Invalid, error.to_string()).caused_by(error))?;
        pool.key.clone_from(&self.key);
        if self.own_caps {
            pool.set_caps(self.caps);
        }
        Ok(pool)
    }
}
