//! The engine beside rdma-core 65's own providers: the same seeded requests and completions go to
//! both, which must write the same bytes and report the same outcomes. docs/gda.md lists what is
//! meant to differ.

use std::collections::VecDeque;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use fastrand::Rng;
use oxshmem_core::{AtomicOp, Board, Watch};
use oxshmem_gda::{Action, Bounce, Debt, Gda, Link, Parts, Place, Queue, QueuePair, Rings, Work};
use oxshmem_gda_tests::{Callers, Threads, provider};
use oxshmem_test_nic::{Completion, Format};
use rstest::rstest;

/// As in provider.c.
const QUEUE_NUMBER: u32 = 0x12345;
const COMPLETION_NUMBER: u32 = 0x6789;
const MTU: u32 = 1024;
/// Few enough for every provider's ring.
const MOST_UNDER_WAY: u64 = 14;

static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    env::var_os("RDMA_CORE").expect("RDMA_CORE names rdma-core 65's prefix").into()
});

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let (program, lib) =
        (Path::new(env!("CARGO_TARGET_TMPDIR")).join("provider"), PREFIX.join("lib"));
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-fno-strict-aliasing", "-Wall", "-Wextra", "-Werror", "-rdynamic", "-o"])
        .arg(&program);
    cc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oracle/provider.c"));
    cc.arg("-isystem").arg(PREFIX.join("include")).arg("-L").arg(&lib);
    cc.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(&lib).arg("-libverbs");
    assert!(cc.status().unwrap().success());
    program
});

/// The lines that the provider prints for `script`, each with the acknowledgement that it ends in.
fn ask_provider(format: Format, script: &str) -> Vec<(String, u64)> {
    let name = ["mlx5", "bnxt_re", "ionic"][format as usize];
    let input = tempfile::NamedTempFile::new().unwrap();
    fs::write(&input, script).unwrap();
    let mut provider = Command::new(&*PROGRAM);
    provider.arg(name).arg(PREFIX.join(format!("lib/libibverbs/lib{name}-rdmav65.so")));
    let output = provider.stdin(input.reopen().unwrap()).output().unwrap();
    assert!(
        output.status.success(),
        "{}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    let split = |line: &str| {
        let (text, acknowledgement) = line.split_once(" | ").unwrap();
        (text.to_owned(), u64::from_str_radix(acknowledgement, 16).unwrap())
    };
    String::from_utf8(output.stdout).unwrap().lines().map(split).collect()
}

/// Drives the engine on rings of the provider's sizes, and keeps a script of the same for the provider.
struct Pair {
    format: Format,
    sizes: String,
    memory: Threads,
    rings: Rings,
    queue: Option<Queue>,
    /// Where each posting that is not complete ends.
    under_way: VecDeque<u64>,
    posted: u64,
    completed: u64,
    completions: u64,
    script: String,
    lines: Vec<(String, u64)>,
}

impl Pair {
    fn new(format: Format) -> Self {
        Self {
            format,
            sizes: ask_provider(format, "queue 0").remove(0).0,
            memory: Threads::default(),
            rings: Rings::default(),
            queue: None,
            under_way: VecDeque::new(),
            posted: 0,
            completed: 0,
            completions: 0,
            script: String::new(),
            lines: Vec::new(),
        }
    }

    fn open(&mut self, first_psn: u32) {
        let sizes = Vec::from_iter(
            self.sizes.split(' ').map(|size| u32::from_str_radix(size, 16).unwrap()),
        );
        let [send_bytes, completion_entries, msn_entries] = sizes[..] else { panic!("{sizes:?}") };
        let (memory, completion_bytes) = (&mut self.memory, self.format.completion_bytes());
        let send = memory.shared((send_bytes + 8 * msn_entries) as usize);
        let mut blank = vec![0u8; completion_bytes];
        blank[completion_bytes - 1] = if self.format == Format::Mlx5 { 0xf0 } else { 0 };
        self.rings = Rings {
            send,
            completions: memory.own(&blank.repeat(completion_entries as usize)),
            doorbell: memory.own(&[0]),
            completion_doorbell: memory.shared(8),
            record: memory.own(&[0]),
            msn_table: send.wrapping_add(send_bytes as usize).cast(),
            doorbell_base: u64::from(QUEUE_NUMBER) << 24,
            completion_doorbell_base: u64::from(COMPLETION_NUMBER) << 24,
            send_bytes,
            // With no room to spare the engine acknowledges every completion, and so whichever the
            // provider does.
            depth: completion_entries - 1,
            completion_entries,
            completion_bytes: completion_bytes as u32,
            number: QUEUE_NUMBER,
            completion_number: COMPLETION_NUMBER,
            msn_entries,
            mtu: MTU,
            first_psn,
        };
        let nowhere = std::ptr::null_mut::<u8>();
        let link = Link::new(Parts {
            watch: new_watch(memory),
            window: nowhere,
            queue_pairs: memory.own(&[QueuePair::new(self.rings)]),
            segments: nowhere.cast(),
            bounce: Bounce {
                memory: nowhere,
                place: Place::default(),
                states: nowhere.cast(),
                cells: 1,
                trays: 1,
                tray_bytes: 64,
            },
            n_pes: 1,
            max_message: 1 << 30,
            provider: provider(self.format),
            segments_are_foreign: false,
        });
        // SAFETY: the memory lives, and a bare queue uses neither segments nor bounce memory.
        self.queue = unsafe { Gda::new(memory.own(&[link])) }.queue(0);
        self.under_way.clear();
        (self.posted, self.completed, self.completions) = (0, 0, 0);
        writeln!(self.script, "queue {first_psn:x}").unwrap();
        self.lines.push((self.sizes.clone(), 0));
    }

    fn note(&mut self, line: String) {
        // SAFETY: the word lives, and nothing else runs.
        self.lines.push((line, unsafe { self.rings.completion_doorbell.cast::<u64>().read() }));
    }

    fn random_work(&mut self, rng: &mut Rng) -> Work {
        let [remote, local] = [0; 2].map(|_| Place { address: rng.u64(..), key: rng.u32(..) });
        let (kind, mut data) = (rng.usize(..5), [0; 4].map(|_| rng.u64(..)));
        let most_bytes = 1 << rng.u32(..=30);
        let (action, bytes) = match kind {
            0 => (Action::Write(local), rng.u32(1..=most_bytes)),
            1 => {
                let bytes = rng.u32(1..=[28, 16, 32][self.format as usize]);
                (bytes as usize..32).for_each(|byte| data[byte / 8] &= !(0xff << (byte % 8 * 8)));
                (Action::Inline(data), bytes)
            }
            2 => (Action::Read(local), rng.u32(1..=most_bytes)),
            3 => (Action::Atomic(AtomicOp::Add(data[0]), local), 8),
            _ => (
                Action::Atomic(AtomicOp::CompareSwap { expected: data[0], new: data[1] }, local),
                8,
            ),
        };
        let numbers = [
            kind as u64,
            bytes.into(),
            remote.address,
            remote.key.into(),
            local.address,
            local.key.into(),
        ];
        self.script += "work";
        numbers.iter().chain(&data).for_each(|number| write!(self.script, " {number:x}").unwrap());
        self.script += "\n";
        Work { action, remote, bytes }
    }

    fn post(&mut self, rng: &mut Rng, has_two: bool) {
        let (first, then) = (self.random_work(rng), has_two.then(|| self.random_work(rng)));
        self.script += "post\n";
        let (mut line, rings) = (String::new(), self.rings);
        // SAFETY: no NIC acts on the entries, and the rings live.
        unsafe {
            self.posted = self.queue.unwrap().post(&first, then.as_ref(), Debt::None).unwrap();
            let words = (rings.send_bytes / 8 + rings.msn_entries) as usize;
            let words = std::slice::from_raw_parts_mut(rings.send.cast::<u64>(), words);
            for (index, word) in words.iter_mut().enumerate().filter(|(_, word)| **word != 0) {
                write!(line, "{:x}:{:x} ", 8 * index, std::mem::take(word)).unwrap();
            }
            write!(line, "record {:x} doorbell {:x}", *rings.record, *rings.doorbell).unwrap();
        }
        self.under_way.push_back(self.posted);
        self.note(line);
    }

    fn complete(&mut self, error: Option<u8>) {
        let (queue, entries) = (self.queue.unwrap(), u64::from(self.rings.completion_entries));
        assert_eq!(queue.poll(), Ok(self.completed));
        self.completed = self.under_way.pop_front().unwrap();
        let (lap, index) = (self.completions / entries, (self.completions % entries) as usize);
        let send_bytes = self.rings.send_bytes.into();
        let completion =
            Completion { queue: QUEUE_NUMBER, send_bytes, entry: self.completed - 1, lap, error };
        let bytes = completion.bytes(self.format);
        self.completions += 1;
        write!(self.script, "complete {index:x}").unwrap();
        for &word in bytes.as_chunks().0 {
            write!(self.script, " {:x}", u64::from_ne_bytes(word)).unwrap();
        }
        self.script += "\n";
        // SAFETY: the entry lies in the ring.
        unsafe {
            self.rings
                .completions
                .add(index * bytes.len())
                .cast_mut()
                .copy_from(bytes.as_ptr(), bytes.len())
        };
        self.note(match queue.poll() {
            Ok(count) => format!("complete {count:x}"),
            Err(fault) => format!("failed {:x}", fault.nic_failure().unwrap().1 as u8),
        });
    }

    fn run(&mut self, rng: &mut Rng, entries: u64) {
        while self.posted < entries {
            if self.posted + 2 - self.completed > MOST_UNDER_WAY
                || !self.under_way.is_empty() && rng.bool()
            {
                self.complete(None);
            } else {
                let has_two = rng.u8(..4) == 0;
                self.post(rng, has_two);
            }
        }
        while !self.under_way.is_empty() {
            self.complete(None);
        }
    }

    /// Returns how many acknowledgements were compared.
    fn compare(&self) -> usize {
        let theirs = ask_provider(self.format, &self.script);
        assert_eq!(theirs.len(), self.lines.len());
        for (step, (ours, theirs)) in self.lines.iter().zip(&theirs).enumerate() {
            assert_eq!(ours.0, theirs.0, "at step {step}");
            assert!(
                theirs.1 == 0 || theirs.1 == ours.1,
                "at step {step}: {ours:x?} for {theirs:x?}"
            );
        }
        theirs.iter().filter(|line| line.1 != 0).count()
    }
}

/// The watch of a job of its own, which an error completion may end.
fn new_watch(memory: &mut Threads) -> Watch {
    // SAFETY: the board is zeroed, has a seat for the one PE, and lives as long as the rings.
    unsafe { Watch::new(Board::from_raw(memory.shared(Board::bytes(1))), 0, false, Some(1 << 30)) }
}

/// More entries than 16 bits count, so that every ring and index wraps.
#[rstest]
#[ignore = "needs rdma-core 65"]
fn entries_doorbells_and_completions_agree(
    #[values(Format::Mlx5, Format::Bnxt, Format::Ionic)] format: Format,
) {
    let (mut pair, mut rng) = (Pair::new(format), Rng::with_seed(65));
    pair.open(0xff_ff00);
    pair.run(&mut rng, 70_000);
    assert!(pair.compare() > 400);
}

#[rstest]
#[ignore = "needs rdma-core 65"]
fn every_error_is_decoded_alike(
    #[values(Format::Mlx5, Format::Bnxt, Format::Ionic)] format: Format,
) {
    let (mut pair, mut rng) = (Pair::new(format), Rng::with_seed(66));
    for code in (1..=0x24).chain([0xff]) {
        pair.open(rng.u32(..1 << 24));
        pair.run(&mut rng, u64::from(code) * 9);
        pair.post(&mut rng, false);
        pair.complete(Some(code));
    }
    assert_eq!(pair.lines.iter().filter(|line| line.0.starts_with("failed")).count(), 0x25);
    pair.compare();
}
