//! The tables of kernels and stream calls.

use super::samples::*;
use super::tables::{Row, geometric_mean, markdown, ratio, size, title, with_pes};

const OURS: [&str; 4] = [GPU_RUST, GPU_RUST_FAR, GPU_CXX, GPU_CXX_FAR];
const COLLECTIVES: [&str; 6] =
    ["barrier", "sync", "broadcast", "allreduce", "fcollect", "alltoall"];
const STREAMED: [&str; 4] =
    ["stream-barrier", "stream-broadcast", "stream-allreduce", "stream-alltoall"];

/// Three digits, without the unit.
fn microseconds(nanoseconds: f64) -> String {
    let value = nanoseconds / 1e3;
    format!("{value:.*}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

/// Calls between two PEs.
pub fn calls(samples: &Samples) -> Option<String> {
    let has_two_ends = |name: &str| !COLLECTIVES.contains(&name) && !STREAMED.contains(&name);
    let mut cases = samples.cases(&[GPU_CXX_FAR]);
    cases.retain(|it| it.n_pes == 2 && has_two_ends(&it.name) && !it.name.starts_with("floor"));
    let labels = [&OURS[..], &[NVSHMEM]].concat();
    let row = |case| {
        let leads = [GPU_RUST, GPU_CXX_FAR].map(|ours| samples.lead(&[ours], &[NVSHMEM], case));
        [samples.row(title(case), case, &labels), leads.map(ratio).into()].concat()
    };
    let leads = ["NVSHMEM / Rust", "NVSHMEM / C++, network"];
    markdown(&[&["Case"], &labels, &leads], cases.into_iter().map(row))
}

/// A row for each of `names` and number of PEs, and a column for each size. A case without a size
/// is in the first.
fn by_size(
    samples: &Samples,
    names: &[&str],
    times: impl Fn(&Case) -> Vec<Option<f64>>,
) -> Option<String> {
    let mut cases = samples.cases(&[GPU_CXX_FAR]);
    cases.retain(|case| names.contains(&&*case.name));
    cases.sort_by_key(|case| (names.iter().position(|name| *name == case.name), case.n_pes));
    let mut sizes: Vec<_> = cases.iter().filter_map(|it| it.bytes.filter(|&it| it > 0)).collect();
    sizes.sort();
    sizes.dedup();
    let row = |cases: &[&Case]| -> Row {
        let cell = |bytes: &usize| {
            let case = cases.iter().find(|it| it.bytes.max(sizes.first().copied()) == Some(*bytes));
            let times = case.map_or(Vec::new(), |case| times(case));
            let times = times.into_iter().map(|it| it.map_or("–".into(), microseconds));
            times.collect::<Vec<_>>().join(" / ")
        };
        let name = with_pes(&Case { bytes: None, ..cases[0].clone() });
        [name].into_iter().chain(sizes.iter().map(cell)).collect()
    };
    let headings: Vec<_> = sizes.iter().map(|&bytes| size(bytes)).collect();
    let rows = cases.chunk_by(|a, b| (&a.name, a.n_pes) == (&b.name, b.n_pes)).map(row);
    markdown(&[&["Case"], &Vec::from_iter(headings.iter().map(String::as_str))], rows)
}

pub fn collectives(samples: &Samples) -> Option<String> {
    let labels = [GPU_RUST, GPU_CXX_FAR, NVSHMEM];
    by_size(samples, &COLLECTIVES, |case| labels.map(|it| samples.median(it, case)).into())
}

/// The floor comes last, where there is one.
pub fn streams(samples: &Samples) -> Option<String> {
    by_size(samples, &STREAMED, |case| {
        let floor = Case { name: case.name.replace("stream", "floor"), ..case.clone() };
        let times = [GPU_CXX_FAR, NVSHMEM].map(|label| samples.median(label, case));
        times.into_iter().chain(samples.median(GPU_CXX_FAR, &floor).map(Some)).collect()
    })
}

/// C++'s time over Rust's for each call: the mean and the worst of all sizes and numbers of PEs.
pub fn languages(samples: &Samples) -> Option<String> {
    let pairs = [(GPU_CXX, GPU_RUST), (GPU_CXX_FAR, GPU_RUST_FAR), (GPU_CXX_FAR, GPU_RUST)];
    let mut cases = samples.cases(&[GPU_RUST]);
    cases.sort_by_key(|case| &case.name);
    let row = |cases: &[&Case]| -> Row {
        let cell = |(cxx, rust)| {
            let ratios = cases.iter().filter_map(|case| samples.lead(&[rust], &[cxx], case));
            let ratios: Vec<_> = ratios.collect();
            let worst = ratios.iter().copied().reduce(f64::max)?;
            Some(format!("{} ({worst:.2})", ratio(geometric_mean(&ratios))))
        };
        let cells = pairs.map(|pair| cell(pair).unwrap_or_default());
        [format!("`{}`", cases[0].name)].into_iter().chain(cells).collect()
    };
    let headings = ["Call", "Neither has the network's code", "Both have it", "Only C++ has it"];
    markdown(&[&headings], cases.chunk_by(|a, b| a.name == b.name).map(row))
}

pub fn rust_streams(samples: &Samples) -> Option<String> {
    let row = |case| samples.row(with_pes(case), case, &[GPU_STREAMS]);
    markdown(&[&["Case", "Rust"]], samples.cases(&[GPU_STREAMS]).into_iter().map(row))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> Samples {
        let mut samples = Samples::default();
        samples.read(
            "== oxshmem bench --device gpu -n 2\nput 8 B 100 ns\nput 1 KiB 100 ns\nbarrier 0 B 1 us\n\
             == oxshmem bench --device gpu -n 2 --network-code\nput 8 B 200 ns\n\
             == oxshmem run -n 2 rocshmem-one-node 8\nput 8 B 50 ns\nput 1024 B 200 ns\n\
             == oxshmem run -n 2 rocshmem-bench 8\nput 8 B 150 ns\nbarrier 0 B 1100 ns\n\
             allreduce 8 B 900 ns\nallreduce 1024 B 12345 ns\n\
             stream-alltoall 8 B 5 us\nfloor-alltoall 8 B 4 us\n\
             == oxshmem run -n 2 nvshmem-bench 8\nput 8 B 300 ns\nbarrier 0 B 2500 ns\n",
        );
        samples
    }

    fn rows(table: Option<String>) -> Vec<String> {
        table.unwrap().lines().skip(2).map(String::from).collect()
    }

    #[test]
    fn each_program_has_its_own_place() {
        assert_eq!(
            rows(calls(&samples())),
            ["| `put`, 8 B | 100 ns | 200 ns | 50.0 ns | 150 ns | 300 ns | 3.00 | 2.00 |"]
        );
        assert_eq!(
            rows(collectives(&samples())),
            [
                "| `barrier`, 2 PEs | 1.00 / 1.10 / 2.50 |  |",
                "| `allreduce`, 2 PEs | – / 0.90 / – | – / 12.3 / – |"
            ]
        );
        assert_eq!(rows(streams(&samples())), ["| `stream-alltoall`, 2 PEs | 5.00 / – / 4.00 |"]);
    }

    #[test]
    fn languages_are_compared_over_the_cases_that_both_have() {
        assert_eq!(
            rows(languages(&samples())),
            [
                "| `barrier` |  |  | 1.10 (1.10) |",
                "| `put` | 1.00 (2.00) | 0.75 (0.75) | 1.50 (1.50) |"
            ]
        );
    }
}
