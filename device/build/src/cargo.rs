//! The nested Cargo run that compiles a kernel crate and `core` for a GPU.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::error::{self, Error};
use crate::toolchain::Toolchain;
use crate::{Kernels, Target, Vendor};

/// Fat LTO with one unit makes rustc's output the whole program, so no GPU linker is needed.
const PROFILE: [&str; 10] = [
    "inherits='release'",
    "opt-level=3",
    "lto='fat'",
    "codegen-units=1",
    "panic='abort'",
    "debug=false",
    "debug-assertions=false",
    "overflow-checks=false",
    "incremental=false",
    "strip='none'",
];

/// Prefixes of variables that describe the host's build and would mislead the GPU's.
const HOST_VARIABLES: [&str; 12] = [
    "CARGO_BUILD_",
    "CARGO_CFG_",
    "CARGO_FEATURE_",
    "CARGO_INCREMENTAL",
    "CARGO_MANIFEST_",
    "CARGO_PKG_",
    "CARGO_PROFILE_",
    "CLIPPY_",
    "DEP_",
    "OUT_DIR",
    "RUSTC_LINKER",
    "RUSTFLAGS",
];

pub(crate) struct Built {
    /// PTX for NVIDIA, and LLVM IR for AMD.
    pub text: PathBuf,
    pub bitcode: PathBuf,
    pub inputs: Vec<PathBuf>,
    /// Keeps other builds from rewriting the files above.
    _lock: File,
}

pub(crate) fn build(
    kernels: &Kernels,
    target: Target,
    toolchain: &Toolchain,
    cargo_target_dir: &Path,
    rustc_flags: &[&str],
) -> Result<Built, Error> {
    let folder = kernels.absolute_folder()?;
    // Apart from the outer build's folders, whose locks the outer Cargo holds while we run.
    let shared = cargo_target_dir.join("oxshmem-device").join(target.name());
    let shared = std::path::absolute(&shared).map_err(error::at(&shared))?;
    let features = [kernels.features.clone(), passed_on(&folder)?].concat();
    let mut key = DefaultHasher::new();
    (&folder, &features, kernels.default_features, &toolchain.release).hash(&mut key);
    let own = shared.join(format!("crates/{:016x}", key.finish()));
    fs::create_dir_all(&own).map_err(error::at(&own))?;
    let lock = File::create(shared.join("lock")).map_err(error::at(&shared))?;
    lock.lock().map_err(error::at(&shared))?;

    // Cargo works on a copy, so versions match the host's and the sources may be read-only.
    let lock_file = folder.ancestors().map(|up| up.join("Cargo.lock")).find(|file| file.is_file());
    let lock_copy = own.join("Cargo.lock");
    if let Some(lock_file) = &lock_file {
        let versions = fs::read(lock_file).map_err(error::at(lock_file))?;
        fs::write(&lock_copy, versions).map_err(error::at(&lock_copy))?;
    }

    let (text, bitcode) = (own.join("kernels.txt"), own.join("kernels.bc"));
    let mut cargo = command(target, toolchain, &shared);
    cargo.current_dir(&folder).env("CARGO_RESOLVER_LOCKFILE_PATH", &lock_copy);
    cargo.args(features.iter().map(|feature| format!("--features={feature}")));
    cargo.args((!kernels.default_features).then_some("--no-default-features"));
    cargo.arg("--").args(rustc_flags).arg(emit("llvm-bc", &bitcode));
    // Only the IR is used, so the archive gets bitcode instead of minutes of AMD code generation.
    cargo.args((target.vendor() == Vendor::Amd).then_some("-Clinker-plugin-lto"));
    cargo.arg(emit(if target.vendor() == Vendor::Nvidia { "asm" } else { "llvm-ir" }, &text));
    let messages = error::run(&mut cargo).map_err(|error| blame_sources(error, toolchain))?;

    let mut inputs = inputs(&messages)?;
    inputs.extend(folder.ancestors().map(|up| up.join("Cargo.toml")).filter(|file| file.is_file()));
    inputs.extend(lock_file);
    inputs.retain(|input| !input.starts_with(&toolchain.library) && !input.starts_with(&shared));
    Ok(Built { text, bitcode, inputs: inputs.into_iter().collect(), _lock: lock })
}

fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// This crate's own features, as features of the `oxshmem-kernels` that the crate in `folder`
/// depends on. So kernels are profiled, traced and checked when their host program is.
fn passed_on(folder: &Path) -> Result<Vec<String>, Error> {
    let own = [
        cfg!(feature = "debug-device").then_some("debug-device"),
        cfg!(feature = "debug-trace-device").then_some("debug-trace-device"),
        cfg!(feature = "profile").then_some("profile"),
    ];
    if own.iter().all(Option::is_none) {
        return Ok(Vec::new());
    }
    let manifest = error::run(cargo().current_dir(folder).arg("read-manifest"))?;
    let manifest: Value = serde_json::from_str(&manifest).unwrap_or_default();
    let mut dependencies = manifest["dependencies"].as_array().into_iter().flatten();
    let kernels = dependencies.find(|it| it["name"] == "oxshmem-kernels" && it["kind"].is_null());
    let name = kernels.and_then(|it| it["rename"].as_str().or(it["name"].as_str()));
    Ok(own.iter().flatten().filter_map(|feature| Some(format!("{}/{feature}", name?))).collect())
}

fn command(target: Target, toolchain: &Toolchain, target_dir: &Path) -> Command {
    let mut cargo = cargo();
    for (name, _) in env::vars_os() {
        if HOST_VARIABLES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let mut flags = target.rustc_flags();
    // A panic becomes one trap instruction, which keeps all formatting code out.
    flags.extend(["-Zunstable-options", "-Cpanic=immediate-abort"].map(String::from));
    // A call gives a kernel a stack and moves its arguments there, so `#[inline]` always inlines.
    flags.push("-Cllvm-args=-inlinehint-threshold=1000000".into());
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        // Empty, not removed, so that they also override Cargo's configuration files.
        .env("RUSTC_WRAPPER", "")
        .env("RUSTC_WORKSPACE_WRAPPER", "")
        .env("CARGO_TARGET_DIR", target_dir)
        .env("CARGO_BUILD_BUILD_DIR", target_dir)
        // Cargo's only way to name sources that lie outside the toolchain.
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &toolchain.library)
        // Of the crate types that take LTO, only a static library calls no linker.
        .args(["rustc", "--lib", "--crate-type=staticlib", "--profile=oxshmem-device"])
        .args(["-Zbuild-std=core", "--target", target.triple()])
        // The flags of a library reach only its last crate, and GDA's functions are compiled in their
        // own. They become inline assembly for C++, which can have no tables.
        .arg("-Zprofile-rustflags")
        .arg(
            r#"--config=profile.oxshmem-device.package.oxshmem-gda.rustflags=["-Cjump-tables=no"]"#,
        )
        .arg("--message-format=json-render-diagnostics")
        .args(PROFILE.map(|setting| format!("--config=profile.oxshmem-device.{setting}")));
    cargo
}

fn emit(kind: &str, path: &Path) -> OsString {
    let mut argument = OsString::from(format!("--emit={kind}="));
    argument.push(path);
    argument
}

/// `core` only fails to compile when its sources belong to another compiler.
fn blame_sources(error: Error, toolchain: &Toolchain) -> Error {
    match &error {
        Error::Tool { message, .. } if message.contains("could not compile `core`") => {
            eprintln!("{error}");
            let problem = format!("those at {} do not compile", toolchain.library.display());
            Error::RustSource { release: toolchain.release.clone(), problem }
        }
        _ => error,
    }
}

/// The manifests and sources of all local packages, from Cargo's messages and dep-info file.
fn inputs(messages: &str) -> Result<BTreeSet<PathBuf>, Error> {
    let mut inputs = BTreeSet::new();
    for message in messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        if message["package_id"].as_str().is_some_and(|id| id.starts_with("path+")) {
            inputs.extend(message["manifest_path"].as_str().map(PathBuf::from));
        }
        if let Some(archive) = message["filenames"][0].as_str().filter(|f| f.ends_with(".a")) {
            let dep_info = Path::new(archive).with_extension("d");
            let rule = fs::read_to_string(&dep_info).map_err(error::at(&dep_info))?;
            inputs.extend(prerequisites(&rule));
        }
    }
    Ok(inputs)
}

fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let protected = rule.trim_end().replace("\\ ", "\0");
    protected.split(' ').skip(1).map(|path| path.replace('\0', " ").into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dep_info_paths_may_hold_spaces() {
        let found = prerequisites("/my\\ app/libk.a: /my\\ app/lib.rs /core/lib.rs\n");
        assert_eq!(found, [Path::new("/my app/lib.rs"), Path::new("/core/lib.rs")]);
    }
}
