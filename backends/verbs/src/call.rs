//! What libibverbs' calls return: objects and statuses.

use std::ffi::c_int;
use std::io;

use crate::Error;

/// An object of libibverbs, and the call that frees it.
pub struct Owned<T>(pub *mut T, unsafe extern "C" fn(*mut T) -> c_int);

// SAFETY: libibverbs lets any thread use its objects, also at once.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what `call` has just returned.
    ///
    /// # Safety
    /// `object` is null, or new and freed by `free`.
    pub unsafe fn new(
        port: &str,
        call: &'static str,
        object: *mut T,
        free: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> Result<Self, Error> {
        check(port, call, if object.is_null() { -1 } else { 0 }).map(|()| Self(object, free))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and owners drop children before parents.
        unsafe { (self.1)(self.0) };
    }
}

/// Calls return an error number, or else -1 and set `errno`.
pub fn check(port: &str, call: &'static str, status: c_int) -> Result<(), Error> {
    let reason = match status {
        0 => return Ok(()),
        -1 => io::Error::last_os_error(),
        _ => io::Error::from_raw_os_error(status.abs()),
    };
    Err(Error::Call { call, port: port.into(), reason })
}
