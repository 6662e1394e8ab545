//! Programs that check their own results.

use oxshmem_openshmem_tests::{Program, succeed};
use rstest::rstest;

fn passes(wrapper: &str, file: &str) {
    let program = Program::build(wrapper, file);
    for n_pes in [2, 3, 4] {
        succeed(&mut program.job(n_pes));
    }
}

#[rstest]
#[ignore = "needs an installed tree"]
fn every_type_and_spelling_works(
    #[values("oshcc -std=c11 -pedantic", "oshc++ -std=c++11 -x c++")] wrapper: &str,
    #[values("rma", "atomics", "waits", "collectives")] name: &str,
) {
    // Comparisons that are constant for unsigned types are there for the signed ones.
    passes(&format!("{wrapper} -Wno-type-limits"), &format!("c/{name}.c"));
}

#[rstest]
#[case::deprecated("oshcc -std=c89 -D__func__=__FILE__", "c/deprecated.c")]
#[case::deprecated_with_threads("oshcc -DWITH_THREADS", "c/deprecated.c")]
#[case::bucket_sort("oshcc -O2 -std=c99 -pedantic", "../../examples/bucket_sort.c")]
#[case::teams("oshcc -std=c99 -pedantic", "c/teams.c")]
#[case::lifecycle("oshcc", "c/lifecycle.c")]
#[case::threads("oshcc -O2 -pthread", "c/threads.c")]
#[case::profiling("oshcc -O2", "c/profiling.c")]
#[case::profiling_static("oshcc -O2 -static-liboxshmem", "c/profiling.c")]
#[case::conversions("oshc++ -pedantic", "cxx/conversions.cpp")]
#[case::conversions_static("oshc++ -static-liboxshmem", "cxx/conversions.cpp")]
#[ignore = "needs an installed tree"]
fn a_program_passes(#[case] wrapper: &str, #[case] file: &str) {
    passes(wrapper, file);
}

#[rstest]
#[ignore = "needs an installed tree"]
fn variables_are_symmetric(
    #[values(
        "-fPIE -pie",
        "-no-pie -fcommon",
        "-Wl,-z,norelro",
        "-Wl,-z,now,-z,noseparate-code",
        "-mcmodel=medium",
        "-static-liboxshmem",
        "-static-liboxshmem -Wl,--gc-sections",
        "-static",
        "-static-pie"
    )]
    linking: &str,
) {
    passes(&format!("oshcc -O2 -pthread {linking}"), "c/statics.c");
}

#[rstest]
#[ignore = "needs an installed tree and gfortran"]
fn fortran_works_under_every_convention(
    #[values("-O2", "-fsecond-underscore", "-fno-underscoring", "-static-liboxshmem", "-static")]
    flag: &str,
    #[values("fortran/api.f90", "fortran/fixed.f")] file: &str,
) {
    passes(&format!("oshfort {flag}"), file);
}

#[rstest]
#[ignore = "needs an installed tree and libfabric"]
fn programs_pass_over_the_network(
    #[values("statics", "rma", "atomics", "collectives", "deprecated", "lifecycle", "threads")]
    name: &str,
) {
    let program = Program::build("oshcc -O2 -pthread -Wno-type-limits", format!("c/{name}.c"));
    let forced = [("ROCSHMEM_BACKEND", "ro"), ("ROCSHMEM_DISABLE_MIXED_IPC", "1")];
    succeed(program.job(3).envs(forced));
}
