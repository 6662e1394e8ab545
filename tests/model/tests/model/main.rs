//! The protocols' own code, on a model of a processor with weak memory.
//!
//! Each test checks a small scenario, and then shows that it would notice a fault: it takes out, one
//! at a time, the fences and orderings that the protocol rests on, and the scenario must fail.

#[cfg(not(feature = "gpu"))]
mod ahead;
mod collectives;
mod gda;
mod job;
mod point_to_point;
mod processor;
mod sdma;

// The rings of reverse offload and SDMA are private to their crates, so their files are compiled here.
mod host;
#[allow(dead_code)]
#[path = "../../../../backends/ro/src/message.rs"]
mod message;
mod offload;
#[allow(dead_code, unused_imports)]
#[path = "../../../../backends/ro/src/ring/mod.rs"]
mod ring;

use host::Ro;
use sdma::{Job, packet};
