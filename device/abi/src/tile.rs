//! Transfers and collectives on a box of elements, in tensors of any rank and strides.
//!
//! A tile has the same coordinates in its source and its destination.

use oxshmem_kernels::arch::Word;
use oxshmem_kernels::observe::{Call, Kind, Plain};
use oxshmem_kernels::{
    Completion, Element, Group, Operation, Operator, Result, Team, Thread, Transport,
};

use crate::code::{ERROR, Reduction, SUCCESS};
use crate::collective::on_team;
use crate::{ContextHandle, State, TeamHandle};

/// What a lane copies of a short row.
const PIECE_BYTES: usize = 16;
/// Where a reduction's flags hold its `ROCSHMEM_TILE_ELEMENT_TYPE`.
const ELEMENT_TYPE_SHIFT: u32 = 56;

/// Two tensors and the box to take from one to the other. Each array has `axes` entries.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Tile {
    pub dest: *mut u8,
    pub source: *const u8,
    /// In elements, as are the next three.
    pub dest_strides: *const usize,
    pub source_strides: *const usize,
    pub start: *const usize,
    pub boundary: *const usize,
    pub axes: i32,
    pub element_size: usize,
}

#[derive(Clone, Copy)]
struct Axis {
    start: usize,
    extent: usize,
    dest_stride: usize,
    source_stride: usize,
}

impl Tile {
    /// The axes, the last one first. Strides are in bytes.
    #[inline(always)]
    unsafe fn axes(&self) -> impl Iterator<Item = Axis> {
        // SAFETY: the caller's promise.
        (0..self.axes as usize).rev().map(|axis| unsafe {
            let start = self.start.add(axis).read();
            Axis {
                start,
                extent: self.boundary.add(axis).read().saturating_sub(start),
                dest_stride: self.dest_strides.add(axis).read().wrapping_mul(self.element_size),
                source_stride: self.source_strides.add(axis).read().wrapping_mul(self.element_size),
            }
        })
    }

    /// The number of rows along the axis `along`, or of elements if there is no such axis.
    #[inline(always)]
    unsafe fn rows(&self, along: usize) -> usize {
        // SAFETY: the caller's promise.
        let axes = unsafe { self.axes() }.enumerate();
        axes.map(|(index, axis)| if index == along { 1 } else { axis.extent }).product()
    }

    /// Where one of those rows starts in the destination and in the source.
    #[inline(always)]
    unsafe fn row(&self, along: usize, mut row: usize) -> (*mut u8, *const u8) {
        let (mut dest, mut source) = (self.dest, self.source);
        // SAFETY: the caller's promise.
        for (index, axis) in unsafe { self.axes() }.enumerate() {
            let extent = if index == along { 1 } else { axis.extent.max(1) };
            let coordinate = axis.start + row % extent;
            row /= extent;
            dest = dest.wrapping_add(coordinate.wrapping_mul(axis.dest_stride));
            source = source.wrapping_add(coordinate.wrapping_mul(axis.source_stride));
        }
        (dest, source)
    }

    /// A call of that `kind` on this tile, whose destination or else whose source is symmetric.
    #[inline(always)]
    unsafe fn call(&self, state: &State<impl Transport>, kind: Kind) -> Call {
        // SAFETY: the caller's promise.
        let count = unsafe { self.rows(usize::MAX) };
        let element = |index: usize| {
            // SAFETY: as above.
            let (dest, source) = unsafe { self.row(usize::MAX, index) };
            state.sym::<u8>(if kind == Kind::PutStrided { dest } else { source })
        };
        let size = count.min(1) * self.element_size;
        let ends = Call::moving(kind, element(0), size).and(element(count.saturating_sub(1)), size);
        ends.of_bytes(count * size)
    }

    /// Shares the tile out in contiguous runs: long rows to `together`, and pieces of short ones to
    /// `alone`, which one lane calls.
    #[inline(always)]
    unsafe fn each_run<G: Group>(
        &self,
        group: G,
        together: impl Fn(*mut u8, *const u8, usize) -> Result<()>,
        alone: impl Fn(*mut u8, *const u8, usize) -> Result<()>,
    ) -> Result<()> {
        let size = self.element_size;
        // SAFETY: the caller's promise.
        unsafe {
            let (along, bytes) = (self.axes().enumerate())
                .find(|(_, axis)| axis.dest_stride == size && axis.source_stride == size)
                .map_or((usize::MAX, size), |(index, axis)| (index, axis.extent * size));
            let (rows, pieces) = (self.rows(along), bytes.div_ceil(PIECE_BYTES));
            if G::IS_THREAD || pieces >= group.size() as usize {
                return (0..rows).try_for_each(|row| {
                    let (dest, source) = self.row(along, row);
                    together(dest, source, bytes)
                });
            }
            group.try_for_each(rows * pieces, |cell| {
                let (dest, source) = self.row(along, cell / pieces);
                let skip = cell % pieces * PIECE_BYTES;
                let length = (bytes - skip).min(PIECE_BYTES);
                alone(dest.wrapping_add(skip), source.wrapping_add(skip), length)
            })
        }
    }
}

/// Defines a blocking transfer of a tile, for a method of the transport and its symmetric side.
macro_rules! transfers {
    ($($(#[$doc:meta])* $name:ident, $inner:ident, $kind:ident: |$state:ident, $dest:ident, $source:ident| $to:expr, $from:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $inner($state: &State<impl Transport>, group: impl Group, tile: &Tile, pe: u32) -> Result<()> {
            let transport = $state.device.transport();
            group.sync();
            // SAFETY: the caller's promise.
            let result = unsafe {
                tile.each_run(
                    group,
                    |$dest, $source, bytes| transport.$name(group, $to, $from, bytes, pe, Completion::Blocking),
                    |$dest, $source, bytes| transport.$name(Thread, $to, $from, bytes, pe, Completion::Blocking),
                )
            };
            $state.device.watch().agree(group, Operation::Transfer, result)
        }

        $(#[$doc])*
        #[inline(always)]
        pub unsafe fn $name(state: &State<impl Transport + Copy>, group: impl Group, context: ContextHandle, tile: Tile, pe: i32) -> i32 {
            // SAFETY: the caller's promise.
            unsafe {
                let (device, pe) = state.aim(context, pe, Kind::$kind);
                let call = || tile.call(state, Kind::$kind).on(pe);
                state.check(device.observe(group, call, || $inner(state, group, &tile, pe)));
            }
            SUCCESS
        }
    )*};
}

transfers! {
    /// Copies a tile to `pe`.
    put, put_to, PutStrided: |state, dest, source| state.sym(dest), source;
    /// Copies a tile from `pe`.
    get, get_from, GetStrided: |state, dest, source| dest, state.sym(source);
}

/// Runs `fetch` once every member's source is ready, and returns once no member still reads one.
#[inline(always)]
unsafe fn between_meetings(
    state: &State<impl Transport>,
    group: impl Group,
    team: TeamHandle,
    (operation, kind): (Operation, Kind),
    tile: &Tile,
    root: i32,
    fetch: impl FnOnce(&Team) -> Result<()>,
) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        if state.team(team).is_none_or(|team| root as u32 >= team.size()) {
            return ERROR;
        }
        on_team(state, team, |team| {
            state.device.observe(
                group,
                || tile.call(state, kind),
                || {
                    state.device.rendezvous(group, team, operation, root as usize)?;
                    fetch(team)?;
                    state.device.rendezvous(group, team, operation, root as usize)
                },
            )
        })
    }
}

/// Gathers every member's tile on every member, stacked along the first axis.
#[inline(always)]
pub unsafe fn allgather(
    state: &State<impl Transport>,
    group: impl Group,
    team: TeamHandle,
    tile: Tile,
) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        between_meetings(
            state,
            group,
            team,
            (Operation::Fcollect, Kind::Fcollect),
            &tile,
            0,
            |team| {
                let step = tile.axes().last().map_or(0, |axis| axis.extent * axis.dest_stride);
                (0..team.size()).try_for_each(|rank| {
                    let dest = tile.dest.wrapping_add(rank as usize * step);
                    get_from(state, group, &Tile { dest, ..tile }, team.pe(rank))
                })
            },
        )
    }
}

/// Copies the root's tile to every member.
#[inline(always)]
pub unsafe fn broadcast(
    state: &State<impl Transport>,
    group: impl Group,
    team: TeamHandle,
    tile: Tile,
    root: i32,
) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        between_meetings(
            state,
            group,
            team,
            (Operation::Broadcast, Kind::Broadcast),
            &tile,
            root,
            |team| get_from(state, group, &tile, team.pe(root as u32)),
        )
    }
}

/// Combines every member's tile on the root. `flags` hold the type of the elements.
#[inline(always)]
pub unsafe fn reduce(
    state: &State<impl Transport>,
    group: impl Group,
    team: TeamHandle,
    tile: Tile,
    root: i32,
    operator: i32,
    flags: u64,
) -> i32 {
    let number = match flags >> ELEMENT_TYPE_SHIFT {
        9 | 10 | 19 => Reduction::FLOAT,
        20 => Reduction::BFLOAT,
        code @ 1..=18 if code % 2 == 1 => Reduction::SIGNED,
        1..=18 => Reduction::UNSIGNED,
        _ => return ERROR,
    };
    let reduction = Reduction { operator, number };
    // SAFETY: the caller's promise.
    unsafe {
        between_meetings(
            state,
            group,
            team,
            (Operation::Reduce, Kind::Reduce),
            &tile,
            root,
            |team| {
                let count = if team.rank() == root as u32 { tile.rows(usize::MAX) } else { 0 };
                let combined = group.try_for_each(count, |index| {
                    let (dest, source) = tile.row(usize::MAX, index);
                    match tile.element_size {
                        1 => combine::<u8>(state, team, reduction, dest, source),
                        2 => combine::<u16>(state, team, reduction, dest, source),
                        4 => combine::<u32>(state, team, reduction, dest, source),
                        _ => combine::<u64>(state, team, reduction, dest, source),
                    }
                });
                state.device.watch().agree(group, Operation::Reduce, combined)
            },
        )
    }
}

/// Combines one element of every member, in the order of the ranks.
#[inline(always)]
unsafe fn combine<W: Word + Element>(
    state: &State<impl Transport>,
    team: &Team,
    operator: impl Operator<W>,
    dest: *mut u8,
    source: *const u8,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let device: &Plain<_> = &state.device.context;
        let element = |rank| device.g::<W>(state.sym(source), team.pe(rank));
        let total = (1..team.size())
            .try_fold(element(0)?, |so_far, rank| Ok(operator.apply(so_far, element(rank)?)))?;
        dest.cast::<W>().write(total);
    }
    Ok(())
}
