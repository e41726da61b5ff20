//! Who has been let in and is still here, so that a ban or a revoked token can end their streams.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Identity;
use crate::listen::Hangup;

#[derive(Default)]
pub(super) struct Passes(Mutex<Issued>);

#[derive(Default)]
struct Issued {
    open: HashMap<u64, (Identity, Hangup)>,
    next_serial: u64,
}

/// While this is held, its connection is closed if its holder is no longer welcome.
pub(crate) struct Pass {
    passes: Arc<Passes>,
    serial: u64,
}

impl Passes {
    pub(super) fn issue(self: &Arc<Self>, identity: &Identity, hangup: &Hangup) -> Pass {
        let Issued { open, next_serial } = &mut *self.0.lock();
        *next_serial += 1;
        open.insert(*next_serial, (identity.clone(), hangup.clone()));
        Pass { passes: Arc::clone(self), serial: *next_serial }
    }

    pub(super) fn any(&self, is_meant: impl Fn(&Identity) -> bool) -> bool {
        self.0.lock().open.values().any(|(identity, _)| is_meant(identity))
    }

    pub(super) fn hang_up_on(&self, is_unwelcome: impl Fn(&Identity) -> bool) {
        let mut issued = self.0.lock();
        let unwelcome = issued.open.extract_if(|_, (identity, _)| is_unwelcome(identity));
        unwelcome.for_each(|(_, (_, hangup))| hangup.close());
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.passes.0.lock().open.remove(&self.serial);
    }
}
