//! Which of the driver's GPUs is ours, and which of its engines serves each peer.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::string::String;
use std::vec::Vec;
use std::{format, fs};

use super::{Error, failed_to};

/// The driver's numbers for gfx942 and gfx950, whose engines take the packets that we write.
const ARCHITECTURES: [u64; 2] = [90402, 90500];

/// A CPU, a GPU or a link, and the lines of its file `properties`.
struct Entry {
    folder: PathBuf,
    properties: BTreeMap<String, u64>,
}

impl Entry {
    /// The entries in `folder`. A container cannot read those of GPUs that it was not given.
    fn all_in(folder: &Path) -> Vec<Self> {
        let read = |folder: PathBuf| {
            let text = fs::read_to_string(folder.join("properties")).ok()?;
            let pairs = text.lines().filter_map(|line| line.split_once(' '));
            let parse = |(name, value): (&str, &str)| Some((name.into(), value.parse().ok()?));
            Some(Self { properties: pairs.filter_map(parse).collect(), folder })
        };
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|it| read(it.path()))
            .collect()
    }

    fn get(&self, name: &str) -> u64 {
        self.properties.get(name).copied().unwrap_or(0)
    }

    /// HIP's UUID is the driver's ID in hexadecimal letters.
    fn has_uuid(&self, uuid: &[u8]) -> bool {
        format!("{:016x}", self.get("unique_id")).as_bytes() == uuid
    }
}

pub(super) struct Topology {
    pub(super) gpu_id: u32,
    nodes: Vec<Entry>,
    links: Vec<Entry>,
    /// Each engine that kernels can use, and the number of our queues on it.
    loads: BTreeMap<u32, usize>,
}

impl Topology {
    pub(super) fn read(root: &Path, uuid: &[u8]) -> Result<Self, Error> {
        let nodes = Entry::all_in(root);
        let found: Vec<_> = nodes.iter().filter(|node| node.has_uuid(uuid)).collect();
        let [own] = found[..] else {
            let (count, uuid) = (found.len(), uuid.escape_ascii());
            let why = format!("{} has {count} GPUs with the UUID {uuid}", root.display());
            return Err(Error::Unsuitable(why));
        };
        if !ARCHITECTURES.contains(&own.get("gfx_target_version")) {
            return Err(Error::Unsuitable("SDMA from kernels needs gfx942 or gfx950".into()));
        }
        let file = own.folder.join("gpu_id");
        let gpu_id = fs::read_to_string(&file)
            .and_then(|text| text.trim().parse().map_err(std::io::Error::other))
            .map_err(failed_to(format!("read {}", file.display())))?;
        let engines = own.get("num_sdma_engines") + own.get("num_sdma_xgmi_engines");
        // A kernel's store never reaches some doorbells of the odd engines.
        let loads = (0..engines.min(64) as u32).step_by(2).map(|engine| (engine, 0)).collect();
        Ok(Self { gpu_id, links: Entry::all_in(&own.folder.join("io_links")), nodes, loads })
    }

    /// The engines that the driver recommends for the GPU `peer`, a bit for each.
    fn recommended(&self, peer: &[u8]) -> u64 {
        let leads_to_peer = |link: &&Entry| {
            let name = format!("{}", link.get("node_to"));
            self.nodes.iter().any(|node| node.folder.ends_with(&name) && node.has_uuid(peer))
        };
        self.links
            .iter()
            .find(leads_to_peer)
            .map_or(0, |it| it.get("recommended_sdma_engine_id_mask"))
    }

    /// Calls `make` with each engine until it succeeds: first those that are recommended for `peer`,
    /// or paired with one that is, and among equals the least used.
    pub(super) fn on_best_engine<T>(
        &mut self,
        peer: &[u8],
        make: impl Fn(u32) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let recommended = self.recommended(peer);
        let mut engines: Vec<_> = self.loads.iter_mut().collect();
        engines.sort_by_key(|(engine, load)| (recommended >> **engine & 0b11 == 0, **load));
        let mut last = String::from("the GPU has no engine");
        for (&engine, load) in engines {
            match make(engine) {
                Ok(made) => {
                    *load += 1;
                    return Ok(made);
                }
                Err(error) => last = format!("{error}"),
            }
        }
        let made: usize = self.loads.values().sum();
        Err(Error::Unsuitable(format!("no engine has room after {made} queues; {last}")))
    }
}
