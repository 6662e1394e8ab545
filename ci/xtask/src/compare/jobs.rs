//! The programs of each part: how they are built, and the settings that suit each library.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::Part;
use crate::project::{output, root, tool};

pub const OURS: &str = "oxshmem";
pub const STATIC: &str = "oxshmem, static";
pub const ACTIVE_SETS: &str = "oxshmem, active sets";
pub const RUST: &str = "oxshmem, Rust";
pub const FORTRAN: &str = "oxshmem, Fortran";
pub const CXX: &str = "oxshmem, C++";
pub const OURS_TCP: &str = "oxshmem, TCP";
pub const PLAIN: &str = "plain C";
pub const PLAIN_SHARED: &str = "plain C, shared";
pub const OSHMEM: &str = "OSHMEM";
pub const OSHMEM_TCP: &str = "OSHMEM, TCP";
pub const MPI: &str = "MPI";

/// The cases, with their sizes, that every interface is timed on if it has them.
pub const INTERFACE_CASES: &str = "p:8 p-quiet:8 fetch-add:8 put:8 get:8 put:4096 get:4096 \
    put:1048576 barrier:0 broadcast:8 allreduce:8 allreduce:4096 allreduce:1048576 fcollect:8 alltoall:8";
pub const SIZED_CASES: [&str; 6] =
    ["put", "unaligned-put", "broadcast", "allreduce", "fcollect", "alltoall"];
pub const TYPES: [&str; 10] = [
    "uchar",
    "short",
    "int",
    "long",
    "half",
    "bfloat16",
    "float",
    "double",
    "longdouble",
    "complexd",
];
pub const OPERATORS: [&str; 3] = ["sum", "prod", "max"];
pub const TYPED_BYTES: usize = 64 << 10;
/// The number of PEs, and their cases. A lone PE gets all cores for its threads.
pub const SHAPES: [(usize, &str); 3] = [
    (
        2,
        "get:65536 unaligned-get:65536 put:4099 unaligned-put:4099 unaligned-allreduce:65536 unaligned-alltoall:65536",
    ),
    (4, "pair-barrier:0 pair-allreduce:8 pair-allreduce:65536"),
    (1, "fetch-add:8 threads-fetch-add:8 put:4096 threads-put:4096"),
];
pub const CROWDS: [usize; 2] = [4, 8];
const CROWDED_CASES: &str = "barrier broadcast sum fcollect alltoall lock -team";
pub const KEYS_PER_MESSAGE: [&str; 3] = ["8", "64", "4096"];
const KEYS_PER_PE: &str = "262144";

const AS_ROOT: &str = "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1";
/// Open MPI 4's OSHMEM crashes at exit with the one-sided component `rdma`.
const OSHMEM_FLAGS: &str = "--mca oob_tcp_if_include lo --mca osc ^rdma";
const OSHMEM_TCP_FLAGS: &str = "-x UCX_TLS=tcp,self -x UCX_NET_DEVICES=lo --mca pml ob1 \
    --mca btl tcp,self --mca btl_tcp_if_include lo";
const MPI_FLAGS: &str =
    "--mca oob_tcp_if_include lo --mca osc sm --mca pml ob1 --mca btl vader,self";
const CROWDED_FLAGS: &str = "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1";

/// One timed command.
pub struct Job {
    pub label: &'static str,
    pub n_pes: usize,
    pub words: Vec<OsString>,
}

impl Job {
    pub fn is_peers(&self) -> bool {
        [OSHMEM, OSHMEM_TCP, MPI].contains(&self.label)
    }
}

/// A source file, and what its jobs need.
#[derive(Clone, Copy)]
struct Source {
    path: &'static str,
    heap_mib: usize,
}

const BENCH: Source = Source { path: "benches/shmem_bench.c", heap_mib: 256 };
const SWEEP: Source = Source { path: "benches/sweep.c", heap_mib: 256 };
/// OSHMEM rounds each block up to a power of two.
const LONG_SWEEP: Source = Source { heap_mib: 1300, ..SWEEP };
const FORTRAN_SWEEP: Source = Source { path: "benches/sweep.f90", ..SWEEP };
const SORT: Source = Source { path: "examples/bucket_sort.c", heap_mib: 256 };

pub struct Programs {
    ours: PathBuf,
    open_mpi: PathBuf,
    folder: PathBuf,
}

fn words(text: &str) -> impl Iterator<Item = OsString> {
    text.split_whitespace().map(OsString::from)
}

/// Powers of 4, and the sizes at which a method may change. A case that takes room for each PE stops sooner.
fn sizes(case: &str) -> Vec<usize> {
    let last = if ["fcollect", "alltoall"].contains(&case) { 13 } else { 14 };
    let odd: &[usize] =
        if case.ends_with("put") { &[1, 3, 33, 2047, 2049] } else { &[32, 128, 132] };
    (1..=last).map(|power| 1 << (2 * power)).chain(odd.iter().copied()).collect()
}

fn without(cases: &str, unwanted: &[&str]) -> String {
    let is_wanted = |case: &&str| !unwanted.iter().any(|start| case.starts_with(start));
    cases.split_whitespace().filter(is_wanted).collect::<Vec<_>>().join(" ")
}

fn reductions(is_wanted: impl Fn(&str) -> bool) -> String {
    let of = |name| OPERATORS.map(|operator| format!("{operator}-{name}:{TYPED_BYTES} ")).concat();
    without(
        &TYPES.into_iter().filter(|name| is_wanted(name)).map(of).collect::<String>(),
        &["max-complex"],
    )
}

impl Programs {
    pub fn new(ours: &Path, open_mpi: &Path, folder: &Path) -> Result<Self> {
        let has = |tree: &Path, file| tree.join(file).exists();
        ensure!(has(ours, "bin/oxshmem"), "{} is not an installed tree of oxshmem", ours.display());
        ensure!(
            has(open_mpi, "bin/oshcc") && has(open_mpi, "bin/mpicc"),
            "{} has no bin/oshcc and bin/mpicc; install Open MPI (Debian: openmpi-bin libopenmpi-dev), \
             or name its folder with --open-mpi",
            open_mpi.display()
        );
        let [ours, open_mpi] = [ours, open_mpi].map(std::path::absolute);
        Ok(Self { ours: ours?, open_mpi: open_mpi?, folder: folder.into() })
    }

    /// Builds the programs of `part`, and returns one round of it.
    pub fn jobs(&self, part: Part) -> Result<Vec<Job>> {
        let mut plan: Vec<(Source, &'static str, usize, String)> = Vec::new();
        let mut add = |source, labels: &[&'static str], n_pes, arguments: &str| {
            plan.extend(labels.iter().map(|&label| (source, label, n_pes, arguments.into())));
        };
        match part {
            Part::Calls => {
                add(BENCH, &[OURS, STATIC, OSHMEM], 2, "");
                add(BENCH, &[MPI, PLAIN, PLAIN_SHARED], 2, "-static -malloc");
            }
            Part::Interfaces => {
                add(SWEEP, &[RUST], 2, "--sizes 8,4K,1M");
                add(SWEEP, &[OURS], 2, INTERFACE_CASES);
                add(FORTRAN_SWEEP, &[FORTRAN], 2, &without(INTERFACE_CASES, &["p:", "p-"]));
                add(SWEEP, &[CXX], 2, &without(INTERFACE_CASES, &["fcollect", "alltoall"]));
            }
            Part::Sizes => {
                let of =
                    |case| sizes(case).into_iter().map(move |bytes| format!("{case}:{bytes} "));
                let cases: String = SIZED_CASES.into_iter().flat_map(of).collect();
                add(LONG_SWEEP, &[OURS, OSHMEM, MPI], 2, &cases);
            }
            Part::Shapes => {
                let is_narrow = |name: &str| ["half", "bfloat16"].contains(&name);
                add(SWEEP, &[OURS], 2, &reductions(|name| !is_narrow(name)));
                add(SWEEP, &[CXX], 2, &reductions(is_narrow));
                add(
                    SWEEP,
                    &[OSHMEM, MPI],
                    2,
                    &reductions(|name| !is_narrow(name) && name != "uchar"),
                );
                SHAPES.iter().for_each(|(n_pes, cases)| add(SWEEP, &[OURS, OSHMEM], *n_pes, cases));
                add(SWEEP, &[ACTIVE_SETS], SHAPES[1].0, SHAPES[1].1);
            }
            Part::Crowded => {
                CROWDS
                    .iter()
                    .for_each(|&n_pes| add(BENCH, &[OURS, OSHMEM, MPI], n_pes, CROWDED_CASES));
            }
            Part::Sort => KEYS_PER_MESSAGE.iter().for_each(|keys| {
                add(
                    SORT,
                    &[OURS, OSHMEM, OURS_TCP, OSHMEM_TCP],
                    2,
                    &format!("{KEYS_PER_PE} {keys}"),
                );
            }),
            Part::Gpu => {}
        }
        let mut built = Vec::new();
        let job = |(source, label, n_pes, arguments): (Source, _, _, String)| {
            let name = format!("{}-{label}", source.path).replace(['/', ',', ' '], "-");
            let program = self.folder.join(name);
            if label != RUST && !built.contains(&program) {
                output(self.compiler(label, source)?.arg("-o").arg(&program).current_dir(root()))?;
                built.push(program.clone());
            }
            let mut command = self.launcher(label, source, n_pes);
            command.extend((label != RUST).then(|| program.into()));
            command.extend(words(&arguments));
            Ok(Job { label, n_pes, words: command })
        };
        plan.into_iter().map(job).collect()
    }

    fn compiler(&self, label: &str, source: Source) -> Result<Command> {
        let mut compiler = match label {
            OSHMEM | OSHMEM_TCP => Command::new(self.open_mpi.join("bin/oshcc")),
            MPI => Command::new(self.open_mpi.join("bin/mpicc")),
            PLAIN | PLAIN_SHARED => tool("CC", "cc"),
            FORTRAN => Command::new(self.ours.join("bin/oshfort")),
            CXX => Command::new(self.ours.join("bin/oshc++")),
            _ => Command::new(self.ours.join("bin/oshcc")),
        };
        let flags = match label {
            STATIC => "-static-liboxshmem",
            ACTIVE_SETS => "-DHAVE_TEAMS=0",
            MPI => "-Ibenches/mpi",
            PLAIN | PLAIN_SHARED => "-Ibenches/plain -fno-plt",
            CXX => "-std=c++17 -DROCSHMEM_HOST -x c++",
            _ => "",
        };
        compiler.args(["-O2", "-pthread"]).args(words(flags)).arg(source.path);
        if let PLAIN | PLAIN_SHARED = label {
            let (name, kind) =
                if label == PLAIN { ("plain.o", "-c") } else { ("libplain.so", "-shared") };
            let mut library = tool("CC", "cc");
            library.args(words(
                "-O3 -march=native -fPIC -fno-semantic-interposition benches/plain/plain.c",
            ));
            output(library.args([kind, "-o"]).arg(self.folder.join(name)).current_dir(root()))?;
            compiler.arg(self.folder.join(name));
        }
        Ok(compiler)
    }

    /// The words before the program's name.
    fn launcher(&self, label: &str, source: Source, n_pes: usize) -> Vec<OsString> {
        let is_crowded =
            std::thread::available_parallelism().is_ok_and(|cores| n_pes > cores.get());
        let placement = match n_pes {
            _ if is_crowded => CROWDED_FLAGS,
            1 => "--bind-to none",
            _ => "",
        };
        let theirs = |name: &str, flags: &[&str]| {
            let variables = format!("{AS_ROOT} SHMEM_SYMMETRIC_HEAP_SIZE={}M", source.heap_mib);
            (
                variables,
                self.open_mpi.join("bin").join(name),
                [flags, &[placement]].concat().join(" "),
            )
        };
        let ours = |variables: &str, command: &str| {
            (variables.into(), self.ours.join("bin/oxshmem"), command.into())
        };
        let (variables, launcher, flags): (String, _, String) = match label {
            PLAIN | PLAIN_SHARED => return Vec::new(),
            OSHMEM => theirs("oshrun", &[OSHMEM_FLAGS]),
            OSHMEM_TCP => theirs("oshrun", &[OSHMEM_FLAGS, OSHMEM_TCP_FLAGS]),
            MPI => theirs("mpirun", &[MPI_FLAGS]),
            OURS_TCP => ours("ROCSHMEM_BACKEND=ro ROCSHMEM_DISABLE_MIXED_IPC=1", "run"),
            RUST => ours("", "bench"),
            _ => ours("", "run"),
        };
        let (before, after) = (format!("env {variables}"), format!("{flags} -n {n_pes}"));
        words(&before).chain([launcher.into()]).chain(words(&after)).collect()
    }
}
