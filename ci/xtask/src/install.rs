//! `cargo xtask install` and `cargo xtask dist`: the relocatable tree, and its tarball.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use oxshmem_generate::config::API_LEVEL;
use serde_json::Value;

use crate::library::{self, SONAME};
use crate::project::{VERSION, cargo, git_hash, output, root, target};
use crate::{features, rocshmem};

/// Each further name in the tree, and the file beside it that it stands for.
const LINKS: &[(&str, &str)] = &[
    ("bin/oshrun", "oxshmem"),
    ("bin/oshcc", "oxshmem"),
    ("bin/oshc++", "oxshmem"),
    ("bin/oshcxx", "oxshmem"),
    ("bin/oshfort", "oxshmem"),
    ("bin/rocshmem_info", "oxshmem"),
    ("lib/liboxshmem.so", SONAME),
    ("lib/librocshmem.so", SONAME),
];

/// What to build.
#[derive(Debug, clap::Args)]
pub struct Build {
    /// Features to add, separated by commas or spaces; features.toml lists them
    #[arg(long, short = 'F', value_name = "LIST")]
    features: Vec<String>,
    /// Leave out the default features
    #[arg(long)]
    no_default_features: bool,
}

/// Build the library and the tools, and install them
#[derive(Debug, clap::Args)]
pub struct Install {
    /// The folder that gets bin, include and lib
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
    #[command(flatten)]
    build: Build,
}

/// Pack an installed tree as a tarball, and print its path
#[derive(Debug, clap::Args)]
pub struct Dist {
    /// The folder that gets the tarball [default: target/dist]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    build: Build,
}

/// What Cargo made.
struct Products {
    features: BTreeSet<String>,
    archive: PathBuf,
    program: PathBuf,
    generated: PathBuf,
    /// The linker flags for the system libraries that the archive needs.
    native: Vec<String>,
}

impl Build {
    fn compile(&self) -> Result<Products> {
        let names = self.features.iter().flat_map(|list| list.split([',', ' ']));
        let features: Vec<_> =
            names.filter(|name| !name.is_empty()).map(str::to_lowercase).collect();
        let built = features::Table::read()?.check(&features, !self.no_default_features)?;

        let mut cargo = cargo();
        cargo.args(["build", "--profile=dist", "--message-format=json-render-diagnostics"]);
        cargo.envs(git_hash().map(|hash| ("OXSHMEM_GIT_HASH", hash)));
        cargo.args(["--package=oxshmem-bindings", "--package=oxshmem-cli"]);
        cargo.args(self.no_default_features.then_some("--no-default-features"));
        cargo.args(features.iter().map(|name| format!("--features={name}")));
        let messages = output(&mut cargo)?;
        let messages: Vec<Value> =
            messages.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;

        let path = |package: &str, pointer: &str, suffix: &str| {
            let ours = messages
                .iter()
                .filter(|it| it["package_id"].as_str().is_some_and(|id| id.contains(package)));
            let mut paths = ours.filter_map(|message| message.pointer(pointer)?.as_str());
            let found = paths.find(|path| path.ends_with(suffix)).map(PathBuf::from);
            found.with_context(|| format!("Cargo did not report {pointer} for {package}"))
        };
        let listed = |key: &'static str| {
            messages
                .iter()
                .filter_map(move |it| it[key].as_array())
                .flatten()
                .filter_map(Value::as_str)
        };
        let folders = listed("linked_paths").filter_map(|path| path.rsplit('=').next());
        let shared = listed("linked_libs").filter(|name| !name.starts_with("static"));
        let shared =
            shared.filter_map(|name| name.rsplit('=').next()).chain(["pthread", "dl", "m"]);
        Ok(Products {
            features: built,
            archive: path("oxshmem-bindings", "/filenames/0", ".a")?,
            program: path("oxshmem-cli", "/executable", "/oxshmem")?,
            generated: path("oxshmem-bindings", "/out_dir", "")?,
            native: folders
                .map(|it| format!("-L{it}"))
                .chain(shared.map(|it| format!("-l{it}")))
                .collect(),
        })
    }

    /// Lays the tree out in the empty folder `tree`, from where it will move to `prefix`.
    fn stage(&self, tree: &Path, prefix: &Path) -> Result<()> {
        let Products { features, archive, program, generated, native } = self.compile()?;
        let network = network_libraries(&native);
        let fill_in = |from: &Path, to: &Path| {
            let text = fs::read_to_string(from)?.replace("@API_LEVEL@", API_LEVEL);
            let text = text.replace("@NETWORK_LIBRARIES@", &network);
            Ok(fs::write(to, text.replace("@VERSION@", VERSION).replace("@SONAME@", SONAME))?)
        };
        mirror(&generated.join("tree"), tree, &fill_in)?;
        mirror(&root().join("bindings/package"), tree, &fill_in)?;
        for (from, to) in
            [(program, "bin/oxshmem"), (root().join("LICENSE"), "share/oxshmem/LICENSE")]
        {
            let to = tree.join(to);
            fs::create_dir_all(to.parent().expect("a file has a folder"))?;
            fs::copy(from, to)?;
        }
        let scratch = tempfile::tempdir()?;
        let device = rocshmem::stage(&features, tree, prefix, scratch.path())?;
        let symbols = generated.join("symbols.txt");
        library::link(&archive, &symbols, &native, &device, &tree.join("lib"))?;
        LINKS.iter().try_for_each(|(name, file)| Ok(symlink(file, tree.join(name))?))
    }
}

/// Those of the `native` flags that a program needs beside a static library, and no other has.
fn network_libraries(native: &[String]) -> String {
    // Build scripts also name folders of their own, which do not outlast the build.
    let is_lasting =
        |folder: &str| !Path::new(folder).starts_with(target()) && !folder.contains("/vendor/");
    let is_wanted = |flag: &&str| match flag.strip_prefix("-L") {
        Some(folder) => is_lasting(folder),
        None => !["-lpthread", "-ldl", "-lm"].contains(flag),
    };
    native.iter().map(String::as_str).filter(is_wanted).collect::<Vec<_>>().join(" ")
}

/// Makes the folders of `from` under `to`, and calls `transfer` for each file.
fn mirror(from: &Path, to: &Path, transfer: &dyn Fn(&Path, &Path) -> Result<()>) -> Result<()> {
    fs::create_dir_all(to).with_context(|| format!("cannot create {}", to.display()))?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            mirror(&from, &to, transfer)?;
        } else {
            transfer(&from, &to).with_context(|| format!("cannot write {}", to.display()))?;
        }
    }
    Ok(())
}

impl Install {
    pub fn run(self) -> Result<()> {
        let unwritable = || format!("cannot write to {}", self.prefix.display());
        fs::create_dir_all(&self.prefix).with_context(unwritable)?;
        // Renaming finished files leaves running programs their old ones, and a failed build the old tree.
        let staged = tempfile::tempdir_in(&self.prefix).with_context(unwritable)?;
        self.build.stage(staged.path(), &std::path::absolute(&self.prefix)?)?;
        mirror(staged.path(), &self.prefix, &|from, to| Ok(fs::rename(from, to)?))?;
        eprintln!(
            "Installed. Put {} first on PATH.",
            std::path::absolute(self.prefix.join("bin"))?.display()
        );
        Ok(())
    }
}

impl Dist {
    pub fn run(self) -> Result<()> {
        let name = format!("oxshmem-{VERSION}-{}-linux", std::env::consts::ARCH);
        let folder = self.output.unwrap_or_else(|| target().join("dist"));
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let staged = tempfile::tempdir()?;
        self.build.stage(&staged.path().join(&name), name.as_ref())?;
        let tarball = std::path::absolute(folder.join(format!("{name}.tar.gz")))?;
        let mut tar = Command::new("tar");
        tar.args(["--owner=0", "--group=0", "--sort=name", "-czf"]).arg(&tarball);
        output(tar.arg(&name).current_dir(staged.path()))?;
        println!("{}", tarball.display());
        Ok(())
    }
}
