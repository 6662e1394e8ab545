//! What forking and exiting do to a process's links.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, Once, Weak};
use std::thread::{self, JoinHandle};
use std::{hint, io, ptr};

use oxshmem_core::stall::HELPER_PREFIX;
use rustix::event::{EventfdFlags, eventfd};

use super::service::Service;
use crate::lock;

const STACK_BYTES: usize = 256 << 10;

unsafe extern "C" {
    pub(crate) fn on_exit(handler: extern "C" fn(c_int, *mut c_void), _: *mut c_void) -> c_int;
}

struct Open {
    sockets: BTreeSet<RawFd>,
    services: Vec<Weak<Service>>,
}

static OPEN: Mutex<Open> = Mutex::new(Open { sockets: BTreeSet::new(), services: Vec::new() });
static EXIT_STATUS: AtomicI32 = AtomicI32::new(0);

thread_local! {
    static HELD_OVER_FORK: Cell<Option<ManuallyDrop<MutexGuard<'static, Open>>>> =
        const { Cell::new(None) };
}

fn open() -> MutexGuard<'static, Open> {
    static HOOKS: Once = Once::new();
    // SAFETY: the handlers may run at any time, and the library is never unloaded.
    HOOKS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        on_exit(note_status, ptr::null_mut());
        // A static library's unused objects are not linked.
        hint::black_box(&ON_UNLOAD);
    });
    lock(&OPEN)
}

extern "C" fn before_fork() {
    HELD_OVER_FORK.set(Some(ManuallyDrop::new(lock(&OPEN))));
}

extern "C" fn in_parent() {
    drop(HELD_OVER_FORK.take().map(ManuallyDrop::into_inner));
}

/// A child that kept the sockets open would hide its parent's death.
extern "C" fn in_child() {
    let Some(mut open) = HELD_OVER_FORK.take().map(ManuallyDrop::into_inner) else { return };
    open.services.clear();
    let Ok(inert) = eventfd(0, EventfdFlags::CLOEXEC) else { return };
    for &socket in &open.sockets {
        // SAFETY: a `Socket` owns the number, which stays open for it to close.
        unsafe { libc::dup3(inert.as_raw_fd(), socket, libc::O_CLOEXEC) };
    }
}

extern "C" fn note_status(status: c_int, _: *mut c_void) {
    EXIT_STATUS.store(status & 0xff, SeqCst);
}

/// The priority makes it run after exit handlers and ordinary destructors, which may still
/// communicate.
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static ON_UNLOAD: extern "C" fn() = leave_every_job;

extern "C" fn leave_every_job() {
    let services: Vec<_> = lock(&OPEN).services.iter().filter_map(Weak::upgrade).collect();
    services.iter().for_each(|service| service.exit(EXIT_STATUS.load(SeqCst)));
    services.iter().for_each(|service| service.wait_until_closed());
}

/// Makes the process's exit a proper leave of `service`'s job, instead of a death.
pub(super) fn leave_at_exit(service: &Arc<Service>) {
    let services = &mut open().services;
    services.retain(|service| service.strong_count() > 0);
    services.push(Arc::downgrade(service));
}

/// A socket that forked children do not share.
pub(super) struct Socket(ManuallyDrop<OwnedFd>);

impl Socket {
    /// `create` must not block.
    pub fn new(create: impl FnOnce() -> rustix::io::Result<OwnedFd>) -> rustix::io::Result<Self> {
        let mut open = open();
        let socket = create()?;
        open.sockets.insert(socket.as_raw_fd());
        Ok(Self(ManuallyDrop::new(socket)))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let mut open = open();
        open.sockets.remove(&self.0.as_raw_fd());
        // SAFETY: this is its last use. It closes under the lock, so no fork comes between.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    spawn_named(&format!("{HELPER_PREFIX}boot"), work)
}

/// Starts a thread that takes none of the program's signals.
pub(crate) fn spawn_named(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(|| {
        let mut all = MaybeUninit::uninit();
        // SAFETY: the first call initialises the set.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), ptr::null_mut());
        }
        work();
    })
}
