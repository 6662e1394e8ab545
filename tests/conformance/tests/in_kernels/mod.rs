//! Runs the suite in kernels.

use oxshmem::gpu::{Device, Function, GpuVec, GpuWorld, Shape};
use oxshmem::{Result, World};
use oxshmem_conformance::{Program, Stage, cases};
use oxshmem_core::arch::copy;
use oxshmem_core::{Team, Thread};
use oxshmem_test_kernels::Step;

/// Each kernel with the shape of its one workgroup: whole and short waves, and several dimensions.
pub const SHAPES: [(&str, [u32; 3]); 5] = [
    ("run_on_thread", [1, 1, 1]),
    ("run_on_wave", [32, 1, 1]),
    ("run_on_wave", [7, 3, 1]),
    ("run_on_workgroup", [5, 7, 3]),
    ("run_on_workgroup", [1024, 1, 1]),
];

/// Copies values that have padding, and differ in number between PEs, to a new buffer of `room`.
fn upload<T>(gpu: &GpuWorld, values: &[T], room: usize) -> Result<GpuVec<u8>> {
    let mut bytes = vec![0; room * size_of::<T>()];
    // SAFETY: there is room, and the copy is foreign code, which gives padding some value.
    unsafe {
        copy(
            Thread,
            bytes.as_mut_ptr(),
            values.as_ptr().cast(),
            size_of_val(&values[..values.len().min(room)]),
        )
    };
    gpu.alloc_from(&bytes)
}

pub fn run(
    (gpu, device): (&GpuWorld, Device),
    kernel: &Function,
    block: [u32; 3],
    arena: &GpuVec<u8>,
    teams: &[Team],
    steps: &[Step],
    room: usize,
) -> Result<Vec<u8>> {
    let (team_list, step_list) = (upload(gpu, teams, teams.len())?, upload(gpu, steps, room)?);
    let arguments =
        (device, arena.sym(), team_list.sym(), teams.len(), step_list.sym(), steps.len());
    // SAFETY: these are the kernels' parameters, and `to_vec` waits for the kernel.
    unsafe { gpu.launch(kernel, Shape { block, ..Shape::new(1, 1) }, arguments)? };
    arena.to_vec()
}

/// Runs every case with the kernels of `table`, which the build script made.
pub fn conform(world: &World, table: &[(&str, &[u8])], shapes: &[(&str, [u32; 3])]) -> Result<()> {
    let gpu = world.gpu()?;
    conform_as(world, &gpu, gpu.device(), table, shapes)
}

/// As [`conform`], with `device` as the kernels' handle.
pub fn conform_as(
    world: &World,
    gpu: &GpuWorld,
    device: Device,
    table: &[(&str, &[u8])],
    shapes: &[(&str, [u32; 3])],
) -> Result<()> {
    let (stage, me) = (Stage::new(world)?, world.my_pe());
    // Kernels have no active sets, so a team of the same PEs stands in.
    let first = usize::from(world.n_pes() > 1);
    let active_set = world.team().split_strided(first, 1, world.n_pes() - first)?;
    // SAFETY: the code is whole.
    let module = unsafe { gpu.load(table) }?;
    let active_set = active_set.map(|team| gpu.team(team)).transpose()?;
    let (same_parity, reversed) = (gpu.team(stage.same_parity)?, gpu.team(stage.reversed)?);
    for (seed, &(kernel, block)) in shapes.iter().enumerate() {
        let kernel = module.function(kernel)?;
        for &(name, case) in cases::ALL {
            let program = Program::new(case, world.n_pes(), seed as u64);
            let arena = gpu.alloc_from(program.arena(me))?;
            let teams = [
                device.world,
                same_parity.device(),
                reversed.device(),
                active_set.as_ref().unwrap_or(&reversed).device(),
            ];
            let room = (0..world.n_pes()).map(|pe| program.steps(pe).len()).max().unwrap();
            let after =
                run((gpu, device), &kernel, block, &arena, &teams, program.steps(me), room)?;
            program.check(&format!("{name} on {block:?}"), me, &after);
        }
    }
    world.barrier_all()
}
