//! Teams as kernels take them.

use oxshmem_core::{ChannelLayout, Channels, Context, MAX_TEAMS, PeSet, Sym, Transport};

use crate::World;
use crate::raw::RawTeam;

pub(super) const LAYOUT: ChannelLayout = ChannelLayout::GPU;
/// A window starts with every team's channel.
const CHANNELS_BYTES: usize = MAX_TEAMS * LAYOUT.bytes();
/// With a network, the teams on this many channels have a work area after the channels. A reduction
/// makes two trips for each time that it fills its area.
const ROOMY_TEAMS: usize = 16;
const WORK_BYTES: usize = 2 << 20;

pub(super) struct KernelTeams {
    channels: Channels,
    /// The PEs that this one maps and the job's [`Transport::node_size`], if the heap needs a network.
    nodes: Option<(PeSet, u32)>,
}

impl KernelTeams {
    pub(super) fn new(world: &World, is_networked: bool) -> Self {
        let node_size = world.raw().transport().node_size().filter(|_| is_networked);
        let nodes = node_size.map(|size| (world.shared_team().raw.members(), size));
        Self { channels: Channels::new(Sym::at_offset(0), LAYOUT, 0), nodes }
    }

    /// What teams take at the start of a window.
    pub(super) fn bytes(&self) -> usize {
        CHANNELS_BYTES + self.nodes.map_or(0, |_| ROOMY_TEAMS * WORK_BYTES)
    }

    /// The team of `members`, of which this PE is one, on channel `index`.
    pub(super) fn team(
        &self,
        context: &Context<impl Transport>,
        index: usize,
        members: PeSet,
    ) -> RawTeam {
        let maps_all = |mapped: PeSet| {
            (0..members.size()).all(|rank| mapped.rank_of(members.pe(rank)).is_some())
        };
        let node_size = self.nodes.filter(|&(mapped, _)| !maps_all(mapped)).map(|(_, size)| size);
        let team = self.channels.team_on_nodes(context, index, members, node_size);
        let team = team.expect("this PE is a member");
        if node_size.is_none() || index >= ROOMY_TEAMS {
            return team;
        }
        let work = context.local(Sym::at_offset(CHANNELS_BYTES + index * WORK_BYTES));
        team.with_work_area(std::ptr::slice_from_raw_parts_mut(work, WORK_BYTES))
    }
}
