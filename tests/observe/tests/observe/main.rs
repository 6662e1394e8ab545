//! The features `profile`, `debug-trace-host`, `debug-trace-device` and `debug-device`.

mod gpu;
mod host;
mod lanes;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use oxshmem::{Result, Settings, World};
use serde_json::Value;

const IN_CHILD: &str = "OXSHMEM_TEST_IN_CHILD";

/// Runs `main` on two PEs, with the environment's settings.
fn job<R: Send>(main: impl Fn(World) -> Result<R> + Sync) -> Result<Vec<R>> {
    let mut settings = Settings::from_env()?;
    (settings.timeout, settings.gpu_heap_cap) = (Some(Duration::from_secs(60)), Some(64 << 20));
    World::threads_with(2, &settings, main)
}

/// Runs the calling test again in a process that has `variables`, and returns all that it printed.
/// In that process, this runs `body` and exits.
fn printed(variables: &[(&str, &str)], body: impl FnOnce()) -> String {
    if std::env::var_os(IN_CHILD).is_some() {
        body();
        std::process::exit(0);
    }
    let (exe, rocm) = (std::env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    let mut child = Command::new(&exe);
    let test = std::thread::current().name().unwrap().to_owned();
    child.args(["--exact", &test, "--include-ignored", "--nocapture"]);
    if cfg!(feature = "hip") {
        for name in ["libamdhip64.so", "libhiprtc.so"] {
            let model = std::env::var("BUILT").expect("ci/test sets BUILT") + "/libtest_hip.so";
            std::os::unix::fs::symlink(model, rocm.path().join(name)).unwrap();
        }
        child.env("ROCM_PATH", rocm.path());
    }
    let output = child.env(IN_CHILD, "1").envs(variables.iter().copied()).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success() && text.contains("running 1 test"), "{text}");
    text
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("`{part}` is not next in:\n{text}")).1
    });
}

/// A call in a timeline, with its times in microseconds.
struct Slice {
    start: f64,
    end: f64,
    arguments: Value,
}

/// The calls of that category and name that `pe` made.
fn slices(timeline: &Path, pe: usize, category: &str, name: &str) -> Vec<Slice> {
    let events: Vec<Value> = serde_json::from_slice(&std::fs::read(timeline).unwrap()).unwrap();
    let process = events.iter().find(|it| it["args"]["name"] == format!("PE {pe}")).unwrap();
    let is_wanted =
        |it: &&Value| it["pid"] == process["pid"] && it["cat"] == category && it["name"] == name;
    let slice = |it: &Value| {
        let start = it["ts"].as_f64().unwrap();
        Slice { start, end: start + it["dur"].as_f64().unwrap(), arguments: it["args"].clone() }
    };
    events.iter().filter(is_wanted).map(slice).collect()
}
