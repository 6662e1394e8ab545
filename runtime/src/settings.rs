//! The one table of settings, and how they are read from the environment.

use std::time::Duration;

use oxshmem_bootstrap::Family;

use crate::observe::{DebugLevel, Listing};
use crate::{Error, Result};

/// A row of [`TABLE`].
#[derive(Clone, Copy, Debug)]
pub struct Description {
    /// The variable's name, then older names that mean the same.
    pub names: &'static [&'static str],
    /// What a value looks like.
    pub expected: &'static str,
    /// What happens when it is not set.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
}

impl Description {
    /// The name that is set, and its value. A blank value counts as unset.
    pub fn lookup(
        &self,
        variables: impl Fn(&str) -> Option<String>,
    ) -> Option<(&'static str, String)> {
        let set = |&name| Some((name, unquoted(&variables(name)?).to_owned()));
        self.names.iter().filter_map(set).find(|(_, value)| !value.is_empty())
    }
}

/// Files of variables, such as Docker's, pass on the quotes that a shell would take away.
fn unquoted(value: &str) -> &str {
    let inside = |quote| value.trim().strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(value).trim()
}

/// Reads a variable of the process's environment.
pub fn from_process(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned())
}

/// A kind of value: what one looks like, and how it is read from trimmed, lower-case text.
struct Kind<T>(&'static str, fn(&str) -> Option<T>);

const SIZE: Kind<usize> = Kind("a size such as 4096, 512M or 1.5GiB", parse_size);
const SECONDS: Kind<Duration> = Kind("a positive number of seconds", parse_seconds);
const INDEX: Kind<usize> = Kind("a number from 0", |text| text.parse().ok());
const CHANNELS: Kind<u32> =
    Kind("a number from 1 to 8", |text| text.parse().ok().filter(|it| (1..=8).contains(it)));
const BYTE: Kind<u8> = Kind("a number from 0 to 255", |text| text.parse().ok());
const QUEUE_DEPTH: Kind<u32> = Kind("a number from 4 to 16384", |text| {
    parse_size(text).filter(|depth| (4..=1 << 14).contains(depth)).map(|depth| depth as u32)
});
/// OpenSHMEM switches on for any value. Those that plainly mean "off" are taken at their word.
const SWITCH: Kind<bool> = Kind("on or off", |text| {
    let words = ["off", "no", "n", "false", "f", "none", "disable", "disabled"];
    Some(!words.contains(&text) && text.parse() != Ok(0.0))
});
const FAMILY: Kind<Family> =
    Kind("AF_INET, AF_INET6 or AF_UNSPEC", |text| match text.strip_prefix("af_").unwrap_or(text) {
        "inet" => Some(Family::V4),
        "inet6" => Some(Family::V6),
        "unspec" => Some(Family::Any),
        _ => None,
    });

const DEBUG_LEVELS: Kind<DebugLevel> = Kind(
    "none, error, warn, env, version, info, api or trace, with modifiers such as :stats or :noenv",
    DebugLevel::parse,
);

/// A kind of value that is taken as it is written, letter case included.
struct Verbatim(&'static str);

impl Verbatim {
    fn read(&self, set: Option<(&'static str, String)>) -> Result<Option<String>> {
        Ok(set.map(|(_, value)| value))
    }
}

const PATH: Verbatim = Verbatim("a path");
const HOST_NAME: Verbatim = Verbatim("any name");
const HCA: Verbatim = Verbatim("a device such as mlx5_0, or a port such as mlx5_0:2");
const HCAS: Verbatim = Verbatim("devices or ports, with commas; ^ in front excludes");
const INTERFACES: Verbatim =
    Verbatim("name prefixes such as ib,eth; ^ in front excludes, = asks for whole names");

/// Declares a setting's choices, and the [`Kind`] that reads them.
macro_rules! choices {
    ($(#[$doc:meta])* $type:ident, $kind:ident, $expected:literal: $($choice:ident $name:literal $(or $alias:literal)?),*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $type {
            $(#[doc = concat!("`", $name, "`")] $choice,)*
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$choice => $name,)* })
            }
        }

        const $kind: Kind<$type> = Kind($expected, |text| match &*text.replace('-', "_") {
            $($name $(| $alias)? => Some($type::$choice),)*
            _ => None,
        });
    };
}

choices! {
    /// How PEs that are not mapped are reached.
    Backend, BACKENDS, "ipc, gda or ro": Ipc "ipc", Ro "ro", Gda "gda"
}
choices! {
    /// A kind of NIC that GDA drives.
    GdaProvider, GDA_PROVIDERS, "mlx5, bnxt or ionic":
    Mlx5 "mlx5", Bnxt "bnxt", Ionic "ionic" or "pensando"
}
choices! {
    /// What carries reverse offload's messages.
    RoNetwork, RO_NETWORKS, "ofi, mpi or verbs": Ofi "ofi", Mpi "mpi", Verbs "verbs"
}
choices! {
    /// A kind of GPU memory for the symmetric heap.
    HeapKind, HEAP_KINDS, "finegrained, coarsegrained, uncached, vmm_posix, vmm_fabric or pinned":
    FineGrained "finegrained" or "finegrain", CoarseGrained "coarsegrained" or "coarsegrain",
    Uncached "uncached", VmmPosix "vmm_posix", VmmFabric "vmm_fabric", Pinned "pinned"
}

macro_rules! settings {
    ($($field:ident: $type:ty = $kind:ident, $names:expr, $default:literal, $help:literal;)*) => {
        /// A world's settings. `None` is the default of each.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Settings {
            $(#[doc = $help] pub $field: Option<$type>,)*
        }

        /// Every setting.
        pub const TABLE: &[Description] = &[
            $(Description { names: &$names, expected: $kind.0, default: $default, help: $help },)*
        ];

        impl Settings {
            /// The settings that `variables` gives.
            pub fn from_variables(variables: impl Fn(&str) -> Option<String>) -> Result<Self> {
                let mut rows = TABLE.iter().map(|row| row.lookup(&variables));
                Ok(Self { $($field: $kind.read(rows.next().flatten())?,)* })
            }
        }
    };
}

pub(crate) const HOST_HEAP_SIZE: &str = "SHMEM_SYMMETRIC_SIZE";
pub(crate) const GPU_HEAP_SIZE: &str = "ROCSHMEM_HEAP_SIZE";
pub(crate) const GPU_HEAP_KIND: &str = "ROCSHMEM_HEAP_ALLOCATOR_TYPE";
pub(crate) const BACKEND: &str = "ROCSHMEM_BACKEND";
pub(crate) const DISABLE_MIXED_IPC: &str = "ROCSHMEM_DISABLE_MIXED_IPC";
pub(crate) const RO_NETWORK: &str = "OXSHMEM_RO_NETWORK";

settings! {
    host_heap_cap: usize = SIZE, [HOST_HEAP_SIZE, "SMA_SYMMETRIC_SIZE"], "no cap",
        "The most that each PE's host heap may grow to.";
    gpu_heap_cap: usize = SIZE, [GPU_HEAP_SIZE], "no cap for a VMM heap, and 1GiB for the others",
        "The most that each PE's GPU heap may hold. Only VMM heaps take it as they need it.";
    gpu_heap_kind: HeapKind = HEAP_KINDS, [GPU_HEAP_KIND], "vmm_posix on NVIDIA, finegrained on AMD",
        "The kind of memory that the GPU heap is.";
    gpu: usize = INDEX, ["OXSHMEM_GPU"], "the PE's place on its node modulo the number of GPUs",
        "The GPU that this PE uses.";
    context_pool: usize = INDEX, ["ROCSHMEM_MAX_NUM_CONTEXTS"], "1024",
        "The most contexts that a PE's HIP or CUDA kernels may hold at once.";
    backend: Backend = BACKENDS, [BACKEND], "ipc on a node, and between nodes gda, or else ro",
        "The backend for PEs whose memory is not mapped; ipc allows none.";
    disable_mixed_ipc: bool = SWITCH,
        [DISABLE_MIXED_IPC, "ROCSHMEM_DISABLE_IPC", "ROCSHMEM_RO_DISABLE_IPC"], "off",
        "Sends traffic between the PEs of one node over the network too.";
    ro_network: RoNetwork = RO_NETWORKS, [RO_NETWORK], "the first that works on every PE",
        "The network under the ro backend.";
    hca: String = HCA, ["ROCSHMEM_USE_IB_HCA"], "the best that ROCSHMEM_HCA_LIST allows",
        "The InfiniBand or RoCE device that gda and ro-verbs use.";
    hca_list: String = HCAS, ["ROCSHMEM_HCA_LIST"], "all",
        "The devices that gda and ro-verbs may choose from.";
    sdma: bool = SWITCH, ["ROCSHMEM_SDMA_ENABLED"], "on for NVIDIA, off for AMD",
        "In a build with `sdma`, gives long copies between mapped GPU heaps to copy engines.";
    sdma_threshold: usize = SIZE, ["ROCSHMEM_SDMA_THRESHOLD"], "1024",
        "The shortest copy that a thread gives to an engine. For other callers, this times the wave size.";
    sdma_channels: u32 = CHANNELS, ["ROCSHMEM_SDMA_NUM_CHANNELS"], "1",
        "The SDMA queues to each peer on an AMD GPU. Waves are dealt out to them.";
    gda_provider: GdaProvider = GDA_PROVIDERS, ["ROCSHMEM_GDA_PROVIDER"], "that of the nearest NIC",
        "The only kind of NIC that gda may use.";
    gda_queue_depth: u32 = QUEUE_DEPTH, ["ROCSHMEM_GDA_SQ_SIZE"], "1024 for kernels, and 256 for the host",
        "The most requests that gda has under way to one PE.";
    gda_traffic_class: u8 = BYTE, ["ROCSHMEM_GDA_TRAFFIC_CLASS"], "0",
        "The traffic class of gda's RoCE packets.";
    gda_dma_buf: bool = SWITCH, ["ROCSHMEM_GDA_ENABLE_DMABUF"], "on if no peer-memory module takes the address",
        "Registers GPU memory with the NIC as a dma-buf.";
    gda_accepts_old_firmware: bool = SWITCH, ["ROCSHMEM_GDA_OVERRIDE_NIC_FIRMWARE_CHECK"], "off",
        "Lets gda use a Broadcom NIC whose firmware is older than 233.2.104.0.";
    timeout: Duration = SECONDS, ["OXSHMEM_TIMEOUT"], "no limit",
        "Ends the job when one wait, on the host or in a kernel, lasts this long.";
    stall_report: Duration = SECONDS, ["OXSHMEM_STALL_REPORT"], "60",
        "Prints what a wait is for once it has lasted this long. The wait goes on.";
    bootstrap_host_id: String = HOST_NAME, ["ROCSHMEM_BOOTSTRAP_HOSTID"], "the host name",
        "PEs with different values count as different nodes. Not read by `oxshmem run`.";
    bootstrap_interfaces: String = INTERFACES, ["ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME"],
        "InfiniBand, then others, then loopback",
        "The network interface by which other nodes reach this one.";
    bootstrap_family: Family = FAMILY, ["ROCSHMEM_BOOTSTRAP_SOCKET_FAMILY"], "AF_UNSPEC",
        "The kind of address by which other nodes reach this one.";
    bootstrap_timeout: Duration = SECONDS, ["ROCSHMEM_BOOTSTRAP_TIMEOUT"], "no limit",
        "Fails the start-up when a PE has waited this long for the others to join.";
    debug_level: DebugLevel = DEBUG_LEVELS, ["ROCSHMEM_DEBUG_LEVEL"], "error",
        "How much the library prints. Each level includes those before it.";
    timeline: String = PATH, ["OXSHMEM_TIMELINE"], "none",
        "The file that a build with the feature `profile` writes a timeline to, for Perfetto.";
    print_version: bool = SWITCH, ["SHMEM_VERSION", "SMA_VERSION"], "off",
        "PE 0 prints the library's version at start-up.";
    print_info: bool = SWITCH, ["SHMEM_INFO", "SMA_INFO"], "off",
        "PE 0 prints these settings at start-up.";
    debug: bool = SWITCH, ["SHMEM_DEBUG", "SMA_DEBUG"], "off",
        "Each PE reports its start-up and the layout of its memory.";
}

impl Settings {
    /// The settings in the process's environment.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(from_process)
    }
}

/// Every setting with its present value and its help, for people.
pub fn report() -> String {
    list(Listing::Full)
}

pub(crate) fn list(listing: Listing) -> String {
    let describe = |row: &Description| {
        let value = match row.lookup(from_process) {
            Some((_, value)) => value,
            None if listing == Listing::Modified => return String::new(),
            None => format!("(default: {})", row.default),
        };
        let help = format!("      {} Takes {}.\n", row.help, row.expected);
        let help = if listing == Listing::Full { &help } else { "" };
        format!("  {:<26} {value}\n{help}", row.names[0])
    };
    TABLE.iter().map(describe).collect()
}

impl<T> Kind<T> {
    fn read(&self, set: Option<(&'static str, String)>) -> Result<Option<T>> {
        let Self(expected, parse) = *self;
        set.map(|(name, value)| {
            parse(&value.to_lowercase()).ok_or(Error::BadSetting { name, value, expected })
        })
        .transpose()
    }
}

/// OpenSHMEM's format: a number, which may have a fraction, and a binary multiplier after which the
/// standard ignores any letters. So `2G`, `2GB` and `2GiB` are all 2^31.
pub fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim().to_lowercase();
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let shift = match &text[number.len()..] {
        "" | "b" | "byte" | "bytes" => 0,
        unit => 10 * (1 + "kmgt".find(&unit[..1])?),
    };
    let bytes = (number.trim_end().parse::<f64>().ok()? * (1u64 << shift) as f64).ceil();
    (bytes.is_sign_positive() && bytes < usize::MAX as f64).then_some(bytes as usize)
}

fn parse_seconds(text: &str) -> Option<Duration> {
    let seconds = text.strip_suffix('s').unwrap_or(text).trim_end().parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok().filter(|limit| !limit.is_zero())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn read(name: &str, value: &str) -> Result<Settings> {
        Settings::from_variables(|asked| (asked == name).then(|| value.to_owned()))
    }

    #[rstest]
    #[case("0", 0)]
    #[case("4096", 4096)]
    #[case("4096 B", 4096)]
    #[case("20k", 20 << 10)]
    #[case("20kk", 20 << 10)]
    #[case(".5m", 512 << 10)]
    #[case("3.1M", 3_250_586)]
    #[case("1e3", 1000)]
    #[case(" 2 GiB\r\n", 2 << 30)]
    #[case("2gb", 2 << 30)]
    #[case("1T", 1 << 40)]
    fn sizes_are_read_as_people_type_them(#[case] text: &str, #[case] bytes: usize) {
        assert_eq!(read("SHMEM_SYMMETRIC_SIZE", text).unwrap().host_heap_cap, Some(bytes));
        assert_eq!(read("SMA_SYMMETRIC_SIZE", text).unwrap().host_heap_cap, Some(bytes));
    }

    #[rstest]
    fn bad_sizes_are_refused_by_name(
        #[values("lots", "-1", "-0.1", "2X", "1,5G", "nan", "inf", "1e30", "G", "2 é")] text: &str,
    ) {
        let message = read("ROCSHMEM_HEAP_SIZE", text).unwrap_err().to_string();
        assert!(
            message.starts_with(&format!("ROCSHMEM_HEAP_SIZE={text:?} is not a size")),
            "{message}"
        );
    }

    #[rstest]
    fn what_means_off_is_off(
        #[values("0", "00", "0.0", "N", "No\r", "Disabled", "none", "\"0\"", " 'off' ")] text: &str,
    ) {
        assert_eq!(read(DISABLE_MIXED_IPC, text).unwrap().disable_mixed_ipc, Some(false));
    }

    #[test]
    fn values_may_be_quoted_and_heaps_spelt_as_their_features() {
        assert_eq!(read(HOST_HEAP_SIZE, "\"2G\"").unwrap().host_heap_cap, Some(2 << 30));
        assert_eq!(read(DISABLE_MIXED_IPC, "''").unwrap(), Settings::default());
        for (text, kind) in
            [("VMM-POSIX", HeapKind::VmmPosix), ("finegrain", HeapKind::FineGrained)]
        {
            assert_eq!(read(GPU_HEAP_KIND, text).unwrap().gpu_heap_kind, Some(kind));
        }
    }

    #[test]
    fn each_row_fills_its_own_field() {
        assert_eq!(
            read("OXSHMEM_TIMEOUT", "1.5 S").unwrap().timeout,
            Some(Duration::from_millis(1500))
        );
        assert!(read("OXSHMEM_TIMEOUT", "0").is_err());
        assert_eq!(read("OXSHMEM_GPU", "3").unwrap().gpu, Some(3));
        assert_eq!(read("SHMEM_DEBUG", "Off").unwrap().debug, Some(false));
        assert_eq!(read("SHMEM_INFO", "anything").unwrap().print_info, Some(true));
        assert_eq!(read("SHMEM_SYMMETRIC_SIZE", " ").unwrap(), Settings::default());
    }
}
