//! The cases.

mod atomics;
mod collectives;
mod random;
mod reductions;
mod transfers;
mod waits;
mod wrapping;

use crate::Program;

macro_rules! cases {
    ($($module:ident::$case:ident,)*) => {
        /// Every case, by name.
        pub const ALL: &[(&str, fn(&mut Program))] = &[$((stringify!($case), $module::$case),)*];
    };
}

cases! {
    transfers::puts_and_gets,
    transfers::single_elements,
    transfers::strided,
    transfers::signals_imply_their_payload,
    transfers::fence_orders_puts,
    transfers::sync_publishes,
    atomics::every_operation,
    atomics::contended_counter,
    atomics::locks,
    waits::conditions,
    waits::late_arrivals,
    collectives::broadcast,
    collectives::collects,
    collectives::alltoall,
    collectives::alltoallv,
    collectives::back_to_back,
    collectives::broadcasts_in_a_row,
    reductions::reduce,
    reductions::reduce_scatter,
    reductions::scan,
    collectives::epochs_wrap,
    wrapping::every_collective_wraps,
    random::random_mix,
}

/// The case whose programs differ most from seed to seed, and have strands.
pub const RANDOM: fn(&mut Program) = random::random_mix;
