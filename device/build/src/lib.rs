//! Compiles a Rust kernel crate for GPUs, from a build script on stable Rust.
//!
//! ```no_run
//! // In the `main` of build.rs:
//! oxshmem_build::Kernels::new("kernels").build();
//! ```
//!
//! For a crate in the folder `kernels`, this writes to `OUT_DIR`:
//!
//! | File | Content |
//! |---|---|
//! | `kernels.ptx` | PTX for the oldest NVIDIA target; the driver compiles it for newer GPUs |
//! | `kernels.gfx942.hsaco`, ... | A code object for each AMD target |
//! | `kernels.rs` | An expression of type `&[(&str, &[u8])]`: each architecture with its code |
//!
//! So `include!(concat!(env!("OUT_DIR"), "/kernels.rs"))` embeds all of them.
//!
//! The kernel crate is a `no_std` library with `extern "gpu-kernel"` functions. It needs no
//! profile section and no crate type, and may be a workspace member or stand alone. A panic in
//! a kernel traps. Kernels take scalars, pointers and `#[repr(C)]` structs as C does.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `OXSHMEM_GPU_TARGETS` | Architectures, such as `sm_90,gfx942`; replaces the build script's choice. `none` compiles nothing |
//! | `RUST_SRC_PATH` | The `rust-src` component, if the toolchain lacks it |
//! | `CLANG` | The clang that assembles the support code for AMD targets |

mod amd;
mod cargo;
mod error;
mod library;
mod ptx;
mod script;
mod target;
mod toolchain;

use std::path::{Path, PathBuf};

pub use error::Error;
pub use target::{Target, Vendor};

/// A kernel crate and how to compile it.
#[derive(Clone, Debug)]
pub struct Kernels {
    folder: PathBuf,
    name: Option<String>,
    targets: Vec<String>,
    features: Vec<String>,
    default_features: bool,
    max_lanes: u32,
}

/// What compiling a kernel crate for one target gave.
#[derive(Clone, Debug)]
pub struct Artifacts {
    /// What the driver loads: PTX text for NVIDIA, an ELF code object for AMD.
    pub code: PathBuf,
    /// The whole program as LLVM bitcode, linked and optimised.
    pub bitcode: PathBuf,
    /// The sources, manifests and lock file that it was made from.
    pub inputs: Vec<PathBuf>,
}

impl Kernels {
    /// The crate in `folder`. In a build script, a relative path starts at the package's root.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            name: None,
            targets: Vec::new(),
            features: Vec::new(),
            default_features: true,
            max_lanes: 1024,
        }
    }

    /// Names the output files. The default is the name of the crate's folder.
    #[must_use]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Adds an architecture, such as `sm_90` or `gfx942`. With none, the target is `sm_90`.
    #[must_use]
    pub fn target(mut self, architecture: impl Into<String>) -> Self {
        self.targets.push(architecture.into());
        self
    }

    /// Switches on a Cargo feature of the kernel crate.
    #[must_use]
    pub fn feature(mut self, feature: impl Into<String>) -> Self {
        self.features.push(feature.into());
        self
    }

    /// Switches off the kernel crate's default features.
    #[must_use]
    pub fn no_default_features(mut self) -> Self {
        self.default_features = false;
        self
    }

    /// Promises that no workgroup has more than `lanes` lanes, which on NVIDIA GPUs leaves each lane
    /// more registers. The default is 1024, so that any launch fits.
    #[must_use]
    pub fn max_lanes(mut self, lanes: u32) -> Self {
        self.max_lanes = lanes;
        self
    }

    /// Compiles the crate into `OUT_DIR`. On failure, prints the cause and ends the build script.
    pub fn build(&self) {
        if let Err(error) = self.try_build() {
            eprintln!("error: {error}");
            std::process::exit(1);
        }
    }

    /// Compiles the crate into `OUT_DIR`, and tells Cargo when to do so again.
    pub fn try_build(&self) -> Result<(), Error> {
        script::run(self)
    }

    /// Compiles the crate for one target, outside a build script too, and puts the results in
    /// `out_dir`.
    ///
    /// Calls that name the same `cargo_target_dir` share their compiled `core` with each other
    /// and with the build scripts that run there. They may run side by side.
    pub fn compile(
        &self,
        target: Target,
        cargo_target_dir: &Path,
        out_dir: &Path,
    ) -> Result<Artifacts, Error> {
        let name = self.output_name()?;
        let toolchain = toolchain::Toolchain::find()?;
        std::fs::create_dir_all(out_dir).map_err(error::at(out_dir))?;
        let bitcode = out_dir.join(format!("{name}.{target}.bc"));
        let code = out_dir.join(match target.vendor() {
            Vendor::Nvidia => format!("{name}.ptx"),
            Vendor::Amd => format!("{name}.{target}.hsaco"),
        });
        // Before the long step, so that a missing clang is reported at once.
        let clang = (target.vendor() == Vendor::Amd).then(amd::find_clang).transpose()?;
        let built = cargo::build(self, target, &toolchain, cargo_target_dir, &[])?;
        if let Some(clang) = clang {
            let assemble =
                |part, ir: &str| amd::assemble(&clang, target, ir, &code.with_extension(part));
            let support = assemble("support.ll", oxshmem_arch::AMDGCN_SUPPORT_IR)?;
            let controls = oxshmem_arch::AMDGCN_CONTROLS_IR;
            let (readers, values) = (assemble("controls.ll", controls)?, amd::controls(target));
            let values = assemble("values.ll", &values)?;
            let modules = [&built.bitcode, &support, &readers, &values].map(PathBuf::as_path);
            amd::link(&toolchain, target, modules, &code, &bitcode)?;
        } else {
            let text = std::fs::read_to_string(&built.text).map_err(error::at(&built.text))?;
            let unresolved = ptx::unresolved_symbols(&text);
            if !unresolved.is_empty() {
                return Err(Error::Unresolved(unresolved.join(", ")));
            }
            let text = ptx::fit_to_lanes(&text, self.max_lanes);
            std::fs::write(&code, &text).map_err(error::at(&code))?;
            std::fs::copy(&built.bitcode, &bitcode).map_err(error::at(&bitcode))?;
        }
        Ok(Artifacts { code, bitcode, inputs: built.inputs })
    }

    fn absolute_folder(&self) -> Result<PathBuf, Error> {
        let folder = self.folder.canonicalize().ok();
        folder
            .filter(|folder| folder.join("Cargo.toml").is_file())
            .ok_or_else(|| Error::NoCrate(self.folder.clone()))
    }

    fn output_name(&self) -> Result<String, Error> {
        let folder = self.absolute_folder()?;
        let folder_name = folder.file_name().unwrap_or_default().to_string_lossy();
        Ok(self.name.clone().unwrap_or_else(|| folder_name.into_owned()))
    }
}
