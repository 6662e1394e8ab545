//! Links AMD kernels with the support code that Rust cannot express for amdgcn.
//!
//! Clang only turns text into bitcode. rustc's own lld does the rest, so for the support code a
//! clang older than rustc's LLVM will do.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::Target;
use crate::error::{self, Error};
use crate::toolchain::Toolchain;

/// Older versions cannot read opaque pointers.
const OLDEST_CLANG: u32 = 15;
/// The LLVM of the oldest supported rustc, whose lld cannot read newer bitcode.
const NEWEST_CLANG: u32 = 23;

/// Writes the LLVM IR `ir` to `text`, and gives the path of its bitcode.
pub(crate) fn assemble(
    clang: &Path,
    target: Target,
    ir: &str,
    text: &Path,
) -> Result<PathBuf, Error> {
    let bitcode = text.with_extension("bc");
    fs::write(text, ir).map_err(error::at(text))?;
    error::run(
        Command::new(clang)
            .arg(format!("--target={}", target.triple()))
            .args(["-nogpulib", "-Wno-override-module", "-Xclang", "-disable-llvm-passes"])
            .args(["-c", "-emit-llvm", "-o"])
            .args([&bitcode, text]),
    )?;
    Ok(bitcode)
}

/// LLVM IR that defines the controls of AMD's device libraries for a whole program on `target`.
pub(crate) fn controls(target: Target) -> String {
    // A name is the major version, and then the minor one and the stepping as a hex digit each.
    let digits = &target.name()["gfx".len()..];
    let (major, rest) = digits.split_at(digits.len() - 2);
    let major: u32 = major.parse().expect("the table has such names");
    let rest = u32::from_str_radix(rest, 16).expect("the table has such names");
    let values = [
        ("wavefrontsize_log2", if major < 10 { 6 } else { 5 }),
        ("ISA_version", major * 1000 + rest / 16 * 100 + rest % 16),
        ("ABI_version", 600),
    ];
    let define =
        |(name, value)| format!("@__oclc_{name} = hidden addrspace(4) constant i32 {value}\n");
    values.map(define).concat()
}

/// Makes the code object `code` from `modules`, and keeps the optimised program as `bitcode`.
pub(crate) fn link(
    toolchain: &Toolchain,
    target: Target,
    modules: [&Path; 4],
    code: &Path,
    bitcode: &Path,
) -> Result<(), Error> {
    error::run(
        Command::new(&toolchain.lld)
            .args(["-flavor", "gnu", "-shared", "--no-undefined", "--gc-sections"])
            .args(["--lto-O3", "--lto-CGO3", "--save-temps=precodegen"])
            .arg(format!("--plugin-opt=mcpu={target}"))
            .args(modules)
            .arg("-o")
            .arg(code),
    )?;
    let saved = code.with_added_extension("0.5.precodegen.bc");
    fs::rename(&saved, bitcode).map_err(error::at(&saved))
}

pub(crate) fn find_clang() -> Result<PathBuf, Error> {
    if let Some(clang) = env::var_os("CLANG").filter(|clang| !clang.is_empty()) {
        let clang = PathBuf::from(clang);
        if supports_amdgcn(&clang) {
            return Ok(clang);
        }
        return Err(Error::NoClang(format!("CLANG ({}) is not one", clang.display())));
    }
    let rocm = PathBuf::from(env::var_os("ROCM_PATH").unwrap_or_else(|| "/opt/rocm".into()));
    (OLDEST_CLANG..=NEWEST_CLANG)
        .rev()
        .map(|version| PathBuf::from(format!("clang-{version}")))
        .chain([rocm.join("llvm/bin/clang"), "amdclang".into(), "clang".into()])
        .find(|clang| supports_amdgcn(clang))
        .ok_or_else(|| Error::NoClang("there is none on PATH or in ROCm".to_owned()))
}

fn supports_amdgcn(clang: &Path) -> bool {
    error::run(Command::new(clang).arg("-print-targets")).is_ok_and(|list| list.contains("amdgcn"))
}
