//! The manual's Rust blocks, as doctests. `tests/openshmem` runs its commands and other programs.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));
