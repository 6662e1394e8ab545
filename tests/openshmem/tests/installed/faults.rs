//! What C programs are told when they stall, disagree, are left alone or run out of something.

use std::process::Command;

use oxshmem_openshmem_tests::{Program, command, prefix, succeed};

/// The exit status and stderr.
fn outcome(job: &mut Command) -> (Option<i32>, String) {
    let output = job.output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
fn all_fail_saying(n_pes: usize, timeout: &str, cases: &[(&str, &str)]) {
    let program = Program::build("oshcc", "c/faults.c");
    std::thread::scope(|scope| {
        for (how, message) in cases {
            let mut job = program.job(n_pes);
            job.arg(how).env("OXSHMEM_TIMEOUT", timeout);
            scope.spawn(move || {
                let (status, stderr) = outcome(&mut job);
                assert!(status == Some(1) && stderr.contains(message), "{how}: {stderr}");
            });
        }
    });
}

#[test]
#[ignore = "needs an installed tree"]
fn a_pe_that_returns_from_main_too_soon_is_named() {
    let left = "oxshmem: PE 1 ended while others still needed it";
    let mismatch = "PE 0 called shmem_barrier_all, but PE 1 called exit";
    all_fail_saying(2, "", &[("left_barrier", mismatch), ("left_team", left)]);
    all_fail_saying(
        3,
        "",
        &["left_wait", "left_active_set", "left_broadcast"].map(|it| (it, left)),
    );
}

#[test]
#[ignore = "needs an installed tree"]
fn a_stall_names_the_programs_call() {
    let cases = [
        ("stuck_barrier", " s in shmem_barrier_all for PE 1\n"),
        ("stuck_reduce", " s in shmem_long_sum_reduce for PE 1\n"),
        ("stuck_malloc", " s in shmem_malloc for PE 1\n"),
        ("stuck_lock", " s in shmem_set_lock\n"),
        ("stuck_signal", " s in shmem_signal_wait_until for a value == 12\n"),
        ("stuck_any", " s in shmem_long_wait_until_any for a value < -1\n"),
        ("stuck_at_exit", " s in exit for PE 1\n"),
    ];
    all_fail_saying(2, "2", &cases);
}

#[test]
#[ignore = "needs an installed tree"]
fn a_mismatch_names_both_sides() {
    let collective =
        "PE 0 called shmem_barrier_all, but PE 1 called shmem_long_broadcast with 16 bytes";
    all_fail_saying(
        2,
        "",
        &[("other_collective", collective), ("other_size", "sizes: 100 and 101")],
    );
    let count =
        "shmem_long_sum_to_all with 2 x 8 bytes, but PE 1 called shmem_long_sum_to_all with 3 x 8";
    all_fail_saying(3, "", &[("other_count", count)]);
}

#[test]
#[ignore = "needs an installed tree"]
fn waits_with_a_deadline_leave_the_job_running() {
    for compiler in ["oshcc", "oshc++ -x c++"] {
        succeed(Program::build(compiler, "c/faults.c").job(2).arg("deadlines"));
    }
}

#[test]
#[ignore = "needs an installed tree"]
fn limits_are_met_cleanly_and_cycles_leak_nothing() {
    let program = Program::build("oshcc", "c/faults.c");
    let (status, stderr) = outcome(program.job(2).arg("limits"));
    let parts = ["more than 960 teams", "35184372088832 bytes", " free, ", "SHMEM_SYMMETRIC_SIZE"];
    assert!(status == Some(0) && parts.iter().all(|part| stderr.contains(part)), "{stderr}");
    succeed(program.job(2).arg("cycles"));
}

#[test]
#[ignore = "needs an installed tree"]
fn without_a_launcher_a_pe_that_only_polls_ends_too() {
    let program = Program::build("oshc++ -std=c++17", "cxx/abandoned.cpp");
    let output =
        command(program.path()).env("ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME", "lo").output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(
        (output.status.code(), &*stdout, &*stderr),
        (Some(1), "flushed\n", "oxshmem: PE 0: PE 1 ended while others still needed it\n")
    );
}

#[test]
#[ignore = "needs an installed tree"]
fn loading_the_library_does_nothing_and_needs_only_the_c_runtime() {
    let loader = Program::build("cc", "c/loading.c");
    let output = command(loader.path()).arg(prefix().join("lib/liboxshmem.so")).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &[][..]));
    let loaded = String::from_utf8(output.stdout).unwrap();
    let allowed = ["liboxshmem.", "libc.", "libm.", "libdl.", "libpthread.", "libgcc_s", "ld-"];
    assert!(loaded.contains("liboxshmem."), "{loaded}");
    assert!(loaded.lines().all(|name| allowed.iter().any(|it| name.starts_with(it))), "{loaded}");
}
