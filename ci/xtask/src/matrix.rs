//! `cargo xtask matrix`: builds the features in many mixes, and runs the profiles of `ci/matrix.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::project::root;
use crate::{features, mixes};

/// Build every feature alone, in pairs and together, and run the conformance suite on each profile
#[derive(Debug, clap::Args)]
pub struct Matrix {
    /// The jobs to run [default: all]
    jobs: Vec<String>,
    /// Print the names of the jobs as JSON, and run none
    #[arg(long, conflicts_with = "jobs")]
    list: bool,
    /// Leave out the profiles that run steps of ci/test
    #[arg(long, conflicts_with_all = ["jobs", "list"])]
    beyond_steps: bool,
}

/// How far a run proves a backend, from least to most.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "kebab-case")]
enum Evidence {
    CompiledOnly,
    Modelled,
    Passed,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
enum Processor {
    Cpu,
    Nvidia,
    Amd,
}

/// Cells of the table: every mix of the three lists.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Proof {
    backends: Vec<String>,
    heaps: Vec<String>,
    on: Vec<Processor>,
    is: Evidence,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Profile {
    name: String,
    /// Steps of `ci/test --full`. With none, the suite runs on a build of this profile's features.
    #[serde(default)]
    steps: Vec<String>,
    proves: Vec<Proof>,
}

#[derive(Deserialize)]
struct Profiles {
    profile: Vec<Profile>,
}

/// The best evidence for each backend and heap, on each processor. `None` marks a failure.
#[derive(Default)]
struct Table(BTreeMap<(String, String), BTreeMap<Processor, Option<Evidence>>>);

impl Table {
    fn record(&mut self, Proof { backends, heaps, on, is }: &Proof, has_passed: bool) {
        for row in
            backends.iter().flat_map(|it| heaps.iter().map(|heap| (it.clone(), heap.clone())))
        {
            let row = self.0.entry(row).or_default();
            for &processor in on {
                let cell = row.entry(processor).or_insert(Some(*is));
                *cell = cell.filter(|_| has_passed).map(|so_far| so_far.max(*is));
            }
        }
    }

    fn markdown(&self) -> String {
        let line =
            |cells: [&str; 5]| format!("| {} |\n", cells.map(|it| format!("{it:<13}")).join(" | "));
        let rows = self.0.iter().map(|((backend, heap), row)| {
            let cell = |processor| match row.get(&processor) {
                None => "",
                Some(None) => "FAILED",
                Some(Some(Evidence::Passed)) => "passed",
                Some(Some(Evidence::Modelled)) => "modelled",
                Some(Some(Evidence::CompiledOnly)) => "compiled only",
            };
            line([
                backend,
                heap,
                cell(Processor::Cpu),
                cell(Processor::Nvidia),
                cell(Processor::Amd),
            ])
        });
        line(["Backend", "Heap", "CPU", "NVIDIA", "AMD"])
            + &line(["-------------"; 5])
            + &rows.collect::<String>()
    }
}

fn profiles() -> Result<Vec<Profile>> {
    let text = std::fs::read_to_string(root().join("ci/matrix.toml"));
    Ok(toml::from_str::<Profiles>(&text.context("cannot read ci/matrix.toml")?)?.profile)
}

/// Runs a command of `ci/test`'s kind, with the helpers of `ci/tools.sh`.
fn shell(script: &str, arguments: &[String]) -> Result<()> {
    let mut bash = Command::new("bash");
    bash.args(["-euc", &format!("source ci/tools.sh; {script}"), "bash"]).args(arguments);
    ensure!(bash.current_dir(root()).status()?.success(), "`{}` failed", arguments.join(" "));
    Ok(())
}

/// Runs Cargo with `arguments`, on a machine that can build every feature.
fn cargo(arguments: &str) -> Result<()> {
    let arguments: Vec<_> = arguments.split(' ').map(String::from).collect();
    shell("need_every_feature; cargo \"$@\"", &arguments)
}

impl Profile {
    /// Profiles share steps, so `ran` keeps whether each has passed.
    fn run(&self, table: &features::Table, ran: &mut BTreeMap<String, bool>) -> Result<()> {
        for step in &self.steps {
            let run = || shell("ci/test --full \"$@\"", std::slice::from_ref(step)).is_ok();
            ensure!(*ran.entry(step.clone()).or_insert_with(run), "the step {step} failed");
        }
        if !self.steps.is_empty() {
            return Ok(());
        }
        let list: String =
            table.of_profile(&self.name).iter().map(|name| format!(",oxshmem/{name}")).collect();
        let build = format!("test -p oxshmem-conformance --no-default-features -F cpu{list}");
        cargo(&format!("{build} --test host -- --test-threads=1"))
    }
}

/// The jobs that only build: each one's name, packages, and sets of features.
fn builds(table: &features::Table) -> [(&'static str, &'static str, Vec<BTreeSet<&str>>); 3] {
    let users = "-p oxshmem-cli -p oxshmem-bindings";
    [
        ("alone", "-p oxshmem", table.names().map(|name| [name].into()).collect()),
        ("pairs", users, mixes::pairwise_cover(table)),
        ("together", users, vec![table.names().collect()]),
    ]
}

impl Matrix {
    pub fn run(self) -> Result<()> {
        let (features, mut profiles) = (features::Table::read()?, profiles()?);
        let builds = builds(&features);
        let names = builds.iter().map(|it| it.0).chain(profiles.iter().map(|it| &*it.name));
        let names: Vec<_> = names.map(String::from).collect();
        if self.list {
            println!("{}", serde_json::to_string(&names)?);
            return Ok(());
        }
        let asked: Vec<_> = self.jobs.iter().map(|name| name.trim().to_lowercase()).collect();
        if let Some(unknown) = asked.iter().find(|name| !names.contains(name)) {
            bail!("there is no job `{unknown}`; the jobs are {}", names.join(", "));
        }
        let is_asked = |name: &str| asked.is_empty() || asked.iter().any(|it| it == name);
        profiles.retain(|it| is_asked(&it.name) && (it.steps.is_empty() || !self.beyond_steps));

        let (mut table, mut failures) = (Table::default(), Vec::new());
        let mut note = |name: &str, outcome: Result<()>| {
            outcome.map_err(|error| failures.push(format!("{name}: {error:#}"))).is_ok()
        };
        for (name, packages, sets) in builds.iter().filter(|it| is_asked(it.0)) {
            for (index, set) in sets.iter().enumerate() {
                let list = set.iter().copied().collect::<Vec<_>>().join(",");
                eprintln!("== {name}, {} of {}: {list}", index + 1, sets.len());
                let build = format!("build {packages} --no-default-features --features={list}");
                note(name, cargo(&build));
            }
        }
        let mut ran = BTreeMap::new();
        for profile in &profiles {
            eprintln!("== profile {}", profile.name);
            let has_passed = note(&profile.name, profile.run(&features, &mut ran));
            profile.proves.iter().for_each(|proof| table.record(proof, has_passed));
        }
        if !profiles.is_empty() {
            print!("{}", table.markdown());
        }
        ensure!(failures.is_empty(), "these failed:\n{}", failures.join("\n"));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn profiles_features_and_steps_name_each_other() {
        let (features, profiles) = (features::Table::read().unwrap(), profiles().unwrap());
        let tested: BTreeSet<_> = features.profiles().collect();
        let known: BTreeSet<_> = profiles.iter().map(|profile| &*profile.name).collect();
        assert_eq!(tested.difference(&known).collect::<Vec<_>>(), [&""; 0]);
        for profile in &profiles {
            for step in &profile.steps {
                assert!(root().join(format!("ci/steps/{step}.sh")).exists(), "no step {step}");
            }
            for name in profile.proves.iter().flat_map(|it| it.backends.iter().chain(&it.heaps)) {
                let is_known = |it: &str| it.trim_start_matches("heap-") == name;
                assert!(name == "host" || features.names().any(is_known), "no feature {name}");
            }
        }
    }

    #[test]
    fn a_cell_has_the_best_evidence_unless_a_run_failed() {
        let proof = |backend: &str, is| Proof {
            backends: vec![backend.into()],
            heaps: vec!["host".into()],
            on: vec![Processor::Cpu],
            is,
        };
        let mut table = Table::default();
        table.record(&proof("ipc", Evidence::Passed), true);
        table.record(&proof("ipc", Evidence::Modelled), true);
        table.record(&proof("ro", Evidence::Modelled), false);
        table.record(&proof("ro", Evidence::Passed), true);
        let rows: Vec<_> = table.markdown().lines().skip(2).map(|it| it.replace(' ', "")).collect();
        assert_eq!(rows, ["|ipc|host|passed|||", "|ro|host|FAILED|||"]);
    }
}
