//! Reads packets by the table of their fields.

use std::sync::LazyLock;

/// A packet that an engine can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Packet {
    Nop,
    Copy { to: u64, from: u64, bytes: u64 },
    Fence { word: u64, value: u32 },
    Add { word: u64, amount: u64 },
}

struct Field {
    name: &'static str,
    word: usize,
    mask: u32,
    shift: u32,
}

static FIELDS: LazyLock<Vec<Field>> = LazyLock::new(|| {
    let parse = |line: &'static str| {
        let [name, word, mask, shift] = line.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let mask = u32::from_str_radix(&mask[2..], 16).unwrap();
        Field { name, word: word.parse().unwrap(), mask, shift: shift.parse().unwrap() }
    };
    include_str!("../layouts.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(parse)
        .collect()
});

/// The words of a packet, less the fields that have been taken.
struct Unread(&'static str, Vec<u32>);

impl Unread {
    fn new(kind: &'static str, words: &[u32]) -> Self {
        let own = FIELDS.iter().filter(|field| field.name.starts_with(kind));
        Self(kind, words[..=own.map(|field| field.word).max().unwrap()].to_vec())
    }

    fn take(&mut self, part: &str) -> u64 {
        let is_it = |field: &&Field| field.name.starts_with(self.0) && field.name.contains(part);
        let &Field { word, mask, shift, .. } = FIELDS.iter().find(is_it).unwrap();
        let value = self.1[word] >> shift & mask;
        self.1[word] &= !(mask << shift);
        value.into()
    }

    fn take_wide(&mut self, part: &str) -> u64 {
        self.take(&format!("{part}_LO")) | self.take(&format!("{part}_HI")) << 32
    }
}

impl Packet {
    /// The packet that `words` start with, and its length in words.
    ///
    /// # Panics
    /// If it is unknown, is cut short, or sets any other bit.
    pub fn decode(words: &[u32]) -> (Self, usize) {
        let kind = match Unread::new("NOP", words).take("HEADER_op") {
            0 => "NOP",
            1 => "COPY_LINEAR",
            5 => "FENCE",
            10 => "ATOMIC",
            other => panic!("no packet has the opcode {other}"),
        };
        let mut unread = Unread::new(kind, words);
        let packet = match unread.take("HEADER_op") {
            0 => Self::Nop,
            1 => Self::Copy {
                to: unread.take_wide("DST_ADDR"),
                from: unread.take_wide("SRC_ADDR"),
                bytes: unread.take("COUNT_count") + 1,
            },
            5 => Self::Fence { word: unread.take_wide("ADDR"), value: unread.take("DATA") as u32 },
            _ => {
                assert_eq!(unread.take("atomic_op"), 47, "ROCr's SDMA_ATOMIC_ADD64");
                Self::Add { word: unread.take_wide("ADDR"), amount: unread.take_wide("SRC_DATA") }
            }
        };
        assert!(unread.1.iter().all(|&word| word == 0), "{packet:?} has {:x?} too", unread.1);
        (packet, unread.1.len())
    }
}
