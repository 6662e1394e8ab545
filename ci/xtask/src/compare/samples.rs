//! Reads logs. A line `== COMMAND` names a job, and each line after it that has a time is a row.

/// The labels of the jobs of `ci/gpu`, which are known by their commands.
pub const GPU_RUST: &str = "Rust";
pub const GPU_RUST_FAR: &str = "Rust, network";
pub const GPU_CXX: &str = "C++";
pub const GPU_CXX_FAR: &str = "C++, network";
pub const GPU_STREAMS: &str = "Rust streams";
pub const NVSHMEM: &str = "NVSHMEM";

const SIZE_UNITS: [(&str, f64); 4] =
    [("B", 1.0), ("KiB", 1024.0), ("MiB", 1048576.0), ("GiB", 1073741824.0)];
const TIME_UNITS: [(&str, f64); 5] =
    [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9)];

/// What was timed. Cases that have their size in their name have no `bytes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Case {
    pub n_pes: usize,
    pub name: String,
    pub bytes: Option<usize>,
}

struct Sample {
    label: String,
    case: Case,
    nanoseconds: f64,
}

#[derive(Default)]
pub struct Samples(Vec<Sample>);

/// The label and the number of PEs of a job.
fn job(command: &str) -> Option<(&str, usize)> {
    let n_pes = command.split_once("-n ")?.1.split_whitespace().next()?.parse().ok()?;
    let label = match command.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((label, _)) => label,
        None if command.ends_with("--network-code") => GPU_RUST_FAR,
        None if command.starts_with("oxshmem bench") => GPU_RUST,
        None if command.contains("nvshmem") => NVSHMEM,
        None if command.contains("test-calls") => GPU_STREAMS,
        None if command.contains("rocshmem-one-node") => GPU_CXX,
        None if command.contains("rocshmem-bench") => GPU_CXX_FAR,
        None => return None,
    };
    Some((label, n_pes))
}

/// The first number with one of `units` in `words`, and the words before it.
fn quantity<'a, 'b>(words: &'a [&'b str], units: &[(&str, f64)]) -> Option<(&'a [&'b str], f64)> {
    (0..words.len()).find_map(|at| {
        units.iter().find_map(|(unit, scale)| {
            let is_next = words.get(at + 1) == Some(unit);
            let number = if is_next { words[at] } else { words[at].strip_suffix(unit)? };
            Some((&words[..at], number.parse::<f64>().ok()? * scale))
        })
    })
}

fn row(line: &str, n_pes: usize) -> Option<(Case, f64)> {
    let words: Vec<_> = line.split_whitespace().collect();
    let words = if words.get(1) == Some(&"PEs") { &words[2..] } else { &words };
    let (words, nanoseconds) = quantity(words, &TIME_UNITS)?;
    let sized = quantity(words, &SIZE_UNITS);
    let name = sized.map_or(words, |(name, _)| name).join(" ");
    let bytes = sized.map(|(_, bytes)| bytes as usize);
    (!name.is_empty()).then_some((Case { n_pes, name, bytes }, nanoseconds))
}

impl Samples {
    /// Adds the rows of `log`, and returns how many there are.
    pub fn read(&mut self, log: &str) -> usize {
        let (before, mut current) = (self.0.len(), None);
        for line in log.lines() {
            if let Some(command) = line.strip_prefix("== ") {
                current = job(command);
            } else if let Some((label, n_pes)) = current
                && let Some((case, nanoseconds)) = row(line, n_pes)
            {
                self.0.push(Sample { label: label.into(), case, nanoseconds });
            }
        }
        self.0.len() - before
    }

    /// The cases that any of `labels` has, in the order in which they ran.
    pub fn cases(&self, labels: &[&str]) -> Vec<&Case> {
        let mut cases = Vec::new();
        for Sample { case, .. } in self.0.iter().filter(|it| labels.contains(&&*it.label)) {
            cases.extend((!cases.contains(&case)).then_some(case));
        }
        cases
    }

    /// The median time in nanoseconds; of two in the middle, the lower.
    pub fn median(&self, label: &str, case: &Case) -> Option<f64> {
        let samples = self.0.iter().filter(|it| it.label == label && it.case == *case);
        let mut times: Vec<_> = samples.map(|it| it.nanoseconds).collect();
        times.sort_by(f64::total_cmp);
        times.get(times.len().saturating_sub(1) / 2).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = "\
== nvcc -O3 nvshmem.cu -o nvshmem-bench
ptxas took 3 s
== oxshmem bench --device gpu -n 4 --sizes 8,4096
4 PEs on NVIDIA H100 80GB HBM3; every result is verified
case              size         time      GB/s
put           64.0 KiB       1.25µs     51.85\r
== 7 s
== oxshmem run --mps first -n 4 nvshmem-bench 8,4096 /tmp/id
put              65536 B       1400.0 ns     46.81 GB/s
== oxshmem run -n 8 test-calls --ignored timings
8 PEs stream bf16 sum             8 B     3.5 us
test result: ok. 1 passed; 0 failed
== [plain C] -n 2
g_8B\t9.0\tns
g_8B\t1.5\tns
g_8B\t2.0\tns
";

    #[test]
    fn every_benchmarks_rows_are_read() {
        let mut samples = Samples::default();
        assert_eq!(samples.read(LOG), 6);
        let time = |label, n_pes, name: &str, bytes| {
            samples.median(label, &Case { n_pes, name: name.into(), bytes })
        };
        assert_eq!(time(GPU_RUST, 4, "put", Some(65536)), Some(1250.0));
        assert_eq!(time(NVSHMEM, 4, "put", Some(65536)), Some(1400.0));
        assert_eq!(time(GPU_STREAMS, 8, "stream bf16 sum", Some(8)), Some(3500.0));
        assert_eq!(time("plain C", 2, "g_8B", None), Some(2.0));
        assert_eq!(time(NVSHMEM, 2, "put", Some(65536)), None);
    }
}
