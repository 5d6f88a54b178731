//! A limit on things at a time, of which no one caller can take all.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// Among several callers, each may have up to this many times what is still free. Alone, that is three quarters.
const TIMES_WHAT_IS_FREE: usize = 3;

pub(crate) struct Slots {
    is_shared: bool,
    usage: Mutex<Usage>,
}

struct Usage {
    free: usize,
    by_caller: HashMap<String, usize>,
}

/// Dropping it frees it.
pub(crate) struct Slot {
    slots: Arc<Slots>,
    caller: String,
}

impl Slots {
    /// `is_shared` says that there are several callers, who can be told apart.
    pub(crate) fn new(count: usize, is_shared: bool) -> Arc<Self> {
        let usage = Usage {
            free: count,
            by_caller: HashMap::new(),
        };
        Arc::new(Self {
            is_shared,
            usage: Mutex::new(usage),
        })
    }

    pub(crate) fn take(self: &Arc<Self>, caller: &str) -> Option<Slot> {
        let Usage { free, by_caller } = &mut *self.usage.lock();
        let own = by_caller.entry(caller.into()).or_default();
        if *free == 0 || (self.is_shared && *own >= TIMES_WHAT_IS_FREE * *free) {
            return None;
        }
        *own += 1;
        *free -= 1;
        Some(Slot {
            slots: self.clone(),
            caller: caller.into(),
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut usage = self.slots.usage.lock();
        usage.free += 1;
        if let Some(own) = usage.by_caller.get_mut(&self.caller) {
            *own -= 1;
        }
    }
}
