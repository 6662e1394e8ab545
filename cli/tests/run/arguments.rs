//! The command line, and the surroundings that PEs start in.

use std::os::unix::process::CommandExt;

use super::*;

#[test]
fn every_spelling_of_the_count_works() {
    let mpirun = "--allow-run-as-root --oversubscribe -mca btl ^tcp --bind-to core -np 2";
    for options in ["-n 2", "-n2", "-np 2", "--np 2", "--np=2", "-np 2 --", mpirun] {
        let ended = run(&mut shell(options, "echo $OXSHMEM_PE/$OXSHMEM_N_PES")).succeeded();
        assert_eq!(ended.sorted_lines(), ["0/2", "1/2"], "{options}");
    }
}

#[test]
fn a_count_may_have_spaces_around_it() {
    let ended = run(launcher("--mps ON_DEMAND -n").args([" 2\r", "echo", "hi"])).succeeded();
    assert_eq!(ended.sorted_lines(), ["hi", "hi"]);
}

#[test]
fn the_programs_arguments_stay_as_typed() {
    let mut command = launcher("-np 1 printf %s, -np 3 -x --help");
    assert_eq!(run(command.arg("a $b")).succeeded().stdout, b"-np,3,-x,--help,a $b,");
}

#[test]
fn oshrun_is_oxshmem_run() {
    let mut command = Command::new(OXSHMEM);
    command.arg0("/bin/oshrun").args(["-np", "2", "echo", "hi"]).stdout(Stdio::piped());
    assert_eq!(run(&mut command).sorted_lines(), ["hi", "hi"]);
}

#[test]
fn variables_are_exported() {
    let ended = run(shell("-x A=b=c -x KEPT -n 1", "echo $A $KEPT").env("KEPT", "yes"));
    assert_eq!(ended.succeeded().stdout, b"b=c yes\n");
}

#[test]
fn absurd_counts_are_refused() {
    for count in ["0", "-1", "1000000", "two"] {
        let ended = run(&mut launcher(&format!("--np={count} true")));
        assert!(ended.status == Some(2) && ended.stderr.contains(count), "{ended:?}");
    }
}

#[test]
fn a_missing_program_is_reported_once() {
    let ended = run(&mut launcher("-n 8 ./no-such-program"));
    assert_eq!((ended.status, ended.stderr.lines().count()), (Some(127), 1));
    assert!(ended.stderr.contains("./no-such-program: No such file"), "{ended:?}");
}

#[test]
fn a_program_in_the_working_directory_is_found() {
    let directory = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(OXSHMEM, directory.path().join("local")).unwrap();
    run(launcher("-n 1 local --version").current_dir(&directory)).succeeded();
}

#[test]
fn a_low_file_limit_is_raised_for_the_launcher_alone() {
    let with_limit = |limit| {
        let script = format!("ulimit {limit} 40; exec \"$0\" run -n 30 sh -c 'ulimit -n'");
        let mut command = Command::new("sh");
        run(command.args(["-c", &script, OXSHMEM]).stdout(Stdio::piped()).stderr(Stdio::piped()))
    };
    assert_eq!(with_limit("-Sn").succeeded().sorted_lines(), ["40"; 30]);
    assert!(with_limit("-n").stderr.contains("`ulimit -Hn` allows 40"));
}

#[test]
fn pes_are_pinned_apart_unless_told_otherwise() {
    let cpus = rustix::thread::sched_getaffinity(None).unwrap().count() as usize;
    let distinct_masks = |options: &str| {
        let script = "grep Cpus_allowed_list /proc/self/status";
        let ended = run(&mut shell(&format!("-n {cpus} {options}"), script)).succeeded();
        ended.sorted_lines().chunk_by(|a, b| a == b).count()
    };
    assert_eq!(["", "--no-pin", "--bind-to none"].map(distinct_masks), [cpus, 1, 1]);
}
