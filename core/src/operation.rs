//! Names for the operations that wait, as they appear in message tags and reports.

macro_rules! operations {
    ($($variant:ident $name:literal,)*) => {
        /// An operation that can wait for another PE.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum Operation {
            /// A backend's own wait, for queue space or a completion.
            Transfer = 1,
            $(#[doc = $name] $variant,)*
        }

        impl Operation {
            /// The name of the operation whose code is `code`.
            pub fn name_of(code: u8) -> &'static str {
                $(if code == Self::$variant as u8 { return $name; })*
                "a transfer"
            }
        }
    };
}

operations! {
    Wait "wait_until",
    Lock "set_lock",
    Barrier "barrier",
    Broadcast "broadcast",
    Collect "collect",
    Fcollect "fcollect",
    Alltoall "alltoall",
    Alltoallv "alltoallv",
    Reduce "reduce",
    ReduceScatter "reduce_scatter",
    InclusiveScan "inscan",
    ExclusiveScan "exscan",
    Split "team_split",
    Allocate "malloc",
    Free "free",
    Init "init",
    Finalize "finalize",
    Exchange "an exchange of set-up data",
    Receive "receive",
    HostAtomic "a host atomic, which needs a place on the GPU for one thread,",
}
