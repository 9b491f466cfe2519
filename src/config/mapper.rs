//! The user's hook for NAT and port forwards.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Address;

/// Far more nodes than a cluster can have; reached only through years of changing addresses.
const REMEMBERED: usize = 16 << 10;

#[derive(Clone)]
pub(super) struct Mapper {
    hook: Arc<dyn Fn(Address) -> Address + Send + Sync>,
    /// From dialled to announced, since a certificate carries the announced name.
    origins: Arc<Mutex<HashMap<Address, Address>>>,
}

impl Mapper {
    pub(super) fn new(hook: impl Fn(Address) -> Address + Send + Sync + 'static) -> Self {
        Self { hook: Arc::new(hook), origins: Arc::default() }
    }

    pub(super) fn map(&self, announced: Address) -> Address {
        let dialled = (self.hook)(announced.clone());
        if dialled.host() != announced.host() {
            let mut origins = self.origins.lock();
            if origins.len() >= REMEMBERED {
                origins.clear();
            }
            origins.insert(dialled.clone(), announced);
        }
        dialled
    }

    #[cfg(feature = "tls")]
    pub(super) fn origin(&self, dialled: &Address) -> Option<Address> {
        self.origins.lock().get(dialled).cloned()
    }
}

impl fmt::Debug for Mapper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mapper").finish_non_exhaustive()
    }
}
