//! A stand-in for AMD's compute driver and its SDMA engines. It knows requests and packets from
//! AMD's definitions, not from the backend's. What the hardware would not survive ends the process.

mod driver;
mod engine;
mod layout;

pub use driver::{Machine, TestDriver};
pub use engine::Work;
pub use layout::Packet;
