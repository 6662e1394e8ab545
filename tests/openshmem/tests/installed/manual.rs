//! Runs the commands and programs that the manual shows; docs/contributing.md has the rules.

use std::path::PathBuf;
use std::{env, fs};

use oxshmem_openshmem_tests::{Program, command, scratch, source, succeed};
use rstest::rstest;

/// `ci/test` is what runs this.
const PRELUDE: &str = r#"set -euo pipefail
cargo() { (cd "$REPOSITORY" && HOME=$OWN_HOME command cargo "$@"); }
ci/test() { test -x "$REPOSITORY/ci/test"; }
PATH=$PATH:$CARGO_INSTALL_ROOT/bin
"#;

#[rstest]
#[ignore = "needs an installed tree and gfortran"]
fn a_page_works(
    #[files("../../README.md")]
    #[files("../../docs/*.md")]
    page: PathBuf,
) {
    let (text, folder) = (fs::read_to_string(page).unwrap(), scratch());
    let mut script = String::new();
    for block in text.split("\n```").skip(1).step_by(2) {
        let (label, code) = block.split_once('\n').unwrap();
        let code = format!("{code}\n");
        match label.split_once(' ').unwrap_or((label, "")) {
            ("sh", "") => script += &code,
            ("sh", "slow") if env::var("FULL").is_ok_and(|it| it == "true") => script += &code,
            ("sh", "slow" | "gpu" | "nic" | "cluster" | "root") | ("rust", _) => {}
            ("sh", other) => panic!("`{other}` is no label for commands"),
            (_, "") => {}
            (_, name) => fs::write(folder.path().join(name), code).unwrap(),
        }
    }
    if script.contains("./program") {
        fs::copy(Program::build("oshcc", "c/teams.c").path(), folder.path().join("program"))
            .unwrap();
    }
    let mut shell = command("timeout");
    shell.args(["1200", "bash", "-xc", &format!("{PRELUDE}{script}")]).current_dir(&folder);
    shell.env("REPOSITORY", source("../..")).env("OWN_HOME", env::var_os("HOME").unwrap());
    shell.env("HOME", folder.path()).env("CARGO_INSTALL_ROOT", folder.path());
    succeed(shell.env("OXSHMEM_TIMEOUT", "60"));
}
