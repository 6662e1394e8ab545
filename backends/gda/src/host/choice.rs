//! Which NIC a PE uses.

use std::fmt;

use oxshmem_verbs::{Candidate, Distance, Driver};

use super::vendor::Vendor;
use super::{Error, Options, PROVIDER, bnxt, ionic, mlx5};

const VENDORS: [&Vendor; 3] = [&mlx5::VENDOR, &bnxt::VENDOR, &ionic::VENDOR];

/// A port that GDA can use. It prints as in `mlx5_0:1 (mlx5, 400 Gb/s, distance PIX)`.
pub struct Choice {
    pub(super) port: Candidate,
    pub(super) vendor: &'static Vendor,
    distance: Distance,
}

impl Vendor {
    /// Why none of its NICs can be used.
    fn obstacle(&self, options: &Options) -> Option<String> {
        if !self.provider.is_built() {
            Some(format!("this build lacks the Cargo feature `gda-{}`", self.name))
        } else if options.provider.is_some_and(|wanted| wanted != self.provider) {
            Some(format!("{PROVIDER} rules out {}", self.name))
        } else {
            (self.load)().err()
        }
    }
}

fn vendor_of(port: &Candidate) -> Option<usize> {
    VENDORS.iter().position(|vendor| vendor.ids.contains(&port.limits().vendor_id))
}

impl Choice {
    /// The `index`th of the usable ports that are nearest to `driver`, counting round. If there is
    /// none, the error says why for each port.
    pub fn make(options: &Options, driver: &Driver, index: usize) -> Result<Self, Error> {
        // First, so that libibverbs opens a NIC through the library that has the direct verbs.
        let obstacles = VENDORS.map(|vendor| vendor.obstacle(options));
        let (mut ports, mut refusals) = (Candidate::list(&options.wishes)?, Vec::new());
        ports.retain(|port| {
            let objection = match vendor_of(port) {
                Some(index) => {
                    obstacles[index].clone().or_else(|| (VENDORS[index].objection)(port, options))
                }
                None => Some("it is not an mlx5, bnxt or ionic NIC".into()),
            };
            objection.map(|why| refusals.push(format!("{}: {why}", port.name()))).is_none()
        });
        let port = Candidate::best(ports, Some(driver), index);
        let port = port.ok_or_else(|| oxshmem_verbs::Error::NoPort(refusals.join("; ")))?;
        let vendor = VENDORS[vendor_of(&port).expect("the others are refused")];
        Ok(Self { distance: port.distance_from(driver), port, vendor })
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { port, vendor, distance } = self;
        write!(
            f,
            "{} ({}, {} Gb/s, distance {distance})",
            port.name(),
            vendor.name,
            port.gigabits()
        )
    }
}
