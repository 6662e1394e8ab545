//! The kernel's side of the real `libmlx5.so.1`.
//!
//! A device that enumeration did not find has the command descriptor -1. This answers what the
//! library writes to that, and so learns of the rings as a kernel does, not from the direct verbs.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use oxshmem_test_nic::QueueLayout;

use crate::device::Device;
use crate::*;

/// The start of libibverbs' private `verbs_device_ops`.
#[repr(C)]
struct Provider {
    name: *const c_char,
    oldest_abi: u32,
    newest_abi: u32,
    unused: [usize; 5],
    alloc_device: unsafe extern "C" fn(*mut u32) -> *mut VerbsDevice,
}

/// The start of its `verbs_device`.
#[repr(C)]
struct VerbsDevice {
    known: ibv_device,
    provider: *const Provider,
    references: c_int,
    list: [usize; 2],
    sysfs: *mut c_void,
}

static PROVIDER: OnceLock<usize> = OnceLock::new();
/// By context, its doorbell registers. By completion queue, its ring.
static REGISTERS: Mutex<BTreeMap<usize, Vec<usize>>> = Mutex::new(BTreeMap::new());
static COMPLETIONS: Mutex<BTreeMap<usize, Completions>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Default)]
struct Completions {
    ring: usize,
    record: usize,
    entries: u32,
}

// What the call into the library that this thread is in has to do with.
thread_local! {
    static OPENING: Cell<*mut VerbsDevice> = const { Cell::new(null_mut()) };
    static MAPPED: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    static CONTEXT: Cell<*mut ibv_context> = const { Cell::new(null_mut()) };
    static QUEUE: Cell<Completions> = Cell::default();
}

macro_rules! registrars {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(provider: *const Provider) {
            if unsafe { CStr::from_ptr((*provider).name) } == c"mlx5" {
                _ = PROVIDER.set(provider.expose_provenance());
            }
        }
    )*};
}
// The names in rdma-core 34 to 58, and in 65.
registrars!(verbs_register_driver_34, verbs_register_driver_65);

/// The function of the real libibverbs.
pub(crate) unsafe fn real<F>(name: &CStr) -> F {
    unsafe {
        let library = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW);
        std::mem::transmute_copy(&libc::dlsym(library, name.as_ptr()))
    }
}

pub(crate) unsafe fn owns(context: *mut ibv_context) -> bool {
    unsafe { Device::of(context) }.format == Some(Format::Mlx5)
}

pub(crate) unsafe fn release<T>(call: &CStr, object: *mut T) -> c_int {
    forget(object);
    let status = unsafe { real::<unsafe extern "C" fn(*mut T) -> c_int>(call)(object) };
    assert_eq!(status, 0, "{call:?}");
    status
}

pub(crate) unsafe fn open(device: &Device) -> *mut ibv_context {
    unsafe {
        libc::dlopen(c"libmlx5.so.1".as_ptr(), libc::RTLD_NOW);
        let provider = *PROVIDER.get().expect("libmlx5.so.1 is installed") as *const Provider;
        // All that it reads of the sysfs record is the version of the kernel's interface.
        let new = ((*provider).alloc_device)(vec![(*provider).newest_abi; 1024].as_mut_ptr());
        // The second reference keeps it from ever being freed.
        ((*new).provider, (*new).references) = (provider, 2);
        device.describe(&mut (*new).known);
        OPENING.set(new);
        let context = real::<unsafe extern "C" fn(_) -> *mut ibv_context>(c"ibv_open_device")(new);
        assert!(!context.is_null(), "{}", std::io::Error::last_os_error());
        let registers = MAPPED
            .take()
            .into_iter()
            .flat_map(|page| (0x800..0xc00).step_by(0x100).map(move |at| page + at));
        REGISTERS.lock().unwrap().insert(context.addr(), registers.collect());
        context
    }
}

fn made<T>(object: *mut T, uses: &[usize]) -> Outcome<*mut T> {
    let errno = || std::io::Error::last_os_error().raw_os_error().unwrap();
    if object.is_null() { Err(errno()) } else { Ok(note(object, uses)) }
}

pub(crate) unsafe fn create_queue(
    context: *mut ibv_context,
    entries: c_int,
) -> Outcome<*mut ibv_cq> {
    type Create = unsafe extern "C" fn(*mut ibv_context, c_int, usize, usize, c_int) -> *mut ibv_cq;
    let queue = made(
        unsafe { real::<Create>(c"ibv_create_cq")(context, entries, 0, 0, 0) },
        &[context.addr()],
    )?;
    COMPLETIONS.lock().unwrap().insert(queue.addr(), QUEUE.get());
    Ok(queue)
}

pub(crate) unsafe fn create_pair(
    domain: *mut ibv_pd,
    wanted: *mut ibv_qp_init_attr,
) -> Outcome<*mut ibv_qp> {
    unsafe {
        let queue = (*wanted).send_cq.addr();
        CONTEXT.set((*domain).context);
        QUEUE.set(COMPLETIONS.lock().unwrap()[&queue]);
        made(
            real::<unsafe extern "C" fn(_, _) -> _>(c"ibv_create_qp")(domain, wanted),
            &[domain.addr(), queue],
        )
    }
}

/// Answers a command of `rdma/ib_user_verbs.h` and `rdma/mlx5-abi.h` that is not an extended one.
unsafe fn answer(command: u32, request: *const u8, response_words: usize) -> Outcome {
    const GET_CONTEXT: u32 = 0;
    const QUERY_DEVICE: u32 = 1;
    const QUERY_PORT: u32 = 2;
    const CREATE_CQ: u32 = 18;
    const CREATE_QP: u32 = 24;
    /// Allocating and freeing a domain, destroying a queue, and changing and destroying a pair.
    const WITHOUT_ANSWER: [u32; 5] = [3, 4, 20, 26, 27];
    let word = |at: usize| unsafe { request.add(at).cast::<u32>().read_unaligned() };
    let address = |at: usize| unsafe { request.add(at).cast::<usize>().read_unaligned() };
    let response = match response_words {
        0 => &mut [],
        words => unsafe { std::slice::from_raw_parts_mut(address(0) as *mut u32, words) },
    };
    response.fill(0);
    match command {
        GET_CONTEXT => {
            unsafe { (*OPENING.get()).sysfs = libc::calloc(1, 4096) };
            let events = unsafe { libc::dup(2) } as u32;
            // Then the sizes of the table of pairs, of a register and of a cache line, and limits.
            let start = [events, 1, 1 << 16, 512, 16, 64, 512 << 16 | 512, 32768, 32768, 32767, 1];
            response[..start.len()].copy_from_slice(&start);
            // One doorbell page of 4 KiB in each system page.
            (response[16], response[17]) = (12, 1);
        }
        QUERY_DEVICE => response[42] = 1 << 24,
        QUERY_PORT => response[9] = 2 << 8,
        CREATE_CQ => {
            QUEUE.set(Completions {
                ring: address(32),
                record: address(40),
                entries: word(16) + 1,
            });
            response[1] = word(16);
        }
        CREATE_QP => {
            let (buffer, record, receive_bytes) = (address(56), address(64), word(76) << word(80));
            let layout = QueueLayout {
                send: (buffer + receive_bytes as usize) as _,
                send_bytes: word(72) * 64,
                record: (record + 4) as _,
                completions: QUEUE.get().ring as _,
                completion_entries: QUEUE.get().entries,
                completion_doorbell: QUEUE.get().record as _,
                ..Default::default()
            };
            let registers = REGISTERS.lock().unwrap()[&CONTEXT.get().addr()].clone();
            response[1] = unsafe { queues::create(Device::of(CONTEXT.get()), layout, registers) };
            // Without enumeration the library expects the oldest response, and then its register's index.
            response[2] = 1;
        }
        _ if WITHOUT_ANSWER.contains(&command) => {}
        _ => return Err(libc::EOPNOTSUPP),
    }
    Ok(())
}

fn refuse(errno: c_int) -> isize {
    <*mut ()>::failure(errno);
    -1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(file: c_int, bytes: *const libc::c_void, len: usize) -> isize {
    let bytes = bytes.cast::<u8>();
    unsafe {
        if file != -1 {
            return libc::syscall(libc::SYS_write, file, bytes, len) as isize;
        }
        let (command, response_words) = (*bytes.cast::<u32>(), *bytes.add(6).cast::<u16>());
        if command >> 31 != 0 {
            return refuse(libc::EOPNOTSUPP);
        }
        answer(command, bytes.add(8), response_words.into()).map_or_else(refuse, |()| len as isize)
    }
}

/// Sends the library to `write`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(file: c_int, request: usize, argument: usize) -> c_int {
    match file {
        -1 => refuse(libc::ENOTTY) as c_int,
        _ => unsafe { libc::syscall(libc::SYS_ioctl, file, request, argument) as c_int },
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    at: usize,
    len: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> usize {
    let map = |flags: c_int, offset: i64| unsafe {
        libc::syscall(libc::SYS_mmap, at, len, access as i64, flags as i64, file as i64, offset)
            as usize
    };
    if file != -1 || flags & libc::MAP_ANONYMOUS != 0 {
        return map(flags, offset);
    }
    let page = map(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, 0);
    MAPPED.with_borrow_mut(|pages| pages.push(page));
    page
}
