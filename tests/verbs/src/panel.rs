//! What a test can set and see. The library exports one, as `TEST_VERBS_PANEL`.

use std::sync::atomic::AtomicUsize;

/// Switches and counters, which all start as zero.
#[repr(C)]
pub struct Panel {
    /// The calls that could have been made to fail.
    pub failable_calls: AtomicUsize,
    /// The one of them that fails, counted from 1.
    pub failing_call: AtomicUsize,
    /// The request, counted from 1, that fails on each pair that is connected from now on.
    pub failing_request: AtomicUsize,
    /// Whether registering a GPU's address fails, as it does without a peer-memory module.
    pub lacks_peer_memory: AtomicUsize,
    /// Whether registering a dma-buf fails.
    pub lacks_dma_buf: AtomicUsize,
    /// Objects that have not been given back.
    pub live_objects: AtomicUsize,
    /// Registrations that were made as dma-bufs.
    pub dma_bufs: AtomicUsize,
    /// The traffic class of the last connection.
    pub traffic_class: AtomicUsize,
    /// Of the pairs that are gone: their requests, and the most that one had under way.
    pub requests: AtomicUsize,
    /// See `requests`.
    pub most_under_way: AtomicUsize,
}
