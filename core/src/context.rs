//! A context, and the ordering of its operations.

use oxshmem_arch::{Group, fence_release, fence_sequential};

use crate::stall::Subject;
use crate::{Fault, Operation, Result, Sym, Transport, Watch};

/// A stream of operations that are ordered and completed together.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Context<T> {
    pub(crate) transport: T,
    pub(crate) watch: Watch,
    n_pes: u32,
}

impl<T: Transport> Context<T> {
    /// A context over `transport`, in a world of `n_pes`.
    pub fn new(transport: T, watch: Watch, n_pes: u32) -> Self {
        Self { transport, watch, n_pes }
    }

    /// This context, with waits that give up after `limit_ns`. A collective that gives up leaves
    /// its team unusable, and a lock that is given up on can never be taken again.
    #[inline(always)]
    #[must_use]
    pub fn with_deadline(&self, limit_ns: u64) -> Self
    where
        T: Clone,
    {
        Self { watch: self.watch.with_deadline(limit_ns), ..self.clone() }
    }

    /// This PE's number.
    #[inline(always)]
    pub fn my_pe(&self) -> u32 {
        self.watch.my_pe()
    }

    /// The number of PEs in the world.
    #[inline(always)]
    pub fn n_pes(&self) -> u32 {
        self.n_pes
    }

    /// The backend's data path.
    #[inline(always)]
    pub fn transport(&self) -> &T {
        &self.transport
    }

    /// What this context's waits keep an eye on.
    #[inline(always)]
    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    /// This PE's copy of `address`.
    #[inline(always)]
    pub fn local<E>(&self, address: Sym<E>) -> *mut E {
        self.transport.local(address.cast()).cast()
    }

    /// The copy of `address` on `pe`, if it can be loaded from and stored to.
    #[inline(always)]
    pub fn direct<E>(&self, address: Sym<E>, pe: u32) -> Option<*mut E> {
        self.transport.direct(address.cast(), pe).map(<*mut u8>::cast)
    }

    /// Runs `operation` on the group's leader, after every lane's earlier stores, and gives every
    /// lane its result.
    #[inline(always)]
    pub fn once<G: Group>(&self, group: G, operation: impl FnOnce() -> Result<u64>) -> Result<u64> {
        if G::IS_THREAD {
            return operation();
        }
        group.sync();
        let result = if group.is_leader() { operation() } else { Ok(0) };
        let succeeded = group.all(result.is_ok());
        let bits = group.share(result.unwrap_or_else(Fault::to_bits));
        match Fault::from_bits(bits) {
            Some(fault) if !succeeded => Err(fault),
            _ => Ok(bits),
        }
    }

    /// As [`Context::once`], for an operation without a value.
    #[inline(always)]
    pub(crate) fn on_leader(
        &self,
        group: impl Group,
        operation: Operation,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        group.sync();
        self.watch.agree(group, operation, if group.is_leader() { work() } else { Ok(()) })
    }

    /// Earlier puts, atomics and stores reach each PE before later ones do.
    #[inline(always)]
    pub fn fence(&self, group: impl Group) -> Result<()> {
        self.on_leader(group, Operation::Transfer, || {
            self.transport.fence()?;
            // Orders the stores that went straight to a peer's memory.
            fence_release();
            Ok(())
        })
    }

    /// Waits until all earlier operations of this context are complete and visible to every PE.
    #[inline(always)]
    pub fn quiet(&self, group: impl Group) -> Result<()> {
        self.on_leader(group, Operation::Transfer, || {
            self.transport.quiet()?;
            // Completes the stores that went straight to a peer's memory, even before a later load.
            fence_sequential();
            Ok(())
        })
    }

    /// Completes what the transport carries. Direct loads and stores are left to a later fence.
    #[inline(always)]
    pub fn drain(&self, group: impl Group) -> Result<()> {
        if T::COMPLETES_AT_ONCE {
            return Ok(());
        }
        self.on_leader(group, Operation::Transfer, || self.transport.quiet())
    }

    /// Waits on one lane until `poll` has a value, keeping the transport going meanwhile.
    #[inline(always)]
    pub(crate) fn wait_for<V>(
        &self,
        group: impl Group,
        awaited: impl Into<Subject>,
        mut poll: impl FnMut() -> Option<V>,
    ) -> Result<V> {
        self.watch.wait(group, awaited, || {
            self.transport.progress();
            poll()
        })
    }
}
