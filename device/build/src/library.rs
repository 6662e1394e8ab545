//! Compiles a crate of device functions for another compiler to link.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{self, Error};
use crate::toolchain::Toolchain;
use crate::{Kernels, Target, amd, cargo};

/// Each exported function is to be whole in itself, apart from what is `#[inline(never)]`, and to
/// branch only in ways that a later compiler can fold once it knows the arguments.
const SELF_CONTAINED: [&str; 3] = [
    "-Cllvm-args=-inline-cold-callsite-threshold=1000000",
    "-Cllvm-args=-inline-threshold=1000000",
    "-Cjump-tables=no",
];

impl Kernels {
    /// The crate's exported functions, with all that they call inlined: PTX for NVIDIA, and for AMD
    /// LLVM IR that has yet to be linked with `oxshmem-arch`'s support code.
    pub fn compile_library(
        &self,
        target: Target,
        cargo_target_dir: &Path,
    ) -> Result<String, Error> {
        let toolchain = Toolchain::find()?;
        let built = cargo::build(self, target, &toolchain, cargo_target_dir, &SELF_CONTAINED)?;
        fs::read_to_string(&built.text).map_err(error::at(&built.text))
    }

    /// The clang that AMD code is assembled with.
    pub fn clang() -> Result<PathBuf, Error> {
        amd::find_clang()
    }
}
