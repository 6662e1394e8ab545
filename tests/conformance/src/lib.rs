//! One conformance suite for every backend, scope and processor.
//!
//! A [case](cases::ALL) writes a seeded [`Program`]: steps for each PE, together with what a serial
//! model says every PE's arena must hold afterwards. A runner runs the steps and compares all of
//! the arena, so a stray byte is caught like a wrong one.

pub mod cases;
#[cfg(feature = "gpu-calls")]
pub mod gpu_calls;
mod lanes;
mod lazy;
mod program;
mod runner;
mod scope;
#[cfg(feature = "ro")]
mod unruly;

pub use lanes::on_lanes;
pub use lazy::Lazy;
pub use program::Program;
pub use runner::{Stage, on_host, on_host_threads, settings};
#[cfg(feature = "cpu")]
pub use scope::check_backend;
pub use scope::{Scope, programs, repeated, run_without_fences};
#[cfg(feature = "ro")]
pub use unruly::Unruly;
