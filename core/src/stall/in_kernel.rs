//! A kernel's part: it keeps its record fresh, and a thread of its host does the rest.

use super::{RECORD_AFTER_NS, Record, Subject};
use crate::{Board, Operation, Result};

#[derive(Clone, Copy, Default)]
pub(crate) struct Lookout {
    has_recorded: bool,
}

impl Lookout {
    /// Writes at every rest, since a lane whose wait ends clears the one record of all lanes.
    #[inline(always)]
    pub unsafe fn look(
        &mut self,
        board: Board,
        pe: u32,
        subject: Subject,
        waited_ns: u64,
        _is_endless: bool,
    ) -> Result<()> {
        if waited_ns >= RECORD_AFTER_NS {
            self.has_recorded = true;
            // SAFETY: the caller names a seat of the board.
            unsafe { Record::write(&raw mut (*board.seat(pe)).in_kernel, subject, waited_ns) };
        }
        Ok(())
    }

    #[inline(always)]
    pub fn has_recorded(&self) -> bool {
        self.has_recorded
    }

    #[inline(always)]
    pub unsafe fn finish(board: Board, pe: u32, _: Operation) {
        // SAFETY: the caller names a seat of the board.
        unsafe { Record::clear(&raw mut (*board.seat(pe)).in_kernel) }
    }
}
