//! Counts the PEs over the backend:
//! `ROCSHMEM_DISABLE_MIXED_IPC=1 oxshmem run -n 4 target/debug/tcp-backend`

use oxshmem::World;
use tcp_backend::Tcp;

fn main() -> oxshmem::Result<()> {
    let world = World::init_with_backend(Tcp::connect)?;
    let count = world.alloc::<u64>(1)?;
    world.atomic_add(count.at(0)?, 1, 0)?;
    world.barrier_all()?;
    println!("PE {} counts {} PEs", world.my_pe(), world.g(count.at(0)?, 0)?);
    world.finalize()
}
