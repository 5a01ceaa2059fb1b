//! The routes of the collectives that have no head.
//!
//! The ranks are the corners of the largest hypercube that they can fill. Each rank that is left
//! over is the *extra* of the corner just before it: with 6 ranks, ranks 0, 2, 4 and 5 are corners,
//! and ranks 1 and 3 are the extras of 0 and 2. A rank talks only along its own edges, of which it
//! has one for each dimension, and perhaps one between corner and extra.
//!
//! Every route joins runs of ranks that are next to each other, the lower run on the left. Values
//! therefore combine in rank order, and in pairs that depend on the number of ranks alone.

use core::ops::Range;

use crate::Rank;

/// One edge of a rank. Both of its ends give it the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge(pub u8);

impl Edge {
    /// The edge between a corner and its extra. The dimensions follow.
    const EXTRA: Self = Self(0);

    /// Returns the edge's number, as an index.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    fn along(dimension: u32) -> Self {
        Self(dimension as u8 + 1)
    }
}

/// What a rank does with a part of its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// The rank sends the values.
    Send,
    /// Receives the values of lower ranks, and combines them from the left with its own.
    CombineLower,
    /// Receives the values of higher ranks, and combines its own from the left with them.
    CombineHigher,
    /// Receives values in place of its own.
    Replace,
}

/// One step of a collective, on one rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    /// Where the values go, or come from.
    pub edge: Edge,
    /// What is done.
    pub action: Action,
    /// Which of the values.
    pub range: Range<usize>,
}

/// One rank's place among all.
#[derive(Clone, Copy, Debug)]
pub struct Hypercube {
    rank: u32,
    rank_count: u32,
    dimension_count: u32,
    extra_count: u32,
}

impl Hypercube {
    /// Creates the place of `rank` among `rank_count` ranks.
    ///
    /// # Panics
    /// If it is not below `rank_count`.
    pub fn new(rank: Rank, rank_count: u32) -> Self {
        assert!(rank.0 < rank_count);
        let dimension_count = rank_count.ilog2();
        let extra_count = rank_count - (1 << dimension_count);
        Self { rank: rank.0, rank_count, dimension_count, extra_count }
    }

    /// Returns how many edge numbers there are among `rank_count` ranks.
    pub fn edge_count(rank_count: u32) -> usize {
        rank_count.ilog2() as usize + 1
    }

    /// Returns the rank at the far end of `edge`, if this rank has that edge.
    #[inline]
    pub fn partner(&self, edge: Edge) -> Option<Rank> {
        if edge == Edge::EXTRA {
            return self.is_paired().then_some(Rank(self.rank ^ 1));
        }
        let dimension = u32::from(edge.0) - 1;
        if self.is_extra() || dimension >= self.dimension_count {
            return None;
        }
        Some(Rank(self.first_rank(self.corner() ^ (1 << dimension))))
    }

    /// Returns the moves that leave every rank with the combination of all ranks' `len` values, in
    /// the fewest rounds. This is recursive doubling.
    pub fn all_reduce(self, len: usize) -> impl Iterator<Item = Move> {
        let trade = move |dimension| {
            let edge = Edge::along(dimension);
            let combine = self.combine_along(dimension);
            [Action::Send, combine].map(|action| Move { edge, action, range: 0..len })
        };
        let pair = [Action::CombineHigher, Action::Send];
        self.around_corners(pair, [0..len, 0..len], self.dimensions().flat_map(trade))
    }

    /// Returns moves with the result of [`Self::all_reduce`], in twice the rounds but the fewest
    /// bytes. The corners halve their parts until each has its own, and then trade the finished
    /// parts.
    pub fn all_reduce_by_halves(self, len: usize) -> impl Iterator<Item = Move> {
        let scatter = move |dimension| {
            let edge = Edge::along(dimension);
            let [kept, given] = self.halves(len, dimension);
            let combine = Move { edge, action: self.combine_along(dimension), range: kept };
            [Move { edge, action: Action::Send, range: given }, combine]
        };
        let gather = move |dimension| Self::trade(dimension, self.halves(len, dimension));
        let moves =
            self.dimensions().flat_map(scatter).chain(self.dimensions().rev().flat_map(gather));
        self.around_corners([Action::CombineHigher, Action::Send], [0..len, 0..len], moves)
    }

    /// Returns the moves that give every rank the values of all. The ranges are ranges of ranks.
    pub fn all_gather(self) -> impl Iterator<Item = Move> {
        let trade = move |dimension: u32| {
            let own = self.corner() >> dimension;
            let ranks_of = |cube: u32| {
                let [start, end] = [cube, cube + 1].map(|at| self.first_rank(at << dimension));
                start as usize..end as usize
            };
            Self::trade(dimension, [ranks_of(own), ranks_of(own ^ 1)])
        };
        let extra = (self.rank | 1) as usize;
        let ranges = [extra..extra + 1, 0..self.rank_count as usize];
        let moves = self.dimensions().flat_map(trade);
        self.around_corners([Action::Replace, Action::Send], ranges, moves)
    }

    /// Returns the edge that leads towards `root` in its binomial tree. The root itself has none.
    #[inline]
    pub fn parent(&self, root: Rank) -> Option<Edge> {
        if self.rank == root.0 {
            return None;
        }
        match self.corner() ^ self.corner_of(root.0) {
            distance if distance == 0 || self.is_extra() => Some(Edge::EXTRA),
            distance => Some(Edge::along(distance.trailing_zeros())),
        }
    }

    /// Returns the edges that lead away from `root` in its binomial tree, the smallest subtree
    /// first. In the tree of rank 0 that is rank order.
    #[inline]
    pub fn children(&self, root: Rank) -> impl DoubleEndedIterator<Item = Edge> + use<> {
        let has_child_in_pair = self.is_paired() && self.parent(root) != Some(Edge::EXTRA);
        let distance = self.corner() ^ self.corner_of(root.0);
        let dimensions = 0..self.dimensions().end.min(distance.trailing_zeros());
        has_child_in_pair.then_some(Edge::EXTRA).into_iter().chain(dimensions.map(Edge::along))
    }

    /// Returns the ranks to which this one passes on the news of a failure, some of them twice.
    ///
    /// The partners are the ranks that may be waiting for this one. The further ranks give the news
    /// more routes, in case a partner is busy and so passes nothing on.
    pub fn informed_ranks(self) -> impl Iterator<Item = Rank> {
        let edges = (0..Self::edge_count(self.rank_count)).map(|index| Edge(index as u8));
        let rank = u64::from(self.rank);
        let rank_count = u64::from(self.rank_count);
        let distances = (0..u32::BITS).map(|power| 1 << power).filter(move |&by| by < rank_count);
        let others = distances.map(move |by| Rank(((rank + by) % rank_count) as u32));
        edges.filter_map(move |edge| self.partner(edge)).chain(others)
    }

    /// Wraps the `moves` between corners in the two moves between a corner and its extra. The
    /// corner's `actions` apply to these `ranges`. The extra sends first, and receives last.
    fn around_corners(
        self,
        actions: [Action; 2],
        [first_range, last_range]: [Range<usize>; 2],
        moves: impl Iterator<Item = Move>,
    ) -> impl Iterator<Item = Move> {
        let [first, last] = if self.is_extra() { [Action::Send, Action::Replace] } else { actions };
        let in_pair =
            |action, range| self.is_paired().then_some(Move { edge: Edge::EXTRA, action, range });
        in_pair(first, first_range).into_iter().chain(moves).chain(in_pair(last, last_range))
    }

    fn trade(dimension: u32, [own, theirs]: [Range<usize>; 2]) -> [Move; 2] {
        let edge = Edge::along(dimension);
        let send = Move { edge, action: Action::Send, range: own };
        [send, Move { edge, action: Action::Replace, range: theirs }]
    }

    /// Returns the part of `len` values that this corner keeps in `dimension`, and the part that it
    /// gives.
    fn halves(&self, len: usize, dimension: u32) -> [Range<usize>; 2] {
        let (mut kept, mut given) = (0..len, 0..0);
        for earlier in 0..=dimension {
            let middle = kept.start + kept.len() / 2;
            let (low, high) = (kept.start..middle, middle..kept.end);
            (kept, given) = if self.is_lower(earlier) { (low, high) } else { (high, low) };
        }
        [kept, given]
    }

    fn combine_along(&self, dimension: u32) -> Action {
        if self.is_lower(dimension) { Action::CombineHigher } else { Action::CombineLower }
    }

    fn is_lower(&self, dimension: u32) -> bool {
        self.corner() & (1 << dimension) == 0
    }

    fn dimensions(&self) -> Range<u32> {
        0..if self.is_extra() { 0 } else { self.dimension_count }
    }

    fn is_paired(&self) -> bool {
        self.rank / 2 < self.extra_count
    }

    fn is_extra(&self) -> bool {
        self.is_paired() && self.rank % 2 == 1
    }

    fn corner(&self) -> u32 {
        self.corner_of(self.rank)
    }

    fn corner_of(&self, rank: u32) -> u32 {
        rank - rank.div_ceil(2).min(self.extra_count)
    }

    fn first_rank(&self, corner: u32) -> u32 {
        corner + corner.min(self.extra_count)
    }
}
