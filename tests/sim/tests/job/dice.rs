//! The only source of chance.

use gabion_tests::mix;

pub(super) struct Dice(u64);

impl Dice {
    pub(super) fn new(seed: u64) -> Self {
        Self(mix(seed))
    }

    pub(super) fn roll(&mut self) -> u64 {
        self.0 = mix(self.0);
        self.0
    }

    pub(super) fn below(&mut self, bound: u64) -> u64 {
        self.roll() % bound
    }

    pub(super) fn index(&mut self, len: usize) -> usize {
        self.below(len as u64) as usize
    }

    /// Returns true once in `count` times, and never if `count` is 0.
    pub(super) fn one_in(&mut self, count: u64) -> bool {
        count > 0 && self.below(count) == 0
    }

    pub(super) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())].clone()
    }

    /// Bytes that repeat only after a prime number of them, so that none fits another's place.
    pub(super) fn bytes(&mut self, len: u64) -> Vec<u8> {
        let mut unit = Vec::new();
        (0..len.min(61).div_ceil(8)).for_each(|_| unit.extend(self.roll().to_le_bytes()));
        unit.truncate(61);
        let mut bytes = unit.repeat(len.div_ceil(61) as usize);
        bytes.truncate(len as usize);
        bytes
    }
}
