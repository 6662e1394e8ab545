//! What PEs tell each other.

use oxshmem_verbs::Address;

use super::Error;
use crate::Place;

/// What each PE's bytes say.
pub(super) fn decode_all<T>(
    all: &[Vec<u8>],
    decode: impl Fn(&[u8]) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let one =
        |(pe, bytes): (_, &Vec<u8>)| decode(bytes).ok_or(oxshmem_bootstrap::Error::OutOfStep(pe));
    Ok(all.iter().enumerate().map(one).collect::<Result<_, _>>()?)
}

/// What a peer needs of a PE in order to connect.
pub(super) struct Card {
    pub provider: u32,
    /// Half of what the first packet's number comes from.
    pub seed: u32,
    /// For each link in turn, the numbers of its pairs to each PE.
    pub numbers: Vec<u32>,
    pub address: Address,
}

impl Card {
    pub fn encode(&self) -> Vec<u8> {
        let words = [self.provider, self.seed].into_iter().chain(self.numbers.iter().copied());
        words.flat_map(u32::to_le_bytes).chain(self.address.encode()).collect()
    }

    /// The card, with only the numbers of its pairs to `pe`.
    pub fn decode(bytes: &[u8], links: usize, n_pes: usize, pe: usize) -> Option<Self> {
        let (words, address) = bytes.split_at_checked(4 * (2 + links * n_pes))?;
        let word = |index: usize| u32::from_le_bytes(words.as_chunks().0[index]);
        let numbers = (0..links).map(|link| word(2 + link * n_pes + pe)).collect();
        Some(Self { provider: word(0), seed: word(1), numbers, address: Address::decode(address)? })
    }
}

impl Place {
    pub(super) fn encode(self) -> Vec<u8> {
        [&self.address.to_le_bytes()[..], &self.key.to_le_bytes()].concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (&address, key) = bytes.split_first_chunk()?;
        Some(Self {
            address: u64::from_le_bytes(address),
            key: u32::from_le_bytes(key.try_into().ok()?),
        })
    }
}
