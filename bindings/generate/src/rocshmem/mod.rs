//! Generates `rocshmem.hpp`, and the entry points behind it on the host and in kernels.
//!
//! `entry` lists the entry points, of which there are few. `api` lists rocSHMEM's thousands of
//! names, each as one call of an entry point.

mod api;
mod entry;
mod function;
mod ptx;
mod ptx_calls;
mod ptx_lift;
mod routing;

pub use entry::{device_exports, host_exports, host_symbols};
pub use ptx::inline_ptx;
pub use routing::FAR_SUFFIX;

/// Who makes a call. A row of either table starts with the letters of the callers that it serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Callers {
    /// `h`
    Host,
    /// `t`
    Thread,
    /// `ht`
    HostOrThread,
    /// `w`
    Wave,
    /// `g`
    Workgroup,
    /// `j`: a thread of a kernel that links the bitcode by its C names.
    Jit,
}

impl Callers {
    fn parse(letters: &str) -> impl Iterator<Item = Self> {
        let has = |letter| letters.contains(letter);
        let forms = [
            (has('h') && has('t'), Self::HostOrThread),
            (has('h') && !has('t'), Self::Host),
            (has('t') && !has('h'), Self::Thread),
            (has('w'), Self::Wave),
            (has('g'), Self::Workgroup),
            (has('j'), Self::Jit),
        ];
        forms.into_iter().filter_map(|(is_wanted, callers)| is_wanted.then_some(callers))
    }

    fn suffix(self) -> &'static str {
        match self {
            Self::Wave => "_wave",
            Self::Workgroup => "_wg",
            _ => "",
        }
    }

    fn has_host(self) -> bool {
        matches!(self, Self::Host | Self::HostOrThread)
    }

    /// The header's macro that says where a function runs.
    fn space(self) -> &'static str {
        match self {
            Self::Host => "",
            Self::HostOrThread => "OXSHMEM_ANYWHERE ",
            _ => "OXSHMEM_DEVICE ",
        }
    }
}

/// A row of either table: `CALLERS RESULT NAME(PARAMETERS) => BODY`.
struct Row<'a> {
    letters: &'a str,
    returns: &'a str,
    name: &'a str,
    parameters: &'a str,
    body: &'a str,
}

/// The type and the name in a declaration.
fn split_declaration(declaration: &str) -> (&str, &str) {
    declaration.split_at(declaration.rfind([' ', '*']).expect("a declaration has a type") + 1)
}

fn rows(table: &str) -> impl Iterator<Item = Row<'_>> {
    table.lines().map(str::trim).filter(|line| !line.is_empty()).map(|line| {
        let (letters, line) = line.split_once(' ').expect("a row starts with its callers");
        let (prototype, body) = line.split_once(") => ").expect("a row has a body");
        let (head, parameters) = prototype.split_once('(').expect("a row has parameters");
        let (returns, name) = split_declaration(head.trim_start());
        Row { letters, returns, name, parameters, body }
    })
}

/// Puts the host's lines first, and the others where only a GPU's compiler reads them.
fn by_side(lines: impl Iterator<Item = (Callers, String)>) -> String {
    let (mut host, mut device) = (String::new(), String::new());
    for (callers, line) in lines {
        *(if callers.has_host() { &mut host } else { &mut device }) += &line;
    }
    format!("{host}#ifdef OXSHMEM_HAS_KERNELS\n{device}#endif\n")
}

/// The headers, as their paths in `include/rocshmem` and their text.
pub fn headers() -> Vec<(&'static str, String)> {
    macro_rules! template {
        ($name:literal) => {
            include_str!(concat!("../../templates/rocshmem/", $name))
        };
    }
    let functions = api::functions();
    let named = functions.iter().filter(|function| function.callers != Callers::Jit);
    let definitions = by_side(named.map(|function| (function.callers, function.definition())));
    let entries = template!("abi.hpp").replace("@ENTRIES@\n", &entry::declarations());
    vec![
        ("rocshmem.hpp", template!("rocshmem.hpp").replace("@FUNCTIONS@\n", &definitions)),
        ("rocshmem_common.hpp", template!("rocshmem_common.hpp").into()),
        ("rocshmem_device.hpp", template!("rocshmem_device.hpp").into()),
        ("detail/abi.hpp", entries.replace("@CHOICES@\n", &routing::choices())),
        ("detail/module.hpp", template!("module.hpp").into()),
    ]
}

/// HIP source that defines the C names of the bitcode for JIT compilers.
pub fn jit_source() -> String {
    include_str!("../../templates/rocshmem/jit.hip")
        .replace("@FUNCTIONS@\n", &function::c_definitions(&api::functions()))
}
