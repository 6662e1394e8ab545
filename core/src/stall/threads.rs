//! Whether another thread of this process could end a wait.

use std::fs;
use std::path::Path;

/// Threads whose names start so never store to symmetric memory of their own accord.
pub const HELPER_PREFIX: &str = "oxshmem ";

const FUTEX_CALL: &str = cfg_select! {
    target_arch = "x86_64" => "202",
    target_arch = "powerpc64" => "221",
    _ => "98",
};

pub(super) fn own_id() -> Option<u32> {
    id_of(&fs::read_link("/proc/thread-self").ok()?)
}

fn id_of(folder: &Path) -> Option<u32> {
    folder.file_name()?.to_str()?.parse().ok()
}

/// A number that stays the same while every other thread sleeps until one wakes it, as in a join
/// or an idle pool. `None` if any does not, or if that cannot be told.
pub(super) fn sleepers(is_exempt: impl Fn(u32) -> bool) -> Option<u64> {
    let (me, mut fingerprint) = (own_id()?, 0);
    for thread in fs::read_dir("/proc/self/task").ok()? {
        let folder = thread.ok()?.path();
        let id = id_of(&folder)?;
        if id == me || is_exempt(id) {
            continue;
        }
        let status = fs::read_to_string(folder.join("status")).ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        if field("Name:")?.starts_with(HELPER_PREFIX) {
            continue;
        }
        // The call's number and its arguments, of which the fourth is the time limit.
        let call = fs::read_to_string(folder.join("syscall")).ok()?;
        let mut words = call.split(' ');
        if (words.next(), words.nth(3)) != (Some(FUTEX_CALL), Some("0x0")) {
            return None;
        }
        fingerprint += u64::from(id) + field("voluntary_ctxt_switches:")?.parse::<u64>().ok()?;
    }
    Some(fingerprint)
}
