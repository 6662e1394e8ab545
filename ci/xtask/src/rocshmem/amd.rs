//! The bitcode for AMD GPUs, and the object that carries it in `librocshmem.a`.
//!
//! Like AMD's own device libraries it names no processor. It reads their controls instead, so it is
//! compiled once, and inlines into a kernel of any wave size.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use oxshmem_arch::{AMDGCN_CONTROLS_IR, AMDGCN_SUPPORT_IR};
use oxshmem_build::Kernels;
use oxshmem_generate::config::AMD_TARGETS as TARGETS;
use oxshmem_generate::rocshmem::FAR_SUFFIX;

use crate::project::output;

/// Its lane masks have 64 bits, which suits both wave sizes.
pub const COMPILED_FOR: &str = "gfx942";
const TRIPLE: &str = "amdgcn-amd-amdhsa";

/// For gfx11, LLVM 22 crashes on some functions that have a block after a trap. This one has none.
const TRAP_IR: &str = "
declare void @llvm.trap()
define void @oxshmem_trap_apart() cold noinline noreturn nounwind {
  call void @llvm.trap()
  unreachable
}
";

fn with_traps_apart(ir: &str) -> String {
    ir.replace("@llvm.trap(", "@oxshmem_trap_apart(")
}

/// rustc's `ir` as LLVM 22 can read it, since HIP compilers lag behind. It only promises less.
fn for_llvm_22(ir: &str) -> String {
    ir.replace(", target_mem: none", "")
}

/// `ir` without what ties it to one processor, and with `attributes` on each exported function. The
/// network's code is never inlined.
fn portable(ir: &str, attributes: &str) -> String {
    let is_tie = |word: &&str| word.starts_with("\"target-") || word.starts_with("\"amdgpu-");
    let edit = |line: &str| match line.split(' ').next() {
        Some("attributes") => {
            line.split(' ').filter(|word| !is_tie(word)).collect::<Vec<_>>().join(" ")
        }
        Some("define") if line.contains(" internal ") => line.into(),
        Some("define") if line.contains(&format!("{FAR_SUFFIX}(")) => {
            line.replacen(" #", " convergent noinline cold #", 1)
        }
        Some("define") => line.replacen(" #", &format!(" {attributes} #"), 1),
        _ => line.into(),
    };
    ir.lines().map(|line| edit(line) + "\n").collect()
}

/// `ir` with its functions kept only if they are called.
fn on_demand(ir: &str) -> String {
    let edit = |line: &str| match line.strip_prefix("define ") {
        Some(rest) if !rest.starts_with("internal ") && !rest.starts_with("linkonce_odr ") => {
            format!("define linkonce_odr hidden {}\n", rest.trim_start_matches("hidden "))
        }
        _ => format!("{line}\n"),
    };
    ir.lines().map(edit).collect()
}

struct Llvm<'a> {
    clang: PathBuf,
    scratch: &'a Path,
}

impl Llvm<'_> {
    /// A command that runs in the scratch folder.
    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.scratch);
        command
    }

    /// The tool called `name` that belongs to clang.
    fn tool(&self, name: &str) -> Result<Command> {
        let path = output(Command::new(&self.clang).arg(format!("-print-prog-name={name}")))?;
        Ok(self.command(path.trim().as_ref()))
    }

    /// Links the files `modules` into the bitcode `name`.
    fn link(&self, modules: &[&str], name: &str) -> Result<()> {
        let mut link = self.tool("llvm-link")?;
        let linked = output(link.args(["-S", "--suppress-warnings"]).args(modules))?;
        fs::write(self.scratch.join("linked.ll"), on_demand(&linked))?;
        output(self.tool("llvm-as")?.args(["linked.ll", "-o", name])).map(drop)
    }

    /// An object that has `bitcode` for every target, in the forms of both of clang's HIP drivers.
    fn bundle(&self, bitcode: &str, name: &str) -> Result<()> {
        let image = |arch| format!("--image=file={bitcode},triple={TRIPLE},arch={arch},kind=hip");
        output(self.tool("llvm-offload-binary")?.args(TARGETS.map(image)).args(["-o", "images"]))?;
        let embed = ["-Xclang", "-fembed-offload-object=images", "-o", "host.o"];
        output(self.command(&self.clang).args(["-c", "-xc", "/dev/null"]).args(embed))?;

        let host = format!("host-{}-unknown-linux-gnu", std::env::consts::ARCH);
        let targets = TARGETS.map(|arch| format!("hip-{TRIPLE}--{arch}")).join(",");
        let mut bundler = self.tool("clang-offload-bundler")?;
        bundler.args(["-type=o", &format!("-targets={targets},{host}")]);
        bundler.args(TARGETS.map(|_| format!("-input={bitcode}")));
        output(bundler.args(["-input=host.o", &format!("-output={name}")])).map(drop)
    }
}

/// Writes the bitcode for JIT compilers into `tree`, which has the headers, from the `ir` of the
/// entry points. Returns the object for the archive.
pub fn stage(
    ir: &str,
    digest: &str,
    has_real_calls: bool,
    tree: &Path,
    scratch: &Path,
) -> Result<PathBuf> {
    let llvm = Llvm { clang: Kernels::clang()?, scratch };
    let inlining = if has_real_calls { "noinline" } else { "alwaysinline" };
    let ir = with_traps_apart(&for_llvm_22(ir));
    for (name, text) in [
        ("entries.ll", portable(&ir, &format!("convergent {inlining}")).as_str()),
        ("trap.ll", TRAP_IR),
        ("support.ll", &with_traps_apart(AMDGCN_SUPPORT_IR)),
        ("controls.ll", AMDGCN_CONTROLS_IR),
        ("names.hip", &oxshmem_generate::rocshmem::jit_source()),
    ] {
        fs::write(scratch.join(name), text)?;
    }
    let names = output(
        llvm.command(&llvm.clang)
            .args(["-std=c++17", "-O1", "-fgpu-rdc", "-nogpuinc", "-nogpulib", "-DOXSHMEM_NO_MPI"])
            .args(["--offload-device-only", &format!("--offload-arch={COMPILED_FOR}")])
            .arg(format!("-DOXSHMEM_HERE=oxshmem_state_{digest}"))
            .args(["-fuse-cuid=none", "-Xclang", "-mcode-object-version=none"])
            .args(["-S", "-emit-llvm", "names.hip", "-o", "-", "-I"])
            .arg(std::path::absolute(tree.join("include"))?),
    )?;
    fs::write(scratch.join("names.ll"), portable(&names, ""))?;

    llvm.link(&["entries.ll", "trap.ll", "support.ll", "controls.ll", "names.ll"], "jit.bc")?;
    for arch in TARGETS {
        fs::copy(scratch.join("jit.bc"), tree.join(format!("lib/librocshmem_device_{arch}.bc")))?;
    }
    // Here the header reads the controls.
    llvm.link(&["entries.ll", "trap.ll", "support.ll"], "archive.bc")?;
    llvm.bundle("archive.bc", "device.o")?;
    Ok(scratch.join("device.o"))
}
