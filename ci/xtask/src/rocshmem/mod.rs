//! rocSHMEM's part of the installed tree: headers, and device code for each vendor.

mod amd;

use std::collections::BTreeSet;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use oxshmem_build::Kernels;
use oxshmem_generate::config::Configuration;
use oxshmem_generate::rocshmem as generate;

use crate::features::Table;
use crate::project::{VERSION, git_hash, root, target};

/// Kernel crates share its `core`. The header does without the instructions that older GPUs lack.
const NVIDIA_TARGET: &str = "sm_90";

/// What [`stage`] leaves for the libraries.
pub struct Staged {
    /// Names this build. The library refuses device code that names another.
    pub build: String,
    /// The object that holds the device code for AMD GPUs.
    pub bundle: Option<PathBuf>,
}

/// The crate of the entry points, with those of the `features` that it has.
fn entry_points(features: &BTreeSet<String>) -> Result<Kernels> {
    let folder = root().join("device/abi");
    let manifest: toml::Table = toml::from_str(&fs::read_to_string(folder.join("Cargo.toml"))?)?;
    let has = |name: &&String| manifest.get("features").is_some_and(|own| own.get(name).is_some());
    Ok(features.iter().filter(has).fold(Kernels::new(folder), Kernels::feature))
}

/// Writes the headers and bitcode of a build with `features` into `tree`, which will be at `prefix`.
pub fn stage(
    features: &BTreeSet<String>,
    tree: &Path,
    prefix: &Path,
    scratch: &Path,
) -> Result<Staged> {
    let kernels = entry_points(features)?;
    let compile = |feature: &str, architecture: &str| -> Result<_> {
        let architecture = architecture.parse()?;
        let wanted = features.contains(feature);
        Ok(wanted.then(|| kernels.compile_library(architecture, &target())).transpose()?)
    };
    let (ptx, ir) = (compile("cuda", NVIDIA_TARGET)?, compile("hip", amd::COMPILED_FOR)?);

    let mut headers = generate::headers();
    if let Some(ptx) = &ptx {
        let texts =
            generate::inline_ptx(ptx, features.contains("ro")).map_err(|text| anyhow!(text))?;
        headers.extend(["detail/ptx.hpp", "detail/ptx_far.hpp"].into_iter().zip(texts));
    }
    let mut digest = DefaultHasher::new();
    (VERSION, features, &headers, &ir).hash(&mut digest);
    let digest = format!("{:016x}", digest.finish());
    let names = features.iter().map(String::as_str).collect::<Vec<_>>().join(",");
    let build = format!("oxshmem {VERSION} with {names}, device code {digest}");
    let (has, git_hash) = (|name: &str| features.contains(name), git_hash());
    let configuration = Configuration {
        has: &has,
        git_hash: git_hash.as_deref(),
        prefix: &prefix.to_string_lossy(),
    };
    headers.push(("rocshmem_config.h", configuration.header(Table::read()?.defines(), &build)));

    let include = tree.join("include/rocshmem");
    fs::create_dir_all(include.join("detail"))?;
    fs::create_dir_all(tree.join("lib"))?;
    for (name, text) in headers {
        fs::write(include.join(name), text)?;
    }
    let bundle =
        ir.map(|ir| amd::stage(&ir, &digest, features.contains("func-call"), tree, scratch));
    Ok(Staged { build, bundle: bundle.transpose()? })
}
