//! Which features a build has, and whether this machine can build them.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::project::root;

#[derive(Deserialize)]
struct Feature {
    define: Option<String>,
    default: bool,
    needs: Vec<String>,
    profile: String,
    #[serde(default)]
    prerequisites: Vec<Prerequisite>,
}

/// Something that must be on the machine before a build starts.
#[derive(Deserialize)]
struct Prerequisite {
    what: String,
    /// A shell command that succeeds if it is there.
    check: String,
    /// The command that gets it.
    install: String,
}

/// The contents of `features.toml`.
#[derive(Deserialize)]
pub struct Table(BTreeMap<String, Feature>);

impl Prerequisite {
    fn require(&self, user: &str) -> Result<()> {
        let Self { what, check, install } = self;
        let found = Command::new("sh").args(["-c", check]).output()?.status.success();
        ensure!(found, "{user} needs {what}; get it with `{install}`");
        Ok(())
    }
}

impl Table {
    pub fn read() -> Result<Self> {
        let text = std::fs::read_to_string(root().join("features.toml"));
        Ok(toml::from_str(&text.context("cannot read features.toml")?)?)
    }

    /// Each feature that has a name in rocSHMEM's build configuration, and that name.
    pub fn defines(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(name, it)| Some((name.as_str(), it.define.as_deref()?)))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn defaults(&self) -> impl Iterator<Item = &str> {
        self.names().filter(|&name| self.0[name].default)
    }

    /// What the feature `name` itself switches on.
    pub fn needs(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0[name].needs.iter().map(String::as_str)
    }

    /// The features of these names, and those that they bring.
    pub fn with_needs<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> BTreeSet<&str> {
        let own = |name| self.0.get_key_value(name).map(|(name, _)| name.as_str());
        let mut pending: Vec<_> = names.into_iter().filter_map(own).collect();
        let mut seen = BTreeSet::new();
        while let Some(name) = pending.pop() {
            if seen.insert(name) {
                pending.extend(self.needs(name));
            }
        }
        seen
    }

    #[cfg(test)]
    pub fn profiles(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(|feature| feature.profile.as_str())
    }

    /// The features that the profile `name` tests, with those they bring.
    pub fn of_profile(&self, name: &str) -> BTreeSet<&str> {
        self.with_needs(
            self.names().filter(|&it| name == "everything" || self.0[it].profile == name),
        )
    }

    /// The `asked` features and those they bring. Fails unless all exist and can be built here.
    pub fn check(&self, asked: &[String], with_defaults: bool) -> Result<BTreeSet<String>> {
        if let Some(name) = asked.iter().find(|&name| !self.0.contains_key(name)) {
            let known: Vec<_> = self.names().collect();
            bail!("there is no feature `{name}`; the features are {}", known.join(", "));
        }
        let defaults = self.defaults().filter(|_| with_defaults);
        let all = self.with_needs(defaults.chain(asked.iter().map(String::as_str)));
        for &name in &all {
            let user = format!("the feature `{name}`");
            self.0[name].prerequisites.iter().try_for_each(|needed| needed.require(&user))?;
        }
        Ok(all.into_iter().map(String::from).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(asked: &str) -> Result<(), String> {
        let text = r#"
            plain = { profile = "", default = true, needs = [], prerequisites = [{ what = "a", check = "true", install = "b" }] }
            outer = { profile = "", default = false, needs = ["inner"] }
            inner = { profile = "", default = false, needs = [], prerequisites = [{ what = "MPI", check = "false", install = "get mpi" }] }
        "#;
        let table: Table = toml::from_str(text).unwrap();
        table.check(&[asked.into()], true).map(drop).map_err(|error| error.to_string())
    }

    #[test]
    fn what_is_missing_is_named() {
        assert_eq!(check("plain"), Ok(()));
        assert_eq!(
            check("outer").unwrap_err(),
            "the feature `inner` needs MPI; get it with `get mpi`"
        );
        assert_eq!(
            check("x").unwrap_err(),
            "there is no feature `x`; the features are inner, outer, plain"
        );
    }
}
