use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Why a kernel crate could not be compiled.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum Error {
    #[error("unknown GPU target `{name}`; the known ones are {known}")]
    UnknownTarget { name: String, known: String },
    #[error("no kernel crate at {0}: that folder has no Cargo.toml")]
    NoCrate(PathBuf),
    #[error("OUT_DIR is not set: call `build` from a build script, and `compile` elsewhere")]
    NotInBuildScript,
    #[error(
        "GPU kernels need the sources of Rust {release} (rust-src), but {problem}.\n\
         Run `rustup component add rust-src`. Without rustup, run \
         `micromamba create -p DIR -c conda-forge rust-src={release}` and set RUST_SRC_PATH=DIR."
    )]
    RustSource { release: String, problem: String },
    #[error(
        "AMD targets need a clang that supports amdgcn, but {0}.\n\
         Install ROCm or clang (`apt install clang-22`), or set CLANG to such a compiler."
    )]
    NoClang(String),
    #[error(
        "the kernels use symbols that do not exist on a GPU: {0}. \
         (Comparing slices with `==` calls memcmp; compare the elements in a loop.)"
    )]
    Unresolved(String),
    #[error("{program} failed:\n{message}")]
    Tool { program: String, message: String },
    #[error("{path}: {source}")]
    Io { path: PathBuf, source: io::Error },
}

pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Error + '_ {
    move |source| Error::Io { path: path.to_owned(), source }
}

/// Runs `command` to its end, and gives what it printed.
pub(crate) fn run(command: &mut Command) -> Result<String, Error> {
    let program = command.get_program().to_string_lossy().into_owned();
    let message = match command.output() {
        Ok(output) if output.status.success() => {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        Ok(output) => format!("{}({})", String::from_utf8_lossy(&output.stderr), output.status),
        Err(error) => error.to_string(),
    };
    Err(Error::Tool { program, message })
}
