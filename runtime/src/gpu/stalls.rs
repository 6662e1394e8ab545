//! The thread that speaks for a PE's stalled kernels, whatever the program's own threads are in.

use std::sync::{Arc, Mutex, PoisonError};

use oxshmem_bootstrap::{Bootstrap, Ticker};
use oxshmem_core::stall::KernelLookout;

use crate::Result;

pub(super) struct Stalls {
    _ticker: Ticker,
    lookout: Arc<Mutex<KernelLookout>>,
    /// Keeps the board mapped until the thread has ended.
    _job: Arc<dyn Bootstrap>,
}

fn look(lookout: &Mutex<KernelLookout>) {
    lookout.lock().unwrap_or_else(PoisonError::into_inner).look();
}

impl Stalls {
    pub(super) fn watch(job: &Arc<dyn Bootstrap>) -> Result<Self> {
        let lookout = Arc::new(Mutex::new(KernelLookout::new(job.place())));
        let watched = lookout.clone();
        // Not a helper's name: the thread also shows that kernels may end the host's waits.
        let _ticker = Ticker::start("oxshmem-kernels", move || look(&watched))?;
        Ok(Self { _ticker, lookout, _job: job.clone() })
    }

    /// Does not wait for the thread, since the process may be about to exit.
    pub(super) fn look_now(&self) {
        look(&self.lookout);
    }
}
