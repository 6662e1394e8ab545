//! Gives kernels two forms of each entry point that can need the network, and the choice between them.

use super::Callers;
use super::entry::{Entry, entries};

/// The end of the name of a form that has the network. It is never inlined.
pub const FAR_SUFFIX: &str = "_far";
const NEAR_SUFFIX: &str = "_near";

/// The C++ expression that says whether a call of `entry` needs the network in a job that has one,
/// if a call can.
fn test_for(entry: &Entry) -> Option<&'static str> {
    let has = |wanted| entry.parameters.iter().any(|(_, name)| *name == wanted);
    let mut path = entry.body.split("::");
    Some(match (path.next()?, path.next()?) {
        ("far", _) => return None,
        ("context", "fence" | "quiet" | "destroy") | ("collective", "barrier") | ("rma", "ptr") => {
            "true"
        }
        ("rma", "atomic" | "post" | "signal" | "put_signal") => ATOMIC_TEST,
        _ if has("identity") && has("pe") => PE_TEST,
        ("collective" | "tile", _) => TEAM_TEST,
        _ => return None,
    })
}

const PE_TEST: &str = "oxshmem_pe_needs_network(here, identity, numbering, pe)";
const ATOMIC_TEST: &str =
    "oxshmem_atomics_need_network(here) || oxshmem_pe_needs_network(here, identity, numbering, pe)";
const TEAM_TEST: &str = "oxshmem_team_needs_network(here, team)";

impl Entry {
    pub(super) fn is_far(&self) -> bool {
        self.name.ends_with(FAR_SUFFIX)
    }

    /// The type of a far form's route. Short calls have all their code in one function, which takes
    /// the fewest registers. The others share functions, which takes the least time to compile.
    pub(super) fn route(&self) -> &'static str {
        let is_short = ["rma::", "context::", "collective::barrier", "collective::sync"];
        match is_short.iter().any(|start| self.body.starts_with(start)) {
            true => "core::WithGda<core::InlinedRoute>",
            false => "core::WithGda<core::CompactRoute>",
        }
    }

    /// The Rust statement that lets a far form leave out what only mapped PEs or teams need.
    pub(super) fn assumption(&self) -> String {
        let fact = match test_for(self).filter(|_| self.is_far()) {
            Some(TEAM_TEST) => "state.team(team).is_some_and(|team| team.spans_nodes())",
            Some(PE_TEST) => "state.is_unmapped(ContextHandle { identity, numbering }, pe)",
            Some(ATOMIC_TEST) => {
                "far::atomics(&state) != 0 || state.is_unmapped(ContextHandle { identity, numbering }, pe)"
            }
            _ => return String::new(),
        };
        format!("::core::hint::assert_unchecked({fact});")
    }

    fn form(&self, suffix: &str) -> Self {
        let callers =
            if self.callers == Callers::HostOrThread { Callers::Thread } else { self.callers };
        let mut form = self.clone();
        (form.name, form.callers) = (format!("{}{suffix}", self.name), callers);
        form
    }
}

fn in_kernels() -> impl Iterator<Item = Entry> {
    entries().into_iter().filter(|entry| entry.callers != Callers::Host)
}

/// The functions that device code exports. A build without a network lacks the far ones.
pub(super) fn device_functions() -> impl Iterator<Item = Entry> {
    in_kernels().flat_map(|entry| match test_for(&entry) {
        Some(_) => vec![entry.form(NEAR_SUFFIX), entry.form(FAR_SUFFIX)],
        None => vec![entry],
    })
}

/// The C++ definitions of the entry points that have two forms.
pub(super) fn choices() -> String {
    let choose = |entry: Entry| {
        let (test, name) = (test_for(&entry)?, &entry.name);
        let arguments: Vec<_> = entry.parameters.iter().map(|(_, name)| *name).collect();
        let (space, prototype) = (entry.callers.space(), entry.prototype());
        let [near, far] = [NEAR_SUFFIX, FAR_SUFFIX].map(|suffix| entry.form(suffix).prototype());
        // The hint is assembly, which would keep nvcc from optimising a loop of these.
        let is_word = ["rma::p::", "rma::g::"].iter().any(|start| entry.body.starts_with(start));
        let odds = if is_word { 0 } else { 32 };
        Some(format!(
            "OXSHMEM_DECLARE({near}) OXSHMEM_DECLARE({far})\n{space}OXSHMEM_INLINE {prototype} \
             {{ return OXSHMEM_CHOOSE({test}, {odds}, {name}, ({})); }}\n",
            arguments.join(", ")
        ))
    };
    in_kernels().filter_map(choose).collect()
}
