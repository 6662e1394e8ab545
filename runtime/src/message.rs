//! Short messages that carry their own flag.

use oxshmem_core::{Sym, Thread, message_words};

use crate::{Context, Element, Error, Result, SymSlice};

impl Context {
    /// Sends `source` to `slot` on `pe`, in one trip and without a fence. The slot starts as zeros,
    /// and has at least [`message_words`] words. A message orders and publishes nothing else.
    ///
    /// `flag` tells this message from the slot's earlier ones, so count up from 1. Send only once
    /// the slot's last message has been received, as a reply or a barrier shows.
    ///
    /// ```
    /// oxshmem::World::threads(2, |world| {
    ///     let slot = world.alloc::<u64>(oxshmem::message_words(5))?;
    ///     world.send(&slot, b"hello", 1, 1 - world.my_pe())?;
    ///     let mut greeting = [0u8; 5];
    ///     world.receive(&mut greeting, &slot, 1)?;
    ///     assert_eq!(&greeting, b"hello");
    ///     world.finalize()
    /// })?;
    /// # Ok::<(), oxshmem::Error>(())
    /// ```
    #[inline]
    pub fn send<'a, T: Element>(
        &self,
        slot: impl Into<SymSlice<'a, u64>>,
        source: &[T],
        flag: u32,
        pe: usize,
    ) -> Result<()> {
        let (slot, pe) = (self.slot(slot.into(), size_of_val(source), flag)?, self.target(pe)?);
        // SAFETY: the slot and the PE are checked.
        Ok(unsafe { self.raw.send(Thread, slot, source.as_ptr(), source.len(), flag, pe) }?)
    }

    /// Waits for the message with `flag` in this PE's `slot`, and copies it to `dest`, which is as
    /// long as what was [sent](Self::send).
    #[inline]
    pub fn receive<'a, T: Element>(
        &self,
        dest: &mut [T],
        slot: impl Into<SymSlice<'a, u64>>,
        flag: u32,
    ) -> Result<()> {
        let slot = self.slot(slot.into(), size_of_val(dest), flag)?;
        // SAFETY: the slot is checked.
        Ok(unsafe { self.raw.receive(Thread, dest.as_mut_ptr(), slot, dest.len(), flag) }?)
    }

    #[inline]
    fn slot(&self, slot: SymSlice<'_, u64>, bytes: usize, flag: u32) -> Result<Sym<u64>> {
        let (len, expected) = (slot.len(), message_words(bytes));
        if len < expected {
            return Err(Error::WrongLength { what: "the message's slot", len, expected });
        }
        if flag == 0 { Err(Error::ZeroFlag) } else { self.address(slot.local) }
    }
}
