//! Stand-ins for libibverbs, `libbnxt_re.so` and `libionic.so`, whose queues the test NIC executes.
//! For mlx5 the real libibverbs and `libmlx5.so.1` make the queues, on a stand-in for the kernel.
//!
//! A test preloads this library, and links the vendors' names to it. The devices are the folders in
//! `$SYSFS_PATH/class/infiniband`. A call that a driver would refuse gets its error, and one whose
//! effect is undefined ends the process.
#![cfg(feature = "no-nic")]
#![allow(non_camel_case_types, reason = "the structs are the headers'")]
#![allow(clippy::undocumented_unsafe_blocks, reason = "callers pass what the headers ask for")]

/// Exports calls whose bodies give an [`Outcome`]. Those marked `failable` can be made to fail.
macro_rules! export {
    ($($class:ident $name:ident($($parameter:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, clippy::redundant_closure_call)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> $result {
            let injected = if stringify!($class) == "failable" { $crate::inject() } else { Ok(()) };
            let outcome: $crate::Outcome<$result> = injected.and_then(|()| (|| unsafe { $body })());
            outcome.unwrap_or_else($crate::Answer::failure)
        }
    )*};
}

mod bnxt;
mod device;
mod ionic;
mod mlx5;
mod panel;
mod queues;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{LazyLock, Mutex, MutexGuard};

use ibverbs_sys::*;
use libc::EINVAL;
use oxshmem_test_nic::{Fabric, Format};

#[unsafe(export_name = "TEST_VERBS_PANEL")]
static PANEL: panel::Panel = unsafe { std::mem::zeroed() };
static FABRIC: LazyLock<Fabric> = LazyLock::new(|| Fabric::new(1));

/// A value, or an error number.
type Outcome<T = ()> = Result<T, c_int>;

trait Answer {
    fn failure(errno: c_int) -> Self;
}

impl Answer for c_int {
    fn failure(errno: c_int) -> Self {
        errno
    }
}

impl Answer for isize {
    fn failure(errno: c_int) -> Self {
        -errno as Self
    }
}

impl<T> Answer for *mut T {
    fn failure(errno: c_int) -> Self {
        unsafe { *libc::__errno_location() = errno };
        std::ptr::null_mut()
    }
}

fn require(condition: bool) -> Outcome {
    if condition { Ok(()) } else { Err(EINVAL) }
}

fn inject() -> Outcome {
    let call = PANEL.failable_calls.fetch_add(1, SeqCst) + 1;
    if call == PANEL.failing_call.load(SeqCst) { Err(libc::EIO) } else { Ok(()) }
}

/// What the library has handed out, by address, with the addresses of the objects that each uses.
fn objects() -> MutexGuard<'static, BTreeMap<usize, Vec<usize>>> {
    static OBJECTS: Mutex<BTreeMap<usize, Vec<usize>>> = Mutex::new(BTreeMap::new());
    OBJECTS.lock().unwrap()
}

fn note<T>(object: *mut T, uses: &[usize]) -> *mut T {
    let mut objects = objects();
    assert!(uses.iter().all(|used| objects.contains_key(used)), "an object is made of a dead one");
    objects.insert(object.addr(), uses.into());
    PANEL.live_objects.store(objects.len(), SeqCst);
    object
}

fn forget<T>(object: *mut T) {
    let mut objects = objects();
    objects.remove(&object.addr()).expect("an object is given back once");
    assert!(!objects.values().flatten().any(|&used| used == object.addr()), "it is still in use");
    PANEL.live_objects.store(objects.len(), SeqCst);
}

/// Hands out `value`, whose first field is what the caller knows it as.
fn hand_out<T, Known>(value: T, uses: &[usize]) -> *mut Known {
    note(Box::into_raw(Box::new(value)), uses).cast()
}

unsafe fn take_back<T, Known>(object: *mut Known) -> Outcome<c_int> {
    forget(object);
    drop(unsafe { Box::<T>::from_raw(object.cast()) });
    Ok(0)
}

/// Zeroed pages, which fault once they are dropped.
struct Pages(*mut u8, usize);

impl Pages {
    fn new(bytes: usize) -> Self {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        Self(unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0) }.cast(), bytes)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        unsafe { libc::munmap(self.0.cast(), self.1) };
    }
}
