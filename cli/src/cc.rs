//! `oxshmem cc`, also called `oshcc`, `oshc++` and `oshfort`: a compiler with our flags added.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true, arg_required_else_help = true)]
pub struct Arguments {
    /// The language, which chooses the compiler: OXSHMEM_CC, OXSHMEM_CXX, OXSHMEM_FC,
    /// OXSHMEM_NVCC or OXSHMEM_HIPCC. An input that ends in .cu or .hip chooses cuda or hip
    #[arg(long, value_enum, default_value = "c")]
    language: Language,
    /// The compiler's arguments. -static-liboxshmem links the library statically; --showme,
    /// --showme:compile and --showme:link print the command or the flags
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Language {
    C,
    #[value(name = "c++")]
    Cxx,
    Fortran,
    Cuda,
    Hip,
}

impl Language {
    /// The variable that names the compiler, and the compiler when it is not set.
    fn compiler(self) -> (&'static str, &'static str) {
        match self {
            Self::C => ("OXSHMEM_CC", "cc"),
            Self::Cxx => ("OXSHMEM_CXX", "c++"),
            Self::Fortran => ("OXSHMEM_FC", "gfortran"),
            Self::Cuda => ("OXSHMEM_NVCC", "nvcc"),
            Self::Hip => ("OXSHMEM_HIPCC", "hipcc"),
        }
    }
}

const STOPS_BEFORE_LINKING: &[&str] = &["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only", "-r"];
const NVCC_STOPS_BEFORE_LINKING: &[&str] = &[
    "--compile",
    "-dc",
    "--device-c",
    "-dw",
    "--device-w",
    "-dlink",
    "--device-link",
    "-ptx",
    "--ptx",
    "-cubin",
    "--cubin",
    "-fatbin",
    "--fatbin",
    "-lib",
    "--lib",
];
const STATIC_LIBRARY: &str = "-static-liboxshmem";
const SHOW_COMMAND: &[&str] = &["--showme", "-showme", "-show"];
const SHOW_COMPILE: &[&str] = &["--showme:compile", "-showme:compile"];
const SHOW_LINK: &[&str] = &["--showme:link", "-showme:link"];

fn joined(flag: &str, path: PathBuf) -> OsString {
    [OsStr::new(flag), path.as_os_str()].into_iter().collect()
}

/// The installed tree that this program is in, wherever it has been moved.
pub fn prefix() -> Result<PathBuf> {
    let program = std::env::current_exe().context("cannot find this program's own path")?;
    let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
    ensure!(
        prefix.join("include/shmem.h").exists(),
        "{} is not in an installed tree; make one with `cargo xtask install --prefix DIR`",
        program.display()
    );
    Ok(prefix.into())
}

impl Arguments {
    fn has(&self, flags: &[&str]) -> bool {
        self.arguments.iter().any(|argument| flags.iter().any(|flag| argument == flag))
    }

    /// The language that was asked for, unless that is the host's and an input is a GPU's.
    fn language_of_inputs(&self) -> Language {
        let has = |kind: &str| {
            self.arguments.iter().any(|it| Path::new(it).extension() == Some(kind.as_ref()))
        };
        match self.language {
            Language::C | Language::Cxx if has("cu") => Language::Cuda,
            Language::C | Language::Cxx if has("hip") => Language::Hip,
            language => language,
        }
    }

    /// With no input, as in `oshcc -v`, a library would make the compiler try to link.
    fn links(&self) -> bool {
        let is_input = |argument: &OsString| {
            let text = argument.as_encoded_bytes();
            text == b"-" || !text.starts_with(b"-") || text.starts_with(b"-l")
        };
        !self.has(STOPS_BEFORE_LINKING)
            && (self.language != Language::Cuda || !self.has(NVCC_STOPS_BEFORE_LINKING))
            && (self.has(SHOW_COMMAND) || self.arguments.iter().any(is_input))
    }

    fn compile_flags(&self, prefix: &Path, compiler: &str) -> Vec<OsString> {
        // Programs written for other wrappers count on the POSIX declarations that this turns on.
        let mut flags = vec![];
        flags.extend((self.language != Language::Cuda).then(|| "-pthread".into()));
        // As in HIP, a kernel that states no launch bounds then fits a block of 1024 threads.
        let has_limit =
            self.arguments.iter().any(|it| it.to_string_lossy().contains("-maxrregcount"));
        flags.extend(
            (self.language == Language::Cuda && !has_limit).then(|| "-maxrregcount=64".into()),
        );
        // The device code is in an archive.
        flags.extend((self.language == Language::Hip).then(|| "-fgpu-rdc".into()));
        if self.language == Language::Fortran && compiler.contains("gfortran") {
            // `shpalloc` needs Cray pointers, and one routine takes buffers of many types.
            flags.extend(["-fcray-pointer", "-fallow-argument-mismatch"].map(OsString::from));
            // As `shmem.h` does for C, this saves each call a jump.
            flags.push("-fno-plt".into());
            // Otherwise -Wall reports each name of `shmem.fh` that a program unit does not use.
            flags.extend(["-Wno-unused-variable", "-Wno-unused-parameter"].map(OsString::from));
        }
        flags.push(joined("-I", prefix.join("include")));
        flags
    }

    fn link_flags(&self, prefix: &Path) -> Vec<OsString> {
        let lib = prefix.join("lib");
        let mut flags = vec![joined("-L", lib.clone())];
        if self.has(&["-fno-underscoring"]) {
            flags.push(joined("@", lib.join("oxshmem/no-underscoring.flags")));
        }
        let all_static = self.has(&["-static", "--static", "-static-pie"]);
        if all_static {
            flags.extend(["-T".into(), lib.join("oxshmem/static.ld").into()]);
        }
        if self.language == Language::Hip {
            flags.extend(["-fgpu-rdc", "--hip-link", "-l:librocshmem.a"].map(OsString::from));
            flags.extend(network_libraries(&lib));
        } else if all_static || self.has(&[STATIC_LIBRARY]) {
            flags.push("-l:liboxshmem.a".into());
            flags.extend(network_libraries(&lib));
        } else if self.language == Language::Cuda
            || lib.as_os_str().as_encoded_bytes().contains(&b',')
        {
            // nvcc has no `-Wl`, which would also split the path.
            flags.extend(["-Xlinker".into(), joined("-rpath=", lib), "-loxshmem".into()]);
        } else {
            flags.extend([joined("-Wl,-rpath,", lib), "-loxshmem".into()]);
        }
        // The static library needs these, and makefiles written for other wrappers count on them.
        flags.extend(["-lpthread", "-ldl", "-lm"].map(OsString::from));
        flags
    }
}

/// What the static libraries need of MPI and libibverbs, if they were built with either.
fn network_libraries(lib: &Path) -> Vec<OsString> {
    let flags = std::fs::read_to_string(lib.join("oxshmem/network-libraries")).unwrap_or_default();
    flags.split_whitespace().map(OsString::from).collect()
}

fn show(words: &[OsString]) -> ExitCode {
    println!("{}", words.join(OsStr::new(" ")).display());
    ExitCode::SUCCESS
}

/// Replaces this process with the compiler, or prints what that would run.
pub fn run(mut arguments: Arguments) -> Result<ExitCode> {
    let prefix = prefix()?;
    arguments.language = arguments.language_of_inputs();
    let (variable, default) = arguments.language.compiler();
    let chosen = std::env::var(variable).ok().filter(|value| !value.trim().is_empty());
    let compiler = chosen.as_deref().unwrap_or(default);
    // A build may name a GPU's compiler as its C++ compiler.
    for language in [Language::Cuda, Language::Hip] {
        if compiler.split_whitespace().any(|word| word.ends_with(language.compiler().1)) {
            arguments.language = language;
        }
    }
    let (compile, link) =
        (arguments.compile_flags(&prefix, compiler), arguments.link_flags(&prefix));
    if arguments.has(SHOW_COMPILE) {
        return Ok(show(&compile));
    }
    if arguments.has(SHOW_LINK) {
        return Ok(show(&link));
    }

    // As with make's CC, the value may be a command such as `ccache gcc`.
    let mut words: Vec<OsString> = match Path::new(compiler).is_file() {
        true => vec![compiler.into()],
        false => compiler.split_whitespace().map(OsString::from).collect(),
    };
    let is_ours =
        |word: &OsString| word == STATIC_LIBRARY || SHOW_COMMAND.iter().any(|flag| word == flag);
    words.extend(compile);
    words.extend(arguments.arguments.iter().filter(|word| !is_ours(word)).cloned());
    if arguments.links() {
        words.extend(link);
    }
    if arguments.has(SHOW_COMMAND) {
        return Ok(show(&words));
    }
    // A wrapper that names itself as the compiler would otherwise run for ever.
    let error = Command::new(&words[0]).args(&words[1..]).env_remove(variable).exec();
    Err(error).with_context(|| {
        format!("cannot run `{compiler}`; install it, or name another in {variable}")
    })
}
