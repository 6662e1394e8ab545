//! The tests, and why one cannot run.

use std::fmt;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use oxshmem::gpu::{Gpu, HeapKind};
use oxshmem::settings::{self, Backend, RoNetwork};
use oxshmem::{Bootstrap, Settings, backends};

/// A backend, with what chooses it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Ipc,
    Sdma,
    Gda,
    Ro(RoNetwork),
}

const WAYS: [Way; 6] = [
    Way::Ipc,
    Way::Sdma,
    Way::Gda,
    Way::Ro(RoNetwork::Ofi),
    Way::Ro(RoNetwork::Verbs),
    Way::Ro(RoNetwork::Mpi),
];

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ipc => f.write_str("ipc"),
            Self::Sdma => f.write_str("sdma"),
            Self::Gda => f.write_str("gda"),
            Self::Ro(network) => write!(f, "ro-{network}"),
        }
    }
}

fn gpu_heaps() -> impl Iterator<Item = HeapKind> {
    HeapKind::ON_DEVICE.into_iter().chain([HeapKind::Pinned])
}

/// A backend on a heap, which is the host's if it has no kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Test {
    pub way: Way,
    pub heap: Option<HeapKind>,
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.way, self.heap_name())
    }
}

impl Test {
    pub fn all() -> impl Iterator<Item = Self> {
        let heaps = || [None].into_iter().chain(gpu_heaps().map(Some));
        let tests =
            WAYS.into_iter().flat_map(move |way| heaps().map(move |heap| Self { way, heap }));
        tests.filter(|test| test.way != Way::Sdma || test.heap.is_some())
    }

    /// The tests whose backend or heap is among `names`, or all if there are none.
    pub fn named(names: &[String]) -> Result<Vec<Self>> {
        let names: Vec<_> = names.iter().flat_map(|list| list.split_whitespace()).collect();
        let plain = |name: &str| name.to_lowercase().replace('_', "-");
        let is_called = |test: &Self, name: &str| {
            let (way, heap) = (test.way.to_string(), plain(&test.heap_name()));
            [&*way, way.split('-').next().unwrap_or_default(), &heap].contains(&&*plain(name))
        };
        for name in &names {
            ensure!(
                Self::all().any(|test| is_called(&test, name)),
                "no test is called {name:?}; name a backend ({}) or a heap (host, {})",
                WAYS.map(|way| way.to_string()).join(", "),
                gpu_heaps().map(|kind| kind.to_string()).collect::<Vec<_>>().join(", "),
            );
        }
        let is_wanted =
            |test: &Self| names.is_empty() || names.iter().any(|it| is_called(test, it));
        Ok(Self::all().filter(is_wanted).collect())
    }

    fn heap_name(self) -> String {
        self.heap.map_or("host".into(), |kind| kind.to_string())
    }

    pub fn is_networked(self) -> bool {
        matches!(self.way, Way::Gda | Way::Ro(_))
    }

    /// The user's settings, with those that choose this backend and heap.
    pub fn settings(self) -> oxshmem::Result<Settings> {
        let mut settings = Settings::from_variables(|name| match name {
            "OXSHMEM_TIMEOUT" => settings::from_process(name).or(Some("30".into())),
            "ROCSHMEM_HEAP_SIZE" => Some("64MiB".into()),
            _ => settings::from_process(name),
        })?;
        (settings.backend, settings.ro_network) = match self.way {
            Way::Ipc | Way::Sdma => (Some(Backend::Ipc), None),
            Way::Gda => (Some(Backend::Gda), None),
            Way::Ro(network) => (Some(Backend::Ro), Some(network)),
        };
        (settings.disable_mixed_ipc, settings.gpu_heap_kind) =
            (Some(self.is_networked()), self.heap);
        if self.heap == Some(HeapKind::Pinned) {
            // That kind needs a node's PEs on one GPU.
            settings.gpu.get_or_insert(0);
        }
        settings.sdma = Some(self.way == Way::Sdma);
        Ok(settings)
    }

    /// What this PE lacks for the test, as far as it can tell without the others.
    pub fn obstacle(self, job: &dyn Bootstrap) -> Result<Option<String>> {
        let settings = self.settings()?;
        let backend = settings.backend.expect("each test forces one");
        Ok(match (self.way, backends::examine(backend, &settings)) {
            (_, Err(why)) => Some(why),
            (Way::Sdma, _) if !cfg!(feature = "sdma") => {
                Some("this build lacks the Cargo feature `sdma`".into())
            }
            (Way::Ipc | Way::Sdma, _) if job.n_nodes() > 1 => Some("the job spans nodes".into()),
            (Way::Ro(RoNetwork::Mpi), _) if job.size() == 1 => {
                Some("it needs MPI's launcher: `mpirun -n 2 oxshmem doctor`".into())
            }
            _ => self.heap.and_then(|_| Gpu::count().err()).map(|error| error.to_string()),
        })
    }
}

/// Prints each reason once, with the tests that it kept from running.
pub fn print_missing(out: &mut dyn Write, missing: &[(Test, String)]) -> io::Result<()> {
    if !missing.is_empty() {
        writeln!(out, "\nNot run:")?;
    }
    for (index, (_, why)) in missing.iter().enumerate() {
        if missing[..index].iter().any(|(_, earlier)| earlier == why) {
            continue;
        }
        let tests: Vec<_> = missing.iter().filter(|it| it.1 == *why).map(|it| it.0).collect();
        let describe = |tests: &[Test]| {
            let (way, on_gpus) =
                (tests[0].way, tests.iter().filter(|it| it.heap.is_some()).count());
            match on_gpus == gpu_heaps().count() {
                true if tests.len() == Test::all().filter(|it| it.way == way).count() => {
                    way.to_string()
                }
                true => format!("{way} on GPU heaps"),
                false => tests.iter().map(Test::to_string).collect::<Vec<_>>().join(", "),
            }
        };
        let names: Vec<_> = tests.chunk_by(|a, b| a.way == b.way).map(describe).collect();
        writeln!(out, "  {}\n      {why}", names.join(", "))?;
    }
    Ok(())
}
