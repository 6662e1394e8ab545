//! The tables of `docs/performance.md`, as Markdown.

use super::gpu_tables;
use super::jobs::*;
use super::samples::{Case, Samples};

pub type Row = Vec<String>;

/// Three digits, in the unit that suits.
pub fn time(nanoseconds: f64) -> String {
    let units = [("ms", 1e6), ("µs", 1e3)];
    let (unit, scale) =
        units.into_iter().find(|(_, scale)| nanoseconds >= *scale).unwrap_or(("ns", 1.0));
    let value = nanoseconds / scale;
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0 && scale > 1.0);
    format!("{value:.decimals$} {unit}")
}

pub fn size(bytes: usize) -> String {
    let units = [("MiB", 1 << 20), ("KiB", 1 << 10)];
    let whole = units.into_iter().find(|(_, scale)| bytes > 0 && bytes.is_multiple_of(*scale));
    let (unit, scale) = whole.unwrap_or(("B", 1));
    format!("{} {unit}", bytes / scale)
}

pub fn title(case: &Case) -> String {
    let bytes = case.bytes.filter(|&bytes| bytes > 0);
    format!("`{}`{}", case.name, bytes.map_or(String::new(), |bytes| format!(", {}", size(bytes))))
}

pub fn ratio(value: Option<f64>) -> String {
    value.map_or(String::new(), |value| format!("{value:.2}"))
}

pub fn geometric_mean(values: &[f64]) -> Option<f64> {
    let logarithms: f64 = values.iter().map(|value| value.ln()).sum();
    (!values.is_empty()).then(|| (logarithms / values.len() as f64).exp())
}

/// The cases of a list that was given to `sweep.c`.
fn listed(n_pes: usize, list: &str) -> impl Iterator<Item = Case> {
    let cases = list.split_whitespace().filter_map(|case| case.split_once(':'));
    cases.map(move |(name, bytes)| Case { n_pes, name: name.into(), bytes: bytes.parse().ok() })
}

/// The table, unless no row has a figure.
pub fn markdown(headings: &[&[&str]], rows: impl IntoIterator<Item = Row>) -> Option<String> {
    let has_figure = |row: &Row| row[1..].iter().any(|cell| !cell.is_empty());
    let line = |row: Row| format!("| {} |\n", row.join(" | "));
    let body: String = rows.into_iter().filter(has_figure).map(line).collect();
    let headings = headings.concat();
    let rule = "--:|".repeat(headings.len() - 1);
    (!body.is_empty()).then(|| format!("| {} |\n|---|{rule}\n{body}", headings.join(" | ")))
}

impl Samples {
    pub fn row(&self, title: String, case: &Case, labels: &[&str]) -> Row {
        let cell = |label: &&str| self.median(label, case).map(time).unwrap_or_default();
        [title].into_iter().chain(labels.iter().map(cell)).collect()
    }

    /// The time of the fastest of `labels`.
    fn best(&self, labels: &[&str], case: &Case) -> Option<f64> {
        labels.iter().filter_map(|label| self.median(label, case)).reduce(f64::min)
    }

    /// How many times as long the best of `theirs` takes as the best of `ours`.
    pub fn lead(&self, ours: &[&str], theirs: &[&str], case: &Case) -> Option<f64> {
        Some(self.best(theirs, case)? / self.best(ours, case)?)
    }

    /// A row with the times of both sides, and the lead of `ours`.
    fn contest(&self, title: String, case: &Case, ours: &[&str], theirs: &[&str]) -> Row {
        let mut row = self.row(title, case, &[ours, theirs].concat());
        row.push(ratio(self.lead(ours, theirs, case)));
        row
    }

    /// The cases of `shmem_bench.c`.
    fn named_cases(&self, n_pes: usize) -> impl Iterator<Item = &Case> {
        let is_one = move |case: &&Case| case.n_pes == n_pes && case.name.contains('_');
        self.cases(&[OURS]).into_iter().filter(is_one)
    }
}

const PEERS: &[&str] = &[OSHMEM, MPI];
const LEAD: &[&str] = &["Best peer / oxshmem"];

fn calls(samples: &Samples) -> Option<String> {
    let labels = [OURS, STATIC, PLAIN, PLAIN_SHARED, OSHMEM, MPI];
    let row = |case| {
        [samples.row(title(case), case, &labels), vec![ratio(samples.lead(&[OURS], PEERS, case))]]
            .concat()
    };
    let mean = |theirs: &[&str]| {
        let leads = samples.named_cases(2).filter_map(|case| samples.lead(&[OURS], theirs, case));
        ratio(geometric_mean(&leads.collect::<Vec<_>>()))
    };
    let means = labels.iter().map(|label| mean(&[label])).chain([mean(PEERS)]);
    let means = ["**Geometric mean, over oxshmem's**".into()].into_iter().chain(means).collect();
    markdown(&[&["Case"], &labels, LEAD], samples.named_cases(2).map(row).chain([means]))
}

fn interfaces(samples: &Samples) -> Option<String> {
    samples.cases(&[FORTRAN]).first()?;
    let row = |case| samples.row(title(&case), &case, &[OURS, RUST, FORTRAN, CXX]);
    markdown(
        &[&["Case", "C", "Rust", "Fortran", "rocSHMEM's C++"]],
        listed(2, INTERFACE_CASES).map(row),
    )
}

fn types(samples: &Samples) -> Option<String> {
    let row = |name| {
        let cell = |operator| {
            let case =
                Case { n_pes: 2, name: format!("{operator}-{name}"), bytes: Some(TYPED_BYTES) };
            let times = [samples.best(&[OURS, CXX], &case), samples.best(PEERS, &case)];
            times.into_iter().map_while(|it| it.map(time)).collect::<Vec<_>>().join(" / ")
        };
        [format!("`{name}`")].into_iter().chain(OPERATORS.map(cell)).collect()
    };
    markdown(&[&["Type"], &OPERATORS], TYPES.map(row))
}

pub fn with_pes(case: &Case) -> String {
    format!("{}, {} PE{}", title(case), case.n_pes, if case.n_pes == 1 { "" } else { "s" })
}

fn shapes(samples: &Samples) -> Option<String> {
    let cases = SHAPES.into_iter().flat_map(|(n_pes, list)| listed(n_pes, list));
    let labels = [OURS, ACTIVE_SETS, OSHMEM];
    markdown(&[&["Case"], &labels], cases.map(|case| samples.row(with_pes(&case), &case, &labels)))
}

fn crowded(samples: &Samples) -> Option<String> {
    let cases = CROWDS.into_iter().flat_map(|n_pes| samples.named_cases(n_pes));
    let row = |case| samples.contest(with_pes(case), case, &[OURS], PEERS);
    markdown(&[&["Case", OURS], PEERS, LEAD], cases.map(row))
}

fn sort(samples: &Samples) -> Option<String> {
    let labels = [OURS, OSHMEM, OURS_TCP, OSHMEM_TCP];
    let cases = samples.cases(&labels);
    let row = |keys: &str| {
        let case =
            cases.iter().find(|case| case.name.contains(&format!(", {keys} to a message")))?;
        Some(samples.row(keys.into(), case, &labels))
    };
    markdown(&[&["Keys in a message"], &labels], KEYS_PER_MESSAGE.into_iter().filter_map(row))
}

/// The name and the text of each table that `samples` has figures for.
pub fn all(samples: &Samples) -> Vec<(&'static str, String)> {
    let tables = [
        ("calls", calls(samples)),
        ("interfaces", interfaces(samples)),
        ("types", types(samples)),
        ("shapes", shapes(samples)),
        ("crowded", crowded(samples)),
        ("sort", sort(samples)),
        ("gpu-calls", gpu_tables::calls(samples)),
        ("gpu-collectives", gpu_tables::collectives(samples)),
        ("gpu-languages", gpu_tables::languages(samples)),
        ("gpu-streams", gpu_tables::streams(samples)),
        ("rust-streams", gpu_tables::rust_streams(samples)),
    ];
    tables.into_iter().filter_map(|(name, table)| Some((name, table?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn means_cover_the_cases_that_both_sides_have() {
        let mut samples = Samples::default();
        samples.read(
            "== [oxshmem] -n 2\na_ 10 ns\nb_ 1000 ns\nc_ 5 ns\n\
             == [OSHMEM] -n 2\na_ 20 ns\nb_ 8000 ns\n== [MPI] -n 2\nb_ 500 ns\n",
        );
        let [("calls", table)] = &all(&samples)[..] else { panic!("there is one table") };
        assert!(
            table.contains("| `b_` | 1.00 µs |  |  |  | 8.00 µs | 500 ns | 0.50 |\n"),
            "{table}"
        );
        assert!(table.ends_with("| 1.00 |  |  |  | 4.00 | 0.50 | 1.00 |\n"), "{table}");
    }
}
