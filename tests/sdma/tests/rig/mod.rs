//! Jobs whose host heaps stand in for GPU heaps, with a test driver for each PE.

use std::sync::Arc;

use oxshmem::{Bootstrap, Result, World};
use oxshmem_conformance::settings;
use oxshmem_core::{Context, Sym};
use oxshmem_ipc::Ipc;
use oxshmem_sdma::host::{Plan, Queues};
use oxshmem_sdma::{LINK_ADDRESS, Link, Sdma, Thresholds};
use oxshmem_test_sdma::{Machine, TestDriver};

/// Rings so short that they wrap and fill, and whose positions soon pass 2^32.
const RING_BYTES: usize = 4096;
const FIRST_POSITION: u64 = (1 << 32) - 200;

pub fn connect(
    bootstrap: &dyn Bootstrap,
    driver: &Arc<TestDriver>,
    channels: u32,
) -> Result<Queues, String> {
    let uuid = TestDriver::uuid(bootstrap.rank());
    let plan = Plan { uuid, maps: &|_| true, channels, ring_bytes: RING_BYTES };
    Queues::connect(bootstrap, Ok(driver.clone()), &plan).unwrap()
}

pub struct Pe<'a> {
    pub world: &'a World,
    pub context: Context<Sdma>,
    pub driver: &'a TestDriver,
    pub queues: &'a Queues,
}

pub fn job(
    n_pes: usize,
    channels: u32,
    thresholds: Thresholds,
    main: impl Fn(Pe<'_>) -> Result<()> + Sync,
) {
    let bootstraps = oxshmem_bootstrap::threads(n_pes).unwrap();
    World::threads_with(n_pes, &settings(), |world| {
        let (me, raw) = (world.my_pe(), world.raw());
        let machine = Machine { first_position: FIRST_POSITION, ..Machine::default() };
        let driver = TestDriver::new(machine, me);
        let queues = connect(&*bootstraps[me], &driver, channels).unwrap();
        let mut room = vec![0u64; Link::bytes(Some(&queues)).div_ceil(8)];
        let link = room.as_mut_ptr().cast();
        let window = |pe| raw.direct(Sym::<u8>::at_offset(0), pe).unwrap();
        let stride = window(1).addr() - window(0).addr();
        // SAFETY: the link has room and outlives the context, and the windows are evenly spaced.
        let transport = unsafe {
            Link::write(link, thresholds, *raw.watch(), Some(&queues), |to, from, bytes| {
                to.copy_from(from, bytes);
                Ok::<_, oxshmem::Error>(())
            })?;
            raw.local(LINK_ADDRESS).write(link);
            Sdma::new(Ipc::new(window(0), stride, me as u32))
        };
        let context = Context::new(transport, *raw.watch(), raw.n_pes());
        main(Pe { world: &world, context, driver: &driver, queues: &queues })?;
        queues.drain(raw.watch())?;
        world.finalize()
    })
    .unwrap();
}
