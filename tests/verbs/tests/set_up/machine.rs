//! A machine with NICs, in a process of its own.

use std::fs::{create_dir_all, write};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use oxshmem::settings::Backend;
use oxshmem::{Result, Settings, World};
use tempfile::TempDir;

use crate::panel::Panel;

pub const MAKES: [&str; 3] = ["mlx5_0", "bnxt_re0", "ionic_0"];

pub struct Machine(TempDir);

impl Machine {
    /// A machine with NICs of these names, all far from everything.
    pub fn with(nics: &[&str]) -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        for name in ["libbnxt_re.so", "libionic.so"] {
            symlink(built("libtest_verbs.so"), machine.root().join(name)).unwrap();
        }
        nics.iter().fold(machine, |machine, nic| machine.plug(nic, &format!("pci0000:f0/{nic}")))
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    /// Makes `link` in sysfs lead to the device at the end of `way`.
    pub fn link(self, link: &str, way: &str) -> Self {
        let (link, device) = (self.root().join(link), self.root().join("devices").join(way));
        create_dir_all(&device).and(create_dir_all(link.parent().unwrap())).unwrap();
        symlink(device, link).unwrap();
        self
    }

    /// Adds a NIC at the end of `way` in the tree of devices.
    pub fn plug(self, nic: &str, way: &str) -> Self {
        let machine = self.link(&format!("class/infiniband/{nic}/device"), way);
        machine.set(nic, "ports/1/state", "4: ACTIVE").set(nic, "fw_ver", "233.2.104.0")
    }

    pub fn set(self, nic: &str, file: &str, text: &str) -> Self {
        let file = self.root().join("class/infiniband").join(nic).join(file);
        create_dir_all(file.parent().unwrap()).and_then(|()| write(file, text)).unwrap();
        self
    }

    /// A command that runs `program` on this machine, for a limited time.
    pub fn command(&self, program: &Path) -> Command {
        let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = [self.root().into()].into_iter().chain(std::env::split_paths(&inherited));
        let mut command = Command::new("timeout");
        command
            .args(["--signal=KILL", "300"])
            .arg(program)
            .env("SYSFS_PATH", self.root())
            .env_remove("ROCM_PATH");
        command.env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap());
        command.env("LD_PRELOAD", built("libtest_verbs.so"));
        if self.root().join("libamdhip64.so").exists() {
            command.env("ROCM_PATH", self.root());
        }
        command
    }

    /// Starts the calling test again on this machine, where it runs `body`. Returns its stderr to
    /// the first process, and nothing to the second.
    pub fn run(self, body: impl FnOnce(&Panel)) -> Option<String> {
        // SAFETY: only the test library has this symbol, and this is its type.
        let panel = unsafe {
            libc::dlsym(libc::RTLD_DEFAULT, c"TEST_VERBS_PANEL".as_ptr()).cast::<Panel>().as_ref()
        };
        if let Some(panel) = panel {
            body(panel);
            assert_eq!(get(&panel.live_objects), 0, "not all was given back");
            return None;
        }
        let mut command = self.command(&std::env::current_exe().unwrap());
        let test = std::thread::current().name().unwrap().to_owned();
        let output =
            command.args([&test, "--exact", "--nocapture", "--include-ignored"]).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(
            output.status.success() && stdout.contains(" 1 passed"),
            "{}\n{stdout}{stderr}",
            output.status
        );
        Some(stderr)
    }
}

/// A file that Cargo has built for this test.
pub fn built(name: &str) -> std::path::PathBuf {
    Path::new(&std::env::var("BUILT").expect("ci/test sets BUILT")).join(name)
}

pub fn get(counter: &AtomicUsize) -> usize {
    counter.load(SeqCst)
}

pub fn set(switch: &AtomicUsize, value: usize) {
    switch.store(value, SeqCst);
}

/// Settings that force GDA, with these variables besides.
pub fn settings(variables: &[(&str, &str)]) -> Settings {
    let lookup = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    let mut settings = Settings::from_variables(lookup).unwrap();
    settings.timeout = Some(Duration::from_secs(120));
    settings.backend.get_or_insert(Backend::Gda);
    settings
}

/// Settings that leave the backend open.
pub fn unforced() -> Settings {
    let mut settings = settings(&[]);
    settings.backend = None;
    settings
}

/// Runs `main` on a thread for each entry of `nodes`, which is the node that it is on.
pub fn job<R: Send>(
    nodes: &[usize],
    settings: &Settings,
    main: impl Fn(World) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let bootstraps = oxshmem_bootstrap::threads_on_nodes(nodes)?;
    World::threads_on(bootstraps, |bootstrap| World::new(bootstrap, settings.clone()), main)
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}
