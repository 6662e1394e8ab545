//! The library's kernels, on the CPU.

use oxshmem_kernels::arch::{Word, copy};
use oxshmem_kernels::observe::Probe;
use oxshmem_kernels::{
    Atomic, AtomicOp, Completion, Context, Crew, Device, Group, Result, Sym, Team, Thread,
    Transport,
};
use oxshmem_library::{Movement, Packed, Transfer, Update};

use crate::memory::is_on_device;
use crate::state;
use crate::stream::Work;

/// A kernel's view of the windows, in which each access is checked.
struct Windows {
    gpu: usize,
    own: usize,
    all: Vec<usize>,
}

fn behind(gpu: usize, address: usize, len: usize) -> *mut u8 {
    let state = state();
    assert!(
        len == 0 || is_on_device(address) || state.is_pinned(address),
        "a kernel faults on pageable memory"
    );
    state.behind(gpu, address, len) as _
}

impl Windows {
    fn context(gpu: usize, device: Device) -> Context<Self> {
        let start = Sym::<u8>::at_offset(0);
        let (own, first) = (device.local(start).addr(), device.direct(start, 0));
        let window = |pe| match device.direct(start, pe).unwrap().addr() {
            // With a stride of zero, the host gets the table's address for every PE.
            table if first == device.direct(start, 1) => unsafe {
                *behind(gpu, table + 8 * pe as usize, 8).cast()
            },
            window => window,
        };
        let all = (0..device.n_pes()).map(window).collect();
        let recorder = behind(gpu, device.watch().probe().recorder().addr(), 0);
        let watch = device.watch().probed(unsafe { Probe::new(recorder.cast()) });
        Context::new(Self { gpu, own, all }, watch, device.n_pes())
    }

    fn at<E>(&self, address: Sym<E>, pe: u32, len: usize) -> *mut u8 {
        behind(self.gpu, self.all[pe as usize] + address.offset(), len)
    }

    /// The core passes on what [`Transport::local`] has already looked up.
    fn buffer(&self, address: usize, len: usize) -> *mut u8 {
        let is_looked_up = is_on_device(address.wrapping_sub(crate::memory::SPACE_BYTES));
        if is_looked_up { address as _ } else { behind(self.gpu, address, len) }
    }
}

unsafe impl Transport for Windows {
    const ALWAYS_DIRECT: bool = true;

    fn local(&self, address: Sym<u8>) -> *mut u8 {
        behind(self.gpu, self.own + address.offset(), 0)
    }

    fn direct(&self, address: Sym<u8>, pe: u32) -> Option<*mut u8> {
        Some(self.at(address, pe, 0))
    }

    unsafe fn put(
        &self,
        group: impl Group,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        pe: u32,
        _: Completion,
    ) -> Result<()> {
        unsafe { copy(group, self.at(dest, pe, bytes), self.buffer(source.addr(), bytes), bytes) };
        Ok(())
    }

    unsafe fn get(
        &self,
        group: impl Group,
        dest: *mut u8,
        source: Sym<u8>,
        bytes: usize,
        pe: u32,
        _: Completion,
    ) -> Result<()> {
        unsafe { copy(group, self.buffer(dest.addr(), bytes), self.at(source, pe, bytes), bytes) };
        Ok(())
    }

    unsafe fn atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<W> {
        Ok(unsafe { W::apply(self.at(word, pe, size_of::<W>()).cast(), op) })
    }

    fn fence(&self) -> Result<()> {
        Ok(())
    }

    fn quiet(&self) -> Result<()> {
        Ok(())
    }
}

/// A copy of a launch's argument.
#[derive(Clone, Copy)]
struct Argument<T>(T);
unsafe impl<T> Send for Argument<T> {}
unsafe impl<T> Sync for Argument<T> {}

impl<T> Argument<T> {
    unsafe fn read(arguments: *const *const u8, index: usize) -> Self {
        Self(unsafe { arguments.add(index).read().cast::<T>().read() })
    }

    fn get(self) -> T {
        self.0
    }
}

fn grid(
    gpu: usize,
    device: Argument<Device>,
    count: u32,
    block: impl Fn(&Context<Windows>, Crew<Thread>) -> Result<()> + Send + Sync + 'static,
) -> Work {
    Box::new(move || {
        let (context, block) = (&Windows::context(gpu, device.get()), &block);
        std::thread::scope(|scope| {
            for index in (0..count).rev() {
                scope.spawn(move || block(context, Crew { group: Thread, index, count }));
            }
        });
    })
}

unsafe fn reduction<W: Word + Send + Sync>(
    gpu: usize,
    blocks: u32,
    arguments: *const *const u8,
) -> Work {
    unsafe {
        let (team, operator) = (
            Argument::<Team>::read(arguments, 1).get(),
            Argument::<Packed>::read(arguments, 2).get(),
        );
        let [dest, source] = [3, 4].map(|index| Argument::<Sym<W>>::read(arguments, index).get());
        let count = Argument::<usize>::read(arguments, 5).get();
        grid(gpu, Argument::read(arguments, 0), blocks, move |context, crew| {
            context.reduce(crew, &team, operator, dest, source, count)
        })
    }
}

/// Copies the arguments of a launch, and gives the work that it stands for.
pub(crate) unsafe fn prepare(
    name: &str,
    gpu: usize,
    blocks: u32,
    arguments: *const *const u8,
) -> Work {
    unsafe {
        match name {
            "oxshmem_update" => {
                let update = Argument::<Update>::read(arguments, 0);
                Box::new(move || {
                    let Update { word, earlier, .. } = update.get();
                    let (word, earlier) =
                        (behind(gpu, word.addr(), 4), behind(gpu, earlier.addr(), 8).cast());
                    Update { word, earlier, ..update.get() }.run();
                })
            }
            "oxshmem_transfer" => {
                let transfer = Argument::<Transfer>::read(arguments, 1);
                grid(gpu, Argument::read(arguments, 0), blocks, move |context, crew| {
                    transfer.get().run(context, crew)
                })
            }
            "oxshmem_move" => {
                let (team, movement) = (
                    Argument::<Team>::read(arguments, 1).get(),
                    Argument::<Movement>::read(arguments, 2).get(),
                );
                grid(gpu, Argument::read(arguments, 0), blocks, move |context, crew| {
                    movement.run(context, crew, &team)
                })
            }
            "oxshmem_reduce_1" => reduction::<u8>(gpu, blocks, arguments),
            "oxshmem_reduce_2" => reduction::<u16>(gpu, blocks, arguments),
            "oxshmem_reduce_4" => reduction::<u32>(gpu, blocks, arguments),
            "oxshmem_reduce_8" => reduction::<u64>(gpu, blocks, arguments),
            _ => panic!("only the library's kernels run here, not `{name}`"),
        }
    }
}
