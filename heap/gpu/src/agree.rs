//! Gives every PE the same failure of a GPU heap, and tells a shortage from other causes.

use oxshmem_bootstrap::{Bootstrap, Complaint, gather_outcomes};
use oxshmem_gpu::Gpu;
use oxshmem_heap::{Error, Shortage};

/// Starts the message of a shortage while it travels.
const SHORTAGE: &str = "\0";

/// What went wrong on one PE, in a form that can travel to the others.
pub struct Failure {
    /// Set by [`agree`].
    pe: usize,
    is_shortage: bool,
    message: String,
}

impl Failure {
    /// A failure other than a shortage of memory.
    pub fn new(message: impl ToString) -> Self {
        Self { pe: 0, is_shortage: false, message: message.to_string() }
    }

    /// The error for an agreed failure to get `size` bytes on each PE. Collective: it waits until
    /// every PE has rolled back, so that free space is true and a retry finds it.
    pub fn explain(
        self,
        gpu: &Gpu,
        bootstrap: &dyn Bootstrap,
        size: usize,
    ) -> Result<Error, Error> {
        let sharers = crate::pes_on_gpu(gpu, bootstrap)?;
        if !self.is_shortage {
            return Ok(self.into());
        }
        let free = gpu.memory().map_or(0, |memory| memory.free);
        let mine = [gpu.properties().ordinal, size.saturating_mul(sharers), free];
        let [ordinal, needed, available] = gather(bootstrap, mine)?[self.pe];
        let pool = format!("GPU {ordinal} (PE {})", self.pe);
        Ok(Error::Short(Shortage::Memory { pool, needed, available }))
    }

    /// Says that it happened while mapping the memory of `peer`.
    #[must_use]
    pub fn while_mapping(self, peer: usize) -> Self {
        let message = format!(
            "cannot map the memory of PE {peer}, whose GPU must be visible and a peer of this \
             one: {}",
            self.message
        );
        Self { message, ..self }
    }
}

impl From<oxshmem_gpu::Error> for Failure {
    fn from(error: oxshmem_gpu::Error) -> Self {
        let is_shortage = matches!(error, oxshmem_gpu::Error::OutOfMemory { .. });
        Self { pe: 0, is_shortage, message: error.to_string() }
    }
}

impl From<oxshmem_bootstrap::Error> for Failure {
    fn from(error: oxshmem_bootstrap::Error) -> Self {
        Self::new(error)
    }
}

impl From<Failure> for Error {
    fn from(Failure { pe, message, .. }: Failure) -> Self {
        Self::Memory(format!("the GPU heap failed on PE {pe}: {message}").into())
    }
}

/// This PE's value if all PEs succeeded, or else the failure of the first that did not.
pub fn agree<T>(
    bootstrap: &dyn Bootstrap,
    mine: Result<T, Failure>,
) -> Result<Result<T, Failure>, Error> {
    let mark = |failure: &Failure| if failure.is_shortage { SHORTAGE } else { "" };
    let report = mine.as_ref().map(|_| Vec::new()).map_err(|it| [mark(it), &it.message].concat());
    let Err(Complaint { pe, message }) = gather_outcomes(bootstrap, report)? else {
        return Ok(mine);
    };
    let shortage = message.strip_prefix(SHORTAGE).map(str::to_owned);
    Ok(Err(Failure { pe, is_shortage: shortage.is_some(), message: shortage.unwrap_or(message) }))
}

/// Every PE's numbers.
pub fn gather<const N: usize>(
    bootstrap: &dyn Bootstrap,
    mine: [usize; N],
) -> Result<Vec<[usize; N]>, Error> {
    let reports = bootstrap.all_gather(mine.map(usize::to_ne_bytes).as_flattened())?;
    let decode = |(pe, report): (usize, &Vec<u8>)| match <[_; N]>::try_from(report.as_chunks().0) {
        Ok(numbers) => Ok(numbers.map(usize::from_ne_bytes)),
        Err(_) => Err(oxshmem_bootstrap::Error::OutOfStep(pe).into()),
    };
    reports.iter().enumerate().map(decode).collect()
}
