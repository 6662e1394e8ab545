//! Waits that last, and waits that nobody can answer.

use super::*;

const LEFT: &str = "PE 1 ended while others still needed it";

#[test]
fn a_wait_that_nobody_is_left_to_answer_fails() {
    let alone = run(Start::Launcher, 2, "leave", "").failed_with(LEFT);
    alone.failed_with(
        "in wait_until for a value <= -5, and every other PE has ended or is finalizing",
    );
    run(Start::UniqueId, 4, "leave", "").failed_with(LEFT);
    for role in ["finalize", "leave locked", "skip a team", "skip a broadcast"] {
        run(Start::Launcher, 3, role, "").failed_with(LEFT);
    }
}

#[test]
#[ignore = "needs libfabric and Open MPI"]
fn nobody_is_left_under_mpirun_or_over_the_network() {
    run(Start::Mpirun, 3, "finalize", "").failed_with(LEFT);
    run(Start::Nodes, 3, "finalize afar", "FI_PROVIDER=tcp").failed_with(" ended while others");
    run(Start::Nodes, 3, "slow again", "FI_PROVIDER=tcp").succeeded();
    run(Start::Launcher, 2, "finalize", "ROCSHMEM_DISABLE_MIXED_IPC=1 FI_PROVIDER=tcp")
        .failed_with(LEFT);
}

#[test]
fn a_wait_that_can_still_be_answered_goes_on() {
    let jobs = [(2, "answered by a thread"), (3, "answered by a third")];
    for job in jobs.map(|(n_pes, role)| Job::start(Start::Launcher, n_pes, role, "")) {
        job.wait().succeeded();
    }
}

#[test]
fn a_stall_is_reported_once_and_the_job_goes_on() {
    let ended = run(Start::Launcher, 2, "slow", "OXSHMEM_STALL_REPORT=0.7").succeeded();
    let reports = ended.after("oxshmem: PE 0 has waited ");
    let in_finalize = reports.iter().filter(|it| it.ends_with(" s in finalize for PE 1"));
    assert_eq!(in_finalize.count(), 1, "{}", ended.log);
}

#[test]
fn a_timeout_says_what_was_awaited() {
    let ended = run(Start::Launcher, 2, "stuck", "OXSHMEM_TIMEOUT=1");
    ended.failed_with(" s in barrier for PE 1\n").failed_with("longer than OXSHMEM_TIMEOUT");
    run(Start::Launcher, 2, "late", "OXSHMEM_TIMEOUT=1").failed_with(" s in init for PE 1\n");
}

#[test]
fn status_shows_who_waits_for_what() {
    for start in [Start::Launcher, Start::UniqueId] {
        let job = Job::start(start, 3, "stuck", "OXSHMEM_STALL_REPORT=0.2");
        job.await_text("in barrier for PE");
        job.await_text("in wait_until for a value > 41");
        let process = job.children[0].id().to_string();
        let output = Command::new(OXSHMEM).args(["status", &process]).output().unwrap();
        let shown = String::from_utf8(output.stdout).unwrap();
        let lines: Vec<_> = shown.lines().collect();
        let [head, zero, one, two] = lines[..] else { panic!("{shown}") };
        assert!(head.starts_with("Job of 3 PEs: faults"), "{shown}");
        assert!(
            zero.contains("PE 0 has waited ") && zero.contains(" s in barrier for PE "),
            "{shown}"
        );
        assert!(one.contains("PE 1 is not waiting in any call (process "), "{shown}");
        assert!(two.contains(" s in wait_until for a value > 41"), "{shown}");
    }
    let absent = Command::new(OXSHMEM).args(["status", "4194305"]).output().unwrap();
    assert!(
        !absent.status.success() && absent.stderr.starts_with(b"oxshmem: process 4194305 is not")
    );
}

#[test]
fn a_mismatch_gives_both_sides() {
    run(Start::Launcher, 2, "other counts", "").failed_with(
        "PE 0 called reduce with 3 x 4 bytes, but PE 1 called reduce with 4 x 4 bytes",
    );
}

const OTHER_ROOT: &str = "called broadcast with a size, buffer, root or operator that differs";

#[test]
fn broadcasts_with_other_roots_fail() {
    for role in ["two roots", "no root"] {
        run(Start::Launcher, 5, role, "").failed_with(OTHER_ROOT);
    }
}

#[test]
#[ignore = "needs libfabric"]
fn a_wrong_broadcast_over_the_network_fails_by_the_finalize() {
    let network = "ROCSHMEM_DISABLE_MIXED_IPC=1 FI_PROVIDER=tcp";
    run(Start::Launcher, 2, "two roots", network).failed_with(
        "PE 0 called broadcast with 8 bytes from root 0, but PE 1 called broadcast with 8 bytes from root 1",
    );
    run(Start::Launcher, 2, "no root", network).failed_with(OTHER_ROOT);
    run(Start::Launcher, 2, "skip a broadcast", network).failed_with(LEFT);
    run(Start::Nodes, 3, "no root", "FI_PROVIDER=tcp").failed_with(OTHER_ROOT);
}
