//! Links that keep their own order, and race each other as the seed decides.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use gabion_tests::mix;

pub(crate) struct Network<A, P> {
    state: u64,
    links: BTreeMap<(A, A), VecDeque<P>>,
    /// The links that have packets.
    busy: Vec<(A, A)>,
    /// Packets to these wait.
    pub(crate) stalled: BTreeSet<A>,
}

impl<A: Copy + Ord, P> Network<A, P> {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            state: mix(seed),
            links: BTreeMap::new(),
            busy: Vec::new(),
            stalled: BTreeSet::new(),
        }
    }

    /// Returns a number below `bound`.
    pub(crate) fn draw(&mut self, bound: usize) -> usize {
        self.state = mix(self.state);
        (self.state % bound as u64) as usize
    }

    pub(crate) fn send(&mut self, from: A, to: A, packet: P) {
        let link = self.links.entry((from, to)).or_default();
        link.push_back(packet);
        if link.len() == 1 {
            self.busy.push((from, to));
        }
    }

    /// Returns the next packet of some link, with its sender and its receiver.
    pub(crate) fn next(&mut self) -> Option<(A, A, P)> {
        let (start, count) = (self.draw(self.busy.len().max(1)), self.busy.len());
        let mut indices = (start..start + count).map(|index| index % count);
        let index = indices.find(|&index| !self.stalled.contains(&self.busy[index].1))?;
        let (from, to) = self.busy[index];
        let link = self.links.get_mut(&(from, to))?;
        if link.len() == 1 {
            self.busy.swap_remove(index);
        }
        Some((from, to, link.pop_front()?))
    }

    /// Loses some of the last packets on each link from `dead`, and returns those links' ends.
    pub(crate) fn cut(&mut self, dead: A) -> Vec<A> {
        let ends = Vec::from_iter(self.busy.iter().filter(|key| key.0 == dead).map(|key| key.1));
        for key in ends.iter().map(|&to| (dead, to)) {
            let kept_count = self.draw(self.links[&key].len() + 1);
            self.links.entry(key).or_default().truncate(kept_count);
        }
        self.busy.retain(|key| !self.links[key].is_empty());
        ends
    }
}
