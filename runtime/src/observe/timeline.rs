//! `OXSHMEM_TIMELINE`: a JSON array of Chrome's trace events, which Perfetto opens.
//!
//! The PEs of a node append whole lines to one file. The format allows the closing bracket to be
//! missing, so the file of a job that failed opens too.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread::ThreadId;
use std::time::{SystemTime, UNIX_EPOCH};

use oxshmem_bootstrap::Bootstrap;
use oxshmem_core::arch::now_ns;
use oxshmem_core::observe::{Event, Kind};

use super::{Caller, say};
use crate::error::everywhere;
use crate::{Error, Result};

const BUFFER_BYTES: usize = 64 << 10;

/// One row of the timeline.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Track {
    Host(ThreadId),
    Lane { workgroup: u32, thread: u32 },
}

pub(super) struct Timeline {
    /// Gone once a write has failed.
    file: Option<File>,
    lines: String,
    pe: usize,
    is_first_on_node: bool,
    /// When PE 0 started, by this process's clock.
    origin_ns: i64,
    tracks: HashMap<Track, usize>,
}

/// Nodes may share a file system on which appends are not atomic, so each has its own file.
fn path_on_node(path: &Path, first_pe: usize) -> PathBuf {
    let extension = path.extension().unwrap_or("json".as_ref()).display();
    if first_pe == 0 { path.into() } else { path.with_extension(format!("{first_pe}.{extension}")) }
}

fn wall_clock_ns() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64
}

impl Timeline {
    /// Collective, also for PEs without a `path`.
    pub(super) fn start(job: &dyn Bootstrap, path: Option<&str>) -> Result<Option<Self>> {
        let (pe, first_pe) = (job.rank(), job.node_pes()[0]);
        let path = path.map(|path| path_on_node(path.as_ref(), first_pe));
        let open = |path: PathBuf| {
            let begun = if pe == first_pe { std::fs::write(&path, "[\n") } else { Ok(()) };
            let file =
                begun.and_then(|()| OpenOptions::new().append(true).create(true).open(&path));
            file.map_err(|reason| Error::Timeline { path, reason })
        };
        let file = everywhere(job, path.map(open).transpose())?;
        let starts = job.all_gather(&wall_clock_ns().to_le_bytes())?;
        let start_ns = starts.iter().filter_map(|start| start.first_chunk().copied());
        let start_ns = start_ns.map(i64::from_le_bytes).min().unwrap_or_default();
        Ok(file.map(|file| Self {
            file: Some(file),
            lines: format!(
                r#"{{"ph":"M","name":"process_name","pid":{},"args":{{"name":"PE {pe}"}}}},{}"#,
                pe + 1,
                '\n'
            ),
            pe,
            is_first_on_node: pe == first_pe,
            origin_ns: now_ns() as i64 - (wall_clock_ns() - start_ns),
            tracks: HashMap::new(),
        }))
    }

    /// Adds a call that has ended, and whose start is by this process's clock.
    pub(super) fn add(&mut self, caller: Caller, event: &Event) {
        let &Event { kind, context, pe, workgroup, thread, bytes, start_ns, took_ns, .. } = event;
        let track = match caller {
            Caller::Host => Track::Host(std::thread::current().id()),
            Caller::Kernel => Track::Lane { workgroup, thread },
        };
        // Perfetto takes process 0 for the idle task.
        let (pid, next, lines) = (self.pe + 1, self.tracks.len() + 1, &mut self.lines);
        let tid = *self.tracks.entry(track).or_insert_with(|| {
            let name = match track {
                Track::Host(_) => "host thread".into(),
                Track::Lane { .. } => format!("workgroup {workgroup}, thread {thread}"),
            };
            _ = writeln!(
                lines,
                r#"{{"ph":"M","name":"thread_name","pid":{pid},"tid":{next},"args":{{"name":"{name}"}}}},"#
            );
            next
        });
        let micros = |ns: i64| ns.max(0) as f64 / 1e3;
        let (start, took) = (micros(start_ns as i64 - self.origin_ns), micros(took_ns as i64));
        let peer = if pe == Event::NO_PE { String::new() } else { format!(r#","pe":{pe}"#) };
        _ = writeln!(
            lines,
            r#"{{"ph":"X","name":"{}","cat":"{caller}","pid":{pid},"tid":{tid},"ts":{start},"dur":{took},"args":{{"context":{context},"bytes":{bytes}{peer}}}}},"#,
            Kind::name_of(kind),
        );
        if self.lines.len() >= BUFFER_BYTES {
            self.flush();
        }
    }

    pub(super) fn flush(&mut self) {
        let write = |mut file: &File| file.write_all(self.lines.as_bytes());
        if let Some(Err(error)) = self.file.as_ref().map::<io::Result<()>, _>(write) {
            say(self.pe, format_args!("the timeline ends here: {error}"));
            self.file = None;
        }
        self.lines.clear();
    }

    /// Ends the array, once every PE of the node has flushed for the last time.
    pub(super) fn close(mut self) {
        if self.is_first_on_node {
            let pid = self.pe + 1;
            _ = writeln!(
                self.lines,
                r#"{{"ph":"M","name":"process_sort_index","pid":{pid},"args":{{"sort_index":0}}}}]"#
            );
        }
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        self.flush();
    }
}
