//! How far a NIC is from the processor that drives it, as sysfs tells.

use std::fmt;
use std::path::{Path, PathBuf};

/// What drives a NIC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Driver {
    /// The GPU at this PCI address, as in `0000:1b:00.0`.
    Gpu(String),
    /// The CPU of this number.
    Cpu(usize),
}

/// What lies between two devices, from the nearest. The names are those of `nvidia-smi topo`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    /// One PCIe switch.
    Pix,
    /// Several switches.
    Pxb,
    /// A host bridge.
    Phb,
    /// The links between the host bridges of one NUMA node.
    Node,
    /// The links between NUMA nodes, or something unknown.
    Sys,
}

impl fmt::Display for Distance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

fn numa_node(device: &Path) -> Option<u32> {
    std::fs::read_to_string(device.join("numa_node")).ok()?.trim().parse().ok()
}

/// The host bridge, the ports below it, and the device.
fn way_to(device: &Path) -> Vec<PathBuf> {
    let path = device.canonicalize().unwrap_or_default();
    let is_bridge = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"pci");
    path.iter().skip_while(|name| !is_bridge(name)).map(PathBuf::from).collect()
}

impl Driver {
    /// The CPU that this thread runs on.
    pub fn this_cpu() -> Self {
        Self::Cpu(rustix::thread::sched_getcpu())
    }

    /// The distance to the NIC whose folder is `nic`, as in `/sys/class/infiniband/mlx5_0`.
    pub fn distance_to(&self, nic: &Path) -> Distance {
        let (sysfs, nic) = (nic.ancestors().nth(3).unwrap_or(nic), nic.join("device"));
        let is_on_node = match self {
            Self::Cpu(cpu) => numa_node(&nic).is_some_and(|node| {
                sysfs.join(format!("devices/system/node/node{node}/cpu{cpu}")).exists()
            }),
            Self::Gpu(address) => {
                let gpu = sysfs.join("bus/pci/devices").join(address.to_lowercase());
                let ways = [&gpu, &nic].map(|device| way_to(device));
                let shared = ways[0].iter().zip(&ways[1]).take_while(|(a, b)| a == b).count();
                // Below the upstream port of its own switch, a device has a port and itself.
                let is_one_switch = ways.iter().all(|way| way.len() <= shared + 2);
                match shared {
                    0 => numa_node(&nic).is_some_and(|node| numa_node(&gpu) == Some(node)),
                    1 => return Distance::Phb,
                    _ if is_one_switch => return Distance::Pix,
                    _ => return Distance::Pxb,
                }
            }
        };
        if is_on_node { Distance::Node } else { Distance::Sys }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{create_dir_all, write};
    use std::os::unix::fs::symlink;

    use super::{Distance::*, *};

    #[test]
    fn distances_follow_the_tree_of_devices() {
        let sysfs = tempfile::tempdir().unwrap();
        let plug = |link: &str, way: &str, node: i32| {
            let (link, device) = (sysfs.path().join(link), sysfs.path().join("devices").join(way));
            create_dir_all(&device).and(create_dir_all(link.parent().unwrap())).unwrap();
            write(device.join("numa_node"), format!("{node}\n"))
                .and(symlink(device, link))
                .unwrap();
        };
        plug("bus/pci/devices/0000:1b:00.0", "pci0000:10/root/up/down0/0000:1b:00.0", 0);
        create_dir_all(sysfs.path().join("devices/system/node/node0/cpu3")).unwrap();
        for (name, way, node, from_gpu, from_cpu) in [
            ("a", "pci0000:10/root/up/down1/nic", 0, Pix, Node),
            ("b", "pci0000:10/root/up/down2/up/down0/nic", 0, Pxb, Node),
            ("c", "pci0000:10/root1/nic", 0, Phb, Node),
            ("d", "pci0000:20/root/nic", 0, Node, Node),
            ("e", "pci0000:80/root/nic", 1, Sys, Sys),
            ("f", "virtual/rxe0", -1, Sys, Sys),
        ] {
            plug(&format!("class/infiniband/{name}/device"), way, node);
            let nic = sysfs.path().join("class/infiniband").join(name);
            assert_eq!(Driver::Gpu("0000:1B:00.0".into()).distance_to(&nic), from_gpu, "{name}");
            assert_eq!(Driver::Cpu(3).distance_to(&nic), from_cpu, "{name}");
            assert_eq!(Driver::Gpu("0000:ff:00.0".into()).distance_to(&nic), Sys);
        }
    }
}
