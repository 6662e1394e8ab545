//! The GPUs, NICs and vendor libraries of this machine, whatever this build can use.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use oxshmem::gpu::Gpu;

/// A library that is loaded at run time.
struct Library {
    file: &'static str,
    /// A function that only a version that will do has.
    mark: &'static str,
    purpose: &'static str,
    source: &'static str,
}

macro_rules! libraries {
    ($($file:literal $mark:literal $purpose:literal $source:literal;)*) => {
        &[$(Library { file: $file, mark: $mark, purpose: $purpose, source: $source }),*]
    };
}

const LIBRARIES: &[Library] = libraries! {
    "libcuda.so.1" "cuInit" "cuda" "comes with NVIDIA's driver";
    "libamdhip64.so" "hipInit" "hip" "comes with ROCm, which ROCM_PATH may name";
    "libibverbs.so.1" "ibv_reg_dmabuf_mr" "gda, ro-verbs" "apt-get install libibverbs1";
    "libmlx5.so.1" "mlx5dv_init_obj" "gda-mlx5" "apt-get install ibverbs-providers";
    "libbnxt_re.so" "bnxt_re_dv_qp_mem_alloc" "gda-bnxt" "comes with Broadcom's driver, from 233.2.108.0";
    "libionic.so" "ionic_dv_get_qp" "gda-ionic" "comes with AMD's AI NIC software";
};

impl Library {
    fn state(&self) -> String {
        let rocm = std::env::var_os("ROCM_PATH").map(PathBuf::from);
        let folders = [PathBuf::new(), "/usr/local/lib".into()].into_iter();
        let mut folders = folders.chain(rocm.into_iter().flat_map(|root| [root.join("lib"), root]));
        // SAFETY: these are the libraries that a job would load.
        let load =
            |folder: PathBuf| unsafe { libloading::Library::new(folder.join(self.file)) }.ok();
        let Some(library) = folders.find_map(load) else {
            return format!("missing: {}", self.source);
        };
        // Some cannot be unloaded.
        let library = std::mem::ManuallyDrop::new(library);
        // SAFETY: the symbol is not used.
        match unsafe { library.get::<*const ()>(self.mark.as_bytes()) } {
            Ok(_) => "found".into(),
            Err(_) => format!("lacks {}; one that has it: {}", self.mark, self.source),
        }
    }
}

fn read(file: &Path) -> String {
    std::fs::read_to_string(file).map_or("unknown".into(), |text| text.trim().into())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let found = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = found.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn last_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn gpus() -> Vec<String> {
    let describe = |ordinal| match Gpu::open(ordinal) {
        Ok(gpu) => {
            let found = gpu.properties();
            format!("{ordinal}: {} ({}) at {}", found.name, found.architecture, found.pci_address)
        }
        Err(error) => format!("{ordinal}: {error}"),
    };
    Gpu::count().map_or_else(|why| vec![format!("none; {why}")], |n| (0..n).map(describe).collect())
}

fn nics() -> Vec<String> {
    // libibverbs reads the same variable.
    let sysfs = std::env::var_os("SYSFS_PATH").map_or("/sys".into(), PathBuf::from);
    let describe = |nic: &PathBuf, port: &Path| {
        let [link, rate, state] =
            ["link_layer", "rate", "state"].map(|file| read(&port.join(file)));
        let place = last_name(&nic.join("device").canonicalize().unwrap_or_default());
        let (name, number, firmware) = (last_name(nic), last_name(port), read(&nic.join("fw_ver")));
        let state = state.rsplit(' ').next().unwrap_or_default();
        format!("{name}:{number} at {place}: {link}, {rate}, {state}, firmware {firmware}")
    };
    let mut lines = Vec::new();
    for nic in entries(&sysfs.join("class/infiniband")) {
        lines.extend(entries(&nic.join("ports")).iter().map(|port| describe(&nic, port)));
    }
    if lines.is_empty() {
        lines.push("none; a container needs /dev/infiniband and /sys/class/infiniband".into());
    }
    lines
}

/// Prints them.
pub fn print(out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "GPUs:\n  {}\n\nRDMA NICs:\n  {}", gpus().join("\n  "), nics().join("\n  "))?;
    writeln!(out, "\nLibraries:")?;
    LIBRARIES.iter().try_for_each(|library| {
        writeln!(out, "  {:<16} for {:<14} {}", library.file, library.purpose, library.state())
    })
}
