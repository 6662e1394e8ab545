//! Gives every PE the same outcome of a step that each takes alone.

use std::fmt::Display;

use crate::{Bootstrap, Error};

/// What the first PE that failed a step said of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Complaint {
    /// That PE.
    pub pe: usize,
    /// Its words.
    pub message: String,
}

/// Every PE's bytes, or else the first complaint, which may be this PE's. Collective.
pub fn gather_outcomes(
    job: &dyn Bootstrap,
    mine: Result<Vec<u8>, String>,
) -> Result<Result<Vec<Vec<u8>>, Complaint>, Error> {
    let has_succeeded = mine.is_ok();
    let mut mine = mine.unwrap_or_else(String::into_bytes);
    mine.push(has_succeeded.into());
    let mut all = job.all_gather(&mine)?;
    Ok(match all.iter_mut().position(|theirs| theirs.pop() != Some(1)) {
        Some(pe) => Err(Complaint { pe, message: String::from_utf8_lossy(&all[pe]).into() }),
        None => Ok(all),
    })
}

/// This PE's value and what `encode` makes of every PE's, unless `outcome` is an error on any. A PE's
/// own error comes first. Collective.
pub fn exchange<T, E: Display + From<Error> + From<Complaint>>(
    job: &dyn Bootstrap,
    outcome: Result<T, E>,
    encode: impl FnOnce(&T) -> Vec<u8>,
) -> Result<(T, Vec<Vec<u8>>), E> {
    let all = gather_outcomes(job, outcome.as_ref().map(encode).map_err(E::to_string));
    Ok((outcome?, all??))
}

/// Fails on every PE if `outcome` has on any. A PE's own error comes first. Collective.
pub fn everywhere<T, E: Display + From<Error> + From<Complaint>>(
    job: &dyn Bootstrap,
    outcome: Result<T, E>,
) -> Result<T, E> {
    Ok(exchange(job, outcome, |_| Vec::new())?.0)
}
