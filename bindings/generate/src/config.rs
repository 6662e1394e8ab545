//! rocSHMEM's build configuration, as `rocshmem_config.h` has it and `oxshmem info` shows it.

/// The version of rocSHMEM whose API this is. Programs gate on it.
pub const API_LEVEL: &str = "3.7.0";
/// The GPUs that a build with `hip` has device code for.
pub const AMD_TARGETS: [&str; 5] = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"];
/// The features that the vendor string lists.
const BACKENDS: [&str; 4] = ["gda", "ro", "ipc", "sdma"];

/// One build of oxshmem.
pub struct Configuration<'a> {
    /// Whether it has the feature of this name.
    pub has: &'a dyn Fn(&str) -> bool,
    /// The commit that it was made from, if known.
    pub git_hash: Option<&'a str>,
    /// Where it is installed.
    pub prefix: &'a str,
}

impl Configuration<'_> {
    /// The defines that follow from the features, and whether each is set. `USE_SINGLE_NODE` is
    /// one, since features only add.
    pub fn derived(&self) -> [(&'static str, bool); 3] {
        let has = self.has;
        [
            ("USE_SINGLE_NODE", !has("ro") && !has("gda")),
            ("HAVE_DEVICE_MALLOC_UNCACHED", has("hip")),
            ("HAVE_AMDSMI_GPU_FABRIC_INFO", has("hip") && has("heap-vmm-fabric")),
        ]
    }

    /// The defines that have a value, and each value as C spells it.
    pub fn values(&self) -> Vec<(String, String)> {
        let has = self.has;
        let backends: Vec<_> = BACKENDS.into_iter().filter(|name| has(name)).collect();
        let (version, backends) = (env!("CARGO_PKG_VERSION"), backends.join("+").to_uppercase());
        let amd = AMD_TARGETS.into_iter().filter(|_| has("hip"));
        let targets: Vec<_> = amd.chain(has("cuda").then_some("ptx")).collect();
        let numbers = ["MAJOR", "MINOR", "PATCH"].into_iter().zip(API_LEVEL.split('.'));
        let numbers =
            numbers.map(|(part, it)| (format!("ROCSHMEM_VENDOR_{part}_VERSION"), it.into()));
        let texts = [
            ("VERSION", API_LEVEL),
            ("VENDOR_STRING", &format!("oxshmem_v{version}_{backends}")),
            ("GIT_HASH", self.git_hash.unwrap_or("unknown")),
            ("INSTALL_PREFIX", self.prefix),
            ("OFFLOAD_TARGETS", &targets.join(";")),
            ("BUILD_TYPE", "Release"),
        ];
        numbers
            .chain(texts.map(|(name, text)| (format!("ROCSHMEM_{name}"), format!("{text:?}"))))
            .collect()
    }

    /// The header of the build called `build`. `switches` has each feature that has a define, and
    /// that define.
    pub fn header<'a>(
        &self,
        switches: impl Iterator<Item = (&'a str, &'a str)>,
        build: &str,
    ) -> String {
        let runtimes = [("cuda", "OXSHMEM_HAS_CUDA"), ("hip", "OXSHMEM_HAS_HIP")];
        let switches = switches.filter(|it| self.derived().iter().all(|derived| derived.0 != it.1));
        let switches = switches.chain(runtimes).map(|(name, define)| (define, (self.has)(name)));
        let switches = switches.chain(self.derived()).map(|(define, is_on)| match is_on {
            true => format!("#define {define}\n"),
            false => format!("/* #undef {define} */\n"),
        });
        let values =
            self.values().into_iter().map(|(name, value)| format!("#define {name} {value}\n"));
        format!(
            "/* What this build of oxshmem has. */
#ifndef OXSHMEM_ROCSHMEM_CONFIG_H
#define OXSHMEM_ROCSHMEM_CONFIG_H

{}
/* The library finds MPI in the program at run time, so it has whichever the program has. */
#if !defined(OXSHMEM_NO_MPI) && __has_include(<mpi.h>)
#define HAVE_EXTERNAL_MPI
#endif

{}#define OXSHMEM_BUILD {build:?}

#endif
",
            switches.collect::<String>(),
            values.collect::<String>(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(features: &[&str]) -> String {
        let has = |name: &str| features.contains(&name);
        let configuration = Configuration { has: &has, git_hash: None, prefix: "/a \"b\"" };
        configuration
            .header([("ro", "USE_RO"), ("single-node", "USE_SINGLE_NODE")].into_iter(), "test")
    }

    #[test]
    fn defines_follow_the_features() {
        for (features, lines) in [
            (&["ipc"][..], ["/* #undef USE_RO */", "#define USE_SINGLE_NODE", "_IPC\""]),
            (&["ipc", "ro"], ["#define USE_RO", "#undef USE_SINGLE_NODE */", "_RO+IPC\""]),
            (&["gda"], ["#undef USE_SINGLE_NODE */", "TARGETS \"\"", r#"PREFIX "/a \"b\"""#]),
            (
                &["hip"],
                [
                    "#define HAVE_DEVICE_MALLOC_UNCACHED",
                    "#undef HAVE_AMDSMI_GPU_FABRIC_INFO */",
                    "gfx1201\"",
                ],
            ),
            (
                &["hip", "cuda", "heap-vmm-fabric"],
                ["#define HAVE_AMDSMI_GPU_FABRIC_INFO", "gfx1201;ptx\"", "MINOR_VERSION 7"],
            ),
        ] {
            let header = header(features);
            assert_eq!(header.matches("USE_SINGLE_NODE").count(), 1);
            for line in lines {
                assert!(header.contains(&format!("{line}\n")), "{line} in {header}");
            }
        }
    }
}
