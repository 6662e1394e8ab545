//! A PE that `mpirun` or `srun` started. PMIx, loaded at run time, gives the rank and the size and
//! hands round a unique ID. Types and constants are those of `pmix_common.h`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, OnceLock};
use std::{env, fs, io, process, ptr, slice};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use oxshmem_core::stall::HELPER_PREFIX;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::getpid;

use crate::hub::ancestors;
use crate::net::{fingerprint, on_exit};
use crate::{Bootstrap, Error, Options, cannot, join_by_broadcast, lock};

const LIBRARY: &str = "libpmix.so.2";
const ID_KEY: &CStr = c"oxshmem.id";

const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

#[derive(Clone, Copy)]
#[repr(C)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
union Data {
    flag: bool,
    uint32: u32,
    bytes: Bytes,
    /// The largest member is `pmix_envar_t`.
    _size: [usize; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Bytes {
    start: *mut u8,
    len: usize,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

#[derive(Clone, Copy)]
struct Calls {
    init: unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(
        *const Proc,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
}

struct Client {
    calls: Calls,
    me: Proc,
    process: u32,
    /// An empty file called [`badge_name`].
    _badge: OwnedFd,
}

static CLIENT: OnceLock<Client> = OnceLock::new();
/// A process keeps its place in the job until it ends.
static JOB: Mutex<Option<Arc<dyn Bootstrap>>> = Mutex::new(None);

/// Whether a PMIx server started this process, or the one that it was forked from.
pub(crate) fn is_offered() -> bool {
    env::var_os("PMIX_NAMESPACE").is_some() && env::var_os("PMIX_RANK").is_some()
}

fn is_forked() -> bool {
    CLIENT.get().is_some_and(|client| client.process != process::id())
}

/// The programs that a PE runs inherit its variables. They tell it by an open file of this name.
fn badge_name() -> String {
    let [namespace, rank] =
        ["PMIX_NAMESPACE", "PMIX_RANK"].map(|name| env::var_os(name).unwrap_or_default());
    let badge = fingerprint(&[namespace.as_encoded_bytes(), rank.as_encoded_bytes()]);
    format!("oxshmem-pe-{:x}", u128::from_le_bytes(badge))
}

fn descends_from_pe() -> bool {
    let badge = badge_name();
    let files = ancestors(getpid()).flat_map(|process| fs::read_dir(format!("/proc/{process}/fd")));
    let mut names = files.flatten().flatten().flat_map(|file| fs::read_link(file.path()));
    names.any(|name| name.to_string_lossy().contains(&badge))
}

/// The job, if this process has joined it.
pub(crate) fn joined() -> Option<Arc<dyn Bootstrap>> {
    if is_forked() { None } else { JOB.try_lock().ok()?.clone() }
}

/// The job, or `None` in a descendant of one of its PEs.
pub(crate) fn join(options: &Options) -> Result<Option<Arc<dyn Bootstrap>>, Error> {
    if is_forked() || CLIENT.get().is_none() && descends_from_pe() {
        return Ok(None);
    }
    let mut job = lock(&JOB);
    if job.is_none() {
        let failed = || cannot("join the launcher's job through PMIx");
        let client = Client::get().map_err(failed())?;
        let size = client.count(c"pmix.job.size").map_err(failed())?;
        let is_local = client.count(c"pmix.local.size").is_ok_and(|local| local == size);
        let (rank, options) = (client.me.rank as usize, Options { is_local, ..options.clone() });
        *job = Some(join_by_broadcast(rank, size, &options, |id| client.broadcast(id))?);
    }
    Ok(job.clone())
}

fn check(call: &str, status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::other(format!("{call} returned {status}"))) }
}

impl Calls {
    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the signatures are those of `pmix.h`, and the library stays loaded.
        unsafe {
            // Its plug-ins look for its symbols globally.
            let library = Library::open(Some(LIBRARY), RTLD_LAZY | RTLD_GLOBAL)?;
            let calls = Self {
                init: *library.get(c"PMIx_Init")?,
                put: *library.get(c"PMIx_Put")?,
                commit: *library.get(c"PMIx_Commit")?,
                fence: *library.get(c"PMIx_Fence")?,
                get: *library.get(c"PMIx_Get")?,
                finalize: *library.get(c"PMIx_Finalize")?,
            };
            library.into_raw();
            Ok(calls)
        }
    }
}

/// PMIx counts its users, so an MPI library may start and end it before or after us. A launcher
/// takes the last end as the process's, which is why ours waits for the exit.
extern "C" fn finalize(status: c_int, _: *mut c_void) {
    if let Some(client) = CLIENT.get().filter(|_| status & 0xff == 0 && !is_forked()) {
        // SAFETY: it matches the one `PMIx_Init`.
        unsafe { (client.calls.finalize)(ptr::null(), 0) };
    }
}

impl Client {
    /// The caller holds [`JOB`].
    fn get() -> io::Result<&'static Self> {
        if let Some(client) = CLIENT.get() {
            return Ok(client);
        }
        let calls = Calls::load().map_err(|error| {
            let reason = std::error::Error::source(&error).unwrap_or(&error);
            io::Error::other(format!("{reason}; add the folder of {LIBRARY} to LD_LIBRARY_PATH"))
        })?;
        let _badge = memfd_create(badge_name(), MemfdFlags::CLOEXEC)?;
        let mut me = Proc { namespace: [0; 256], rank: 0 };
        // PMIx's thread inherits this name, which tells waits that it will never end them.
        let own_name = rustix::thread::name()?;
        rustix::thread::set_name(&CString::new(format!("{HELPER_PREFIX}pmix"))?)?;
        // SAFETY: `me` is a `pmix_proc_t`.
        let status = unsafe { (calls.init)(&mut me, ptr::null_mut(), 0) };
        rustix::thread::set_name(&own_name)?;
        check("PMIx_Init", status)?;
        // SAFETY: the handler ignores its argument.
        unsafe { on_exit(finalize, ptr::null_mut()) };
        Ok(CLIENT.get_or_init(|| Self { calls, me, process: process::id(), _badge }))
    }

    /// The value of `key` for `rank`, which must be of `kind`. The caller frees what it points to.
    fn fetch(&self, rank: u32, key: &CStr, kind: u16) -> io::Result<Data> {
        let (owner, mut found) = (Proc { rank, ..self.me }, ptr::null_mut());
        // SAFETY: on success `found` is a value that `malloc` made, and is ours.
        let value = unsafe {
            check("PMIx_Get", (self.calls.get)(&owner, key.as_ptr(), ptr::null(), 0, &mut found))?;
            let value = found.read();
            libc::free(found.cast());
            value
        };
        let unexpected = || io::Error::other(format!("{key:?} has type {}", value.kind));
        if value.kind == kind { Ok(value.data) } else { Err(unexpected()) }
    }

    fn count(&self, key: &CStr) -> io::Result<usize> {
        // SAFETY: `fetch` has checked the kind.
        Ok(unsafe { self.fetch(RANK_WILDCARD, key, UINT32)?.uint32 } as usize)
    }

    fn broadcast(&self, id: &mut [u8]) -> io::Result<()> {
        let data = Data { bytes: Bytes { start: id.as_mut_ptr(), len: id.len() } };
        let mut offer = Value { kind: BYTE_OBJECT, data };
        let value = Value { kind: BOOL, data: Data { flag: true } };
        let mut collect = Info { key: [0; 512], flags: 0, value };
        let key = b"pmix.collect";
        collect.key[..key.len()].copy_from_slice(key);
        let everyone = Proc { rank: RANK_WILDCARD, ..self.me };
        // SAFETY: the arguments outlive the calls, which copy them. `fetch` checks the kind, and
        // gives bytes that `malloc` made.
        unsafe {
            if self.me.rank == 0 {
                check("PMIx_Put", (self.calls.put)(SCOPE_GLOBAL, ID_KEY.as_ptr(), &mut offer))?;
            }
            check("PMIx_Commit", (self.calls.commit)())?;
            check("PMIx_Fence", (self.calls.fence)(&everyone, 1, &collect, 1))?;
            let Bytes { start, len } = self.fetch(0, ID_KEY, BYTE_OBJECT)?.bytes;
            if len == id.len() {
                id.copy_from_slice(slice::from_raw_parts(start, len));
            }
            libc::free(start.cast());
        }
        Ok(())
    }
}
