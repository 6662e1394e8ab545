//! The entry points. A fault reaches the host through the job's board.

use oxshmem_kernels::{Group, Sym, Team, Workgroup, arch};

use crate::{Movement, Packed, Transfer, Update};

cfg_select! {
    // These kernels have one block, and only get teams that span nodes.
    feature = "ro" => {
        use oxshmem_kernels::{CompactRoute, WithGda};

        type Device = oxshmem_kernels::Device<WithGda<CompactRoute>>;

        #[inline(always)]
        fn crew() -> impl Group {
            Workgroup
        }
    }
    _ => {
        use oxshmem_kernels::{Crew, Device, grid};

        #[inline(always)]
        fn crew() -> impl Group {
            Crew { group: Workgroup, index: grid::workgroup(), count: grid::workgroups() }
        }
    }
}

/// Lets the compiler leave out the code for teams that this build never gets.
#[inline(always)]
unsafe fn suitable(team: &Team) -> &Team {
    // SAFETY: the host chooses the build by the team.
    unsafe { core::hint::assert_unchecked(!cfg!(feature = "ro") || team.spans_nodes()) };
    team
}

macro_rules! kernels {
    ($($name:ident $parameters:tt => $body:expr;)*) => {$(
        /// # Safety
        /// As for the call that it makes.
        #[allow(improper_ctypes_definitions, reason = "one compiler lays out both sides")]
        #[unsafe(no_mangle)]
        unsafe extern "gpu-kernel" fn $name $parameters {
            arch::wait_for_earlier_kernels();
            // SAFETY: the caller's promise.
            _ = unsafe { $body };
        }
    )*};
}

kernels! {
    oxshmem_update(update: Update) => update.run();
    oxshmem_transfer(device: Device, transfer: Transfer) => transfer.run(&device, crew());
    oxshmem_move(device: Device, team: Team, movement: Movement) => movement.run(&device, crew(), suitable(&team));
}

macro_rules! reductions {
    ($($name:ident: $word:ty),*) => {
        kernels! {$(
            $name(device: Device, team: Team, operator: Packed, dest: Sym<$word>, source: Sym<$word>, count: usize)
                => device.reduce(crew(), suitable(&team), operator, dest, source, count);
        )*}
    };
}
reductions!(oxshmem_reduce_1: u8, oxshmem_reduce_2: u16, oxshmem_reduce_4: u32, oxshmem_reduce_8: u64);
