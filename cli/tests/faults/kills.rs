//! PEs that die.

use std::time::SystemTime;

use super::*;

const OVER_THE_NETWORK: &str = "ROCSHMEM_BACKEND=ro ROCSHMEM_DISABLE_MIXED_IPC=1 FI_PROVIDER=tcp";

/// Kills a random PE at a random moment, once for each of `seeds`.
fn kill_at_random(starts: &[Start], variables: &str, seeds: std::ops::Range<u64>) {
    let mut delays = Vec::new();
    for seed in seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let (start, n_pes) = (starts[seed as usize % starts.len()], random.usize(2..=5));
        // Nobody knows of a PE that dies before it has joined by unique ID.
        let first_step = usize::from(matches!(start, Start::UniqueId | Start::Nodes));
        let (victim, step) = (random.usize(..n_pes), random.usize(first_step..=pe::STEPS + 1));
        let bits = random.u32(..13);
        let doom = format!("VICTIM={victim} STEP={step} DELAY={}", random.u32(..1 << bits));
        let ended = run(start, n_pes, "doomed", &format!("{doom} {variables}"));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();

        let story = format!("seed {seed}, {start:?}, {n_pes} PEs, {doom}:\n{}", ended.log);
        let (named, victim) = (ended.after("lost "), victim.to_string());
        assert!(named.iter().all(|&pe| pe == victim), "{story}");
        assert_eq!(named.len(), ended.after("error: ").len(), "{story}");
        assert!(ended.statuses.iter().all(|&status| status != Some(0)), "{story}");
        let is_named = match start {
            Start::Launcher => ended.log.ends_with(&format!("PE {victim} was killed by SIGKILL\n")),
            // Only `mpirun` knows of a PE that has not joined, and under load it may not say which.
            Start::Mpirun if step == 0 && ended.log.contains("job has been aborted") => true,
            Start::Mpirun => !named.is_empty() || ended.log.contains(&format!("rank {victim} ")),
            _ => named.len() == n_pes - 1,
        };
        assert!(is_named, "{story}");
        let lives = |process: &&str| {
            fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|it| !it.contains(") Z "))
        };
        // `mpirun` kills the others, but does not wait for them to go.
        let grace = Duration::from_secs(if matches!(start, Start::Mpirun) { 2 } else { 0 });
        while ended.after("process ").iter().any(lives) {
            assert!(SystemTime::UNIX_EPOCH.elapsed().unwrap() < now + grace, "{story}");
            std::thread::sleep(Duration::from_millis(10));
        }
        let died = Duration::from_micros(ended.after("dying at ")[0].parse().unwrap());
        delays.push((now - died, seed, step));
    }
    delays.sort();
    let ((median, ..), (longest, seed, step)) =
        (delays[delays.len() / 2], delays[delays.len() - 1]);
    println!(
        "{starts:?} {variables}: ended after {median:?}; at most {longest:?} (seed {seed}, step {step})"
    );
}

const OURS: [Start; 2] = [Start::Launcher, Start::UniqueId];

#[test]
fn a_killed_pe_is_named() {
    kill_at_random(&OURS, "", 0..30);
}

#[test]
#[ignore = "needs libfabric"]
fn a_killed_pe_is_named_over_the_network() {
    kill_at_random(&[Start::Launcher, Start::UniqueId, Start::Nodes], OVER_THE_NETWORK, 100..106);
}

#[test]
#[ignore = "needs libfabric and Open MPI, and takes minutes"]
fn slow_two_hundred_killed_pes_are_named() {
    kill_at_random(&OURS, "", 1000..1100);
    kill_at_random(&OURS, OVER_THE_NETWORK, 2000..2070);
    kill_at_random(&[Start::Nodes], "FI_PROVIDER=tcp", 3000..3030);
    kill_at_random(&[Start::Mpirun], "", 4000..4010);
}

#[test]
fn a_loop_of_tests_ends_too() {
    assert_eq!(run(Start::UniqueId, 3, "poll", "").after("lost "), ["1"; 2]);
}

fn survivors_go_on(start: Start, variables: &str) -> Ended {
    let ended = run(start, 5, "survive", variables);
    let mut survivors = ended.after("survivor ");
    survivors.sort_unstable();
    assert_eq!(survivors, ["1 is PE 0 of 3", "3 is PE 1 of 3", "4 is PE 2 of 3"], "{}", ended.log);
    ended
}

#[test]
fn survivors_form_a_new_world_twice() {
    let ended = survivors_go_on(Start::Recovering, "").succeeded();
    assert_eq!(
        ended.after("oxshmem: "),
        ["0", "2"].map(|pe| format!("PE {pe} was killed by SIGKILL"))
    );
    let ended = survivors_go_on(Start::UniqueId, "");
    assert_eq!(ended.statuses, [None, Some(0), None, Some(0), Some(0)]);
}

#[test]
#[ignore = "needs libfabric"]
fn survivors_on_several_nodes_form_a_new_world() {
    survivors_go_on(Start::Nodes, "FI_PROVIDER=tcp");
}

#[test]
fn a_job_whose_survivors_give_up_fails() {
    run(Start::Recovering, 3, "poll", "").failed_with("oxshmem: PE 1 was killed by SIGKILL");
}
