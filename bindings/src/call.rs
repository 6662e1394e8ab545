//! The routine that the program called, for the sake of error messages.

use std::ffi::{CStr, c_char};
use std::fmt;

use oxshmem::Error;
use oxshmem_core::Fault;

use crate::{ending, query};

/// A routine's name. It is one register, and is not looked at unless the call fails or stalls.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Call(*const c_char);

impl Call {
    #[inline(always)]
    pub const fn new(name: &'static CStr) -> Self {
        Self(name.as_ptr())
    }

    /// Lets a report name this routine if it comes to wait for long. It costs a nanosecond or two,
    /// so only routines that wait for a peer anyway do it.
    #[inline(always)]
    pub fn noted(self) -> Self {
        // SAFETY: every `Call` is made from a string literal.
        unsafe { oxshmem_core::stall::note_call(self.0) };
        self
    }

    /// The value of `result`; a fault ends the PE.
    #[inline(always)]
    pub fn check<T>(self, result: Result<T, Fault>) -> T {
        result.unwrap_or_else(|fault| ending::after_fault(self, fault))
    }

    /// The value of `result`; an error ends the job.
    #[inline(always)]
    pub fn expect<T>(self, result: Result<T, Error>) -> T {
        result.unwrap_or_else(|error| self.fail_with(error))
    }

    /// A count that the program passes as a signed integer.
    #[inline(always)]
    pub fn count(self, count: i32) -> usize {
        usize::try_from(count).unwrap_or_else(|_| self.negative(count))
    }

    #[cold]
    #[inline(never)]
    fn negative(self, count: i32) -> ! {
        self.fail(format_args!("the number of elements is {count}"))
    }

    /// Ends the job, because the program is wrong.
    #[cold]
    pub fn fail(self, reason: fmt::Arguments<'_>) -> ! {
        ending::after_misuse(self, reason)
    }

    #[cold]
    pub fn fail_with(self, error: Error) -> ! {
        match error {
            Error::Fault(fault) => ending::after_fault(self, fault),
            error => self.fail(format_args!("{error}")),
        }
    }

    #[cold]
    #[inline(never)]
    pub fn needs_world(self) -> ! {
        let when = if query::was_ever_initialized() {
            "after shmem_finalize"
        } else {
            "before shmem_init"
        };
        self.fail(format_args!("called {when}"))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: every `Call` is made from a string literal.
        f.write_str(&unsafe { CStr::from_ptr(self.0) }.to_string_lossy())
    }
}
