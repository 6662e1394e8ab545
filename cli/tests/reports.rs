//! `oxshmem bench` and `oxshmem info`.

use std::process::{Command, Output};

use serde_json::{Value, json};

fn oxshmem(arguments: &[&str], variables: &[(&str, &str)]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_oxshmem"));
    command.args(arguments).env("OXSHMEM_TIMEOUT", "60").envs(variables.iter().copied());
    command.output().unwrap()
}

fn stdout(arguments: &[&str]) -> String {
    let output = oxshmem(arguments, &[]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn complaint(arguments: &[&str], variables: &[(&str, &str)]) -> String {
    let output = oxshmem(arguments, variables);
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_table_has_every_case_verified_at_an_odd_size() {
    let table = stdout(&["bench", "-n", "3", "--sizes", "1001"]);
    assert!(table.starts_with("3 PEs on the host"), "{table}");
    let cases: Vec<_> = table.lines().skip(3).filter_map(|row| row.split(' ').next()).collect();
    let expected = "p p-quiet fetch-add put-signal message put get barrier broadcast allreduce fcollect alltoall";
    assert_eq!(cases.join(" "), expected);
}

#[test]
fn filters_are_read_as_people_type_them() {
    let text = stdout(&["bench", "--json", "--cases", "PUT, Fetch_Add", "--sizes", "1k..2KiB, 3"]);
    let report: Value = serde_json::from_str(&text).unwrap();
    let rows = report["results"].as_array().unwrap();
    let measured: Vec<_> = rows.iter().map(|row| json!([row["case"], row["bytes"]])).collect();
    assert_eq!(
        json!(measured),
        json!([["put", 1024], ["put", 2048], ["put", 3], ["fetch-add", 8]])
    );
    assert!(rows.iter().all(|row| row["nanoseconds"].as_f64().unwrap() > 0.0));
    assert_eq!(report["n_pes"], 2);
}

#[test]
fn bad_requests_are_named() {
    for (arguments, cause) in [
        (&["--cases", "pt"][..], "the cases are p, p-quiet"),
        (&["--cases", "put-grid"], "needs --device gpu"),
        (&["--sizes", "0"], "\"0\" is not a size"),
        (&["--sizes", "2M..1M"], "backwards"),
        (&["--sizes", "1T", "--cases", "put"], "cannot allocate"),
        (&["-n", "1"], "1 is not in 2.."),
    ] {
        let message = complaint(&[&["bench"], arguments].concat(), &[]);
        assert_eq!(message.matches(cause).count(), 1, "{message}");
    }
    let message = complaint(&["bench", "--device", "GPU"], &[("CUDA_VISIBLE_DEVICES", "")]);
    assert!(message.contains("no GPU") || message.contains("no usable GPU driver"), "{message}");
}

#[test]
fn info_shows_features_and_settings_and_refuses_a_bad_one() {
    let output = oxshmem(&["info", "--env:full"], &[("SHMEM_SYMMETRIC_SIZE", " 2G")]);
    let words =
        String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains(" ipc on ") && words.contains("SHMEM_SYMMETRIC_SIZE 2G "), "{words}");
    let message = complaint(&["info"], &[("OXSHMEM_TIMEOUT", "soon")]);
    assert!(message.contains("OXSHMEM_TIMEOUT=\"soon\" is not a positive number"), "{message}");
}

#[test]
fn info_says_why_each_backend_is_passed_over() {
    let variables = [("ROCSHMEM_BACKEND", "ro"), ("ROCSHMEM_DISABLE_MIXED_IPC", "1")];
    let report = String::from_utf8(oxshmem(&["info"], &variables).stdout).unwrap();
    assert!(report.contains("ipc  is passed over: ROCSHMEM_DISABLE_MIXED_IPC is on"), "{report}");
    assert!(report.contains("gda  is passed over: ROCSHMEM_BACKEND is ro"), "{report}");
}

/// The tests in `tests/observe`, `tests/sdma` and `tests/verbs` see these features on.
#[test]
fn what_needs_a_feature_that_is_off_names_it() {
    let is_off = |name| oxshmem::features::TABLE.iter().any(|it| it.name == name && !it.is_on);
    let bench = ["bench", "--cases", "fetch-add"];
    if is_off("profile") && is_off("debug-trace-host") {
        let output = oxshmem(&bench, &[("ROCSHMEM_DEBUG_LEVEL", "trace:stats")]);
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && !said.contains("atomic"), "{said}");
        assert!(said.contains("`profile`") && said.contains("`debug-trace-host`"), "{said}");
    }
    if is_off("gda") {
        let said = complaint(&bench, &[("ROCSHMEM_BACKEND", "gda")]);
        assert!(said.contains("add the Cargo feature `gda-mlx5`"), "{said}");
    }
    if is_off("sdma") {
        let report = oxshmem(&["doctor", "--only", "sdma"], &[]).stdout;
        assert!(String::from_utf8(report).unwrap().contains("lacks the Cargo feature `sdma`"));
    }
}

#[test]
fn the_doctor_tests_what_is_there_and_says_what_is_not() {
    let output =
        oxshmem(&["doctor", "--only", "IPC, RO_MPI vmm-fabric,"], &[("CUDA_VISIBLE_DEVICES", "")]);
    let report = String::from_utf8(output.stdout).unwrap();
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(output.status.success() && words.contains("ipc host passed"), "{report}");
    assert!(words.contains("Not run: ipc on GPU heaps"), "{report}");

    let output = oxshmem(&["doctor", "--only", "ipc"], &[("SHMEM_SYMMETRIC_SIZE", "1M")]);
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(!output.status.success() && report.contains("FAILED  cannot allocate"), "{report}");
    assert!(
        complaint(&["doctor", "--only", "gad"], &[]).contains("name a backend (ipc, sdma, gda")
    );
}
