//! The part of `oxshmem info` that `rocshmem_config.h` has beyond the features.

use oxshmem::features;
use oxshmem_generate::config::Configuration;

/// One line for each derived define and each value.
pub fn report() -> String {
    let has = |name: &str| features::TABLE.iter().any(|it| it.name == name && it.is_on);
    let prefix = crate::cc::prefix().unwrap_or_default();
    let git_hash = option_env!("OXSHMEM_GIT_HASH");
    let configuration = Configuration { has: &has, git_hash, prefix: &prefix.to_string_lossy() };
    let derived =
        configuration.derived().map(|(name, is_on)| (name, if is_on { "on" } else { "off" }));
    let mpi = [("HAVE_EXTERNAL_MPI", "on in programs whose compiler finds mpi.h")];
    let values = configuration.values();
    let values = values.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let rows = derived.into_iter().chain(mpi).chain(values);
    rows.map(|(name, value)| format!("  {name:<30} {value}\n")).collect()
}
