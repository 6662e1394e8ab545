//! The part that speaks Cargo's build-script protocol.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::error::{self, Error};
use crate::{Kernels, Target};

const DEFAULT_TARGET: &str = "sm_90";

pub(crate) fn run(kernels: &Kernels) -> Result<(), Error> {
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or(Error::NotInBuildScript)?);
    // A crate may hold both host code and kernels, and then its script also runs in the GPU build.
    if env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "nvptx64" || arch == "amdgpu") {
        return Ok(());
    }
    // RUST_SRC_PATH and CLANG are left out: they say where tools are and do not change the code,
    // and an editor that sets them differently from the shell would cause endless rebuilds.
    println!("cargo::rerun-if-env-changed=OXSHMEM_GPU_TARGETS");
    let setting = env::var_os("OXSHMEM_GPU_TARGETS").unwrap_or_default();
    let mut targets = Vec::new();
    for list in [&setting.to_string_lossy(), kernels.targets.join(",").as_str(), DEFAULT_TARGET] {
        if list.trim().eq_ignore_ascii_case("none") {
            break;
        }
        if targets.is_empty() {
            targets = Target::plan(list)?;
        }
    }

    let mut inputs = BTreeSet::new();
    let mut table = String::new();
    for target in targets {
        let artifacts = kernels.compile(target, cargo_target_dir(&out_dir), &out_dir)?;
        table +=
            &format!("({:?}, include_bytes!({:?}).as_slice()), ", target.name(), artifacts.code);
        inputs.extend(artifacts.inputs);
    }
    for input in inputs {
        println!("cargo::rerun-if-changed={}", input.display());
    }
    let index = out_dir.join(format!("{}.rs", kernels.output_name()?));
    fs::write(&index, format!("&[{table}]\n")).map_err(error::at(&index))
}

/// The folder above the profiles, given `TARGET_DIR/PROFILE/build/PACKAGE/HASH/out`.
fn cargo_target_dir(out_dir: &Path) -> &Path {
    let build = out_dir.ancestors().nth(3).filter(|folder| folder.ends_with("build"));
    build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out_dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn profiles_share_a_folder_and_other_layouts_stay_inside_out_dir() {
        let found = |out_dir| cargo_target_dir(Path::new(out_dir));
        assert_eq!(found("/build/t/debug/build/app/1f/out"), Path::new("/build/t"));
        assert_eq!(found("/build/t/release/build/app/2e/out"), Path::new("/build/t"));
        assert_eq!(found("/sandbox/app.out_dir"), Path::new("/sandbox/app.out_dir"));
    }
}
