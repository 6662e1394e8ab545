//! Running out of things, and not leaking them.

use super::*;

fn usage_stays_flat(start: Start, variables: &str, slack_kib: usize) {
    let ended = run(start, 2, "cycles", variables).succeeded();
    for pe in ["usage 0 ", "usage 1 "] {
        let numbers = |line: &&str| line.split(' ').map(|it| it.parse().unwrap()).collect();
        let usages: Vec<Vec<usize>> = ended.after(pe).iter().map(numbers).collect();
        let [early, late] = &usages[..] else { panic!("{}", ended.log) };
        println!(
            "{start:?} {variables}: descriptors, mappings, threads, KiB: {early:?}, then {late:?}"
        );
        assert!(early[..3] == late[..3] && late[3] < early[3] + slack_kib, "{}", ended.log);
    }
}

#[test]
fn a_thousand_worlds_leave_nothing_behind() {
    usage_stays_flat(Start::Launcher, "CYCLES=1000", 512);
}

#[test]
#[ignore = "needs libfabric, and takes minutes"]
fn slow_a_thousand_networked_worlds_leave_nothing_behind() {
    // With libfabric, resident memory moves up and down by 16 MiB.
    let variables = "CYCLES=1000 ROCSHMEM_DISABLE_MIXED_IPC=1 FI_PROVIDER=tcp";
    usage_stays_flat(Start::Launcher, variables, 20 << 10);
}

#[test]
fn sixty_four_pes_work() {
    run(Start::Launcher, 64, "work", "").succeeded();
}

#[test]
fn running_out_of_descriptors_is_reported_alike_on_all_pes() {
    let ended = run(Start::Launcher, 3, "no descriptors", "").succeeded();
    let no_world =
        "PE 1 cannot open the heap's file: Too many open files (os error 24); raise `ulimit -n`";
    assert_eq!(ended.after("no world: "), [no_world; 3]);
    let no_growth = ended.after("no growth: ");
    assert_eq!(no_growth, [no_growth[0]; 3]);
    assert!(no_growth[0].contains("PE 1 is out of file descriptors"), "{}", ended.log);
}

/// Runs a job of 2 PEs that asks for too much, after `prelude` in a shell that `wrapper` starts.
fn exhaust(wrapper: &str, prelude: &str, reason: &str) {
    let script =
        format!("{prelude}; exec \"$0\" run -n 2 \"$1\" --exact pe::main --ignored --nocapture");
    let mut job = Command::new("timeout");
    job.arg(TIME_LIMIT.as_secs().to_string()).args(wrapper.split_whitespace());
    job.args(["sh", "-ec", &script, OXSHMEM])
        .arg(env::current_exe().unwrap())
        .env("ROLE", "exhaust");
    let output = job.output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    let ended = Ended { statuses: vec![output.status.code()], log }.succeeded();
    let refusals = ended.after("refused: cannot allocate 1073741824 bytes");
    assert!(refusals.len() == 2 && refusals[0] == refusals[1], "{}", ended.log);
    let parts = [reason, " free, ", "SHMEM_SYMMETRIC_SIZE"];
    assert!(parts.iter().all(|part| refusals[0].contains(part)), "{}", ended.log);
}

#[test]
fn a_limit_on_address_space_refuses_a_block_and_then_takes_less() {
    exhaust("", "ulimit -v 2000000", "`ulimit -v`");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_cgroup_refuses_a_block_and_then_takes_less() {
    let pretended_group = "mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir memory
        echo 500000000 | tee memory.max >memory/memory.limit_in_bytes
        echo 0 | tee memory.current >memory/memory.usage_in_bytes";
    exhaust("unshare --map-root-user --mount", pretended_group, "the job's cgroup");
}
