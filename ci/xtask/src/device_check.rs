//! Compiles the kernel crates for each vendor, and checks the code that comes out.
//!
//! One GPU cannot show an atomic or a fence whose scope is too narrow, so this reads the code.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use oxshmem_build::{Kernels, Target, Vendor};

use crate::{
    device_check_amd as amd, device_check_doorbells as doorbells, device_check_ptx as ptx,
};

/// The crates to check, from the workspace's root.
const KERNEL_CRATES: &[&str] =
    &["cli/kernels", "device/library", "tests/kernels", "tests/ring-kernels", RINGS_DOORBELLS];

/// The one of them that uses GDA.
const RINGS_DOORBELLS: &str = "tests/gda-kernels";

/// Those that keep all their values in registers, unless a feature adds to them.
const IN_REGISTERS: &[&str] = &["cli/kernels", "device/library", "examples/workloads/kernels"];

/// Compile the kernels for NVIDIA and AMD, and check the scope of their atomics and fences
#[derive(clap::Args)]
pub struct Arguments {
    /// Folders of kernel crates [default: the project's]
    crates: Vec<PathBuf>,
    /// GPU architectures
    #[arg(long, value_delimiter = ',', default_value = "sm_90,gfx942,gfx1100")]
    targets: Vec<Target>,
    /// Features that each of the crates has
    #[arg(long, value_delimiter = ',')]
    features: Vec<String>,
}

pub fn run(Arguments { mut crates, targets, features }: Arguments) -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
    if crates.is_empty() {
        crates.extend(KERNEL_CRATES.iter().map(|folder| root.join(folder)));
    }
    let target_dir = env::var_os("CARGO_TARGET_DIR").map_or(root.join("target"), PathBuf::from);
    for folder in &crates {
        let shown = folder.strip_prefix(&root).unwrap_or(folder).display().to_string();
        let kernels = Kernels::new(folder).name(shown.replace('/', "-"));
        let kernels = features.iter().fold(kernels, Kernels::feature);
        let is_in_registers = features.is_empty() && IN_REGISTERS.contains(&&*shown);
        for &target in &targets {
            let (checked, doorbells) = check(&kernels, target, &target_dir, is_in_registers)
                .with_context(|| format!("{shown} for {target}"))?;
            println!("{shown} for {target}: {checked} atomics and fences at system scope");
            ensure!(doorbells > 0 || shown != RINGS_DOORBELLS, "{shown} rings no doorbell");
            if doorbells > 0 {
                println!("{shown} for {target}: {doorbells} doorbells, each after a fence");
            }
        }
    }
    Ok(())
}

fn check(
    kernels: &Kernels,
    target: Target,
    target_dir: &Path,
    is_in_registers: bool,
) -> Result<(usize, usize)> {
    let built = kernels.compile(target, target_dir, &target_dir.join("device-check"))?;
    let checked = match target.vendor() {
        Vendor::Nvidia => {
            // Without `--compile-only`, ptxas also fails on a symbol that is not defined.
            let mut ptxas = tool("PTXAS", &["ptxas"], "conda-forge's cuda-nvcc-tools")?;
            ptxas.arg(format!("--gpu-name={target}")).arg(&built.code);
            output(ptxas.arg("-o").arg(built.code.with_extension("cubin")))?;
            let code = fs::read_to_string(&built.code)?;
            let has_locals = code.contains("__local_depot");
            ensure!(!(is_in_registers && has_locals), "{} uses local memory", built.code.display());
            ptx::check_scopes(&code).and_then(|checked| Ok((checked, doorbells::in_ptx(&code)?)))
        }
        Vendor::Amd => {
            let mut dis = tool("LLVM_DIS", &["llvm-dis-23", "llvm-dis"], "LLVM 23")?;
            let mut dump = tool("LLVM_OBJDUMP", &["llvm-objdump-22", "llvm-objdump"], "LLVM 22")?;
            let ir = output(dis.arg(&built.bitcode).args(["-o", "-"]))?;
            let disassembly = output(dump.arg("--disassemble").arg(&built.code))?;
            amd::check_scopes(&ir).and_then(|checked| {
                amd::check_cache_control(target.name(), &disassembly)?;
                Ok((checked, doorbells::in_ir(&ir)?))
            })
        }
    };
    checked.with_context(|| format!("in {}", built.code.display()))
}

/// The verdict on code that has `atomics` and `fences` at system scope, and `narrow` others.
pub fn verdict(atomics: usize, fences: usize, narrow: &[String]) -> Result<usize> {
    let first = narrow[..narrow.len().min(20)].join("\n");
    ensure!(narrow.is_empty(), "{} instructions lack system scope:\n{first}", narrow.len());
    ensure!(atomics > 0, "the code has no atomic at all, so this check would prove nothing");
    Ok(atomics + fences)
}

fn tool(variable: &str, names: &[&str], package: &str) -> Result<Command> {
    if let Some(path) = env::var_os(variable).filter(|path| !path.is_empty()) {
        return Ok(Command::new(path));
    }
    match names.iter().find(|name| Command::new(name).arg("--version").output().is_ok()) {
        Some(name) => Ok(Command::new(name)),
        None => bail!("{} is not on PATH; install {package}, or set {variable}", names[0]),
    }
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{errors}");
    Ok(String::from_utf8(output.stdout)?)
}
