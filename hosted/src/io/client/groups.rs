//! Takes the subrequests of one call in groups, for every kind of concentrator.

use super::subrequest::Subrequest;

/// Subrequests are taken this many at a time, so a call's memory does not grow with its length.
const MAX_GROUP_LEN: usize = 256;

/// The subrequests of one call. A call has at least one group, which may be empty.
pub(crate) struct Groups<I> {
    rest: I,
    group: Vec<Subrequest>,
    is_finished: bool,
}

impl<I: Iterator<Item = Subrequest>> Groups<I> {
    pub(crate) fn new(subrequests: I) -> Self {
        Self { rest: subrequests, group: Vec::new(), is_finished: false }
    }

    /// Returns the next group, sorted by `key` so that subrequests for one place can travel in one
    /// batch.
    ///
    /// The key must be the same for all subrequests on one subfile. They then keep their order,
    /// because the sort is stable. Subrequests on different subfiles never conflict.
    pub(crate) fn next_sorted_by<K: Ord>(
        &mut self,
        key: impl FnMut(&Subrequest) -> K,
    ) -> Option<&mut [Subrequest]> {
        if self.is_finished {
            return None;
        }
        self.group.clear();
        self.group.extend(self.rest.by_ref().take(MAX_GROUP_LEN));
        self.is_finished = self.group.len() < MAX_GROUP_LEN;
        self.group.sort_by_key(key);
        Some(&mut self.group)
    }
}

#[cfg(test)]
mod tests {
    use gabion_core::Rank;
    use gabion_core::driver::io::Target;
    use gabion_core::io::v2::{Command, Operation};

    use super::*;
    use crate::io::client::completion::Loan;

    #[test]
    fn each_subrequest_comes_once_and_keeps_its_order_among_those_of_its_key() {
        for len in [0, 1, MAX_GROUP_LEN, 2 * MAX_GROUP_LEN + 1] {
            let subrequests = (0..len as u64).map(|offset| Subrequest {
                ioc: Rank(offset as u32 % 2),
                command: Command::new(Operation::Size, Target::default(), offset, 0),
                loan: Loan::NONE,
                arguments: Loan::NONE,
            });
            let mut groups = Groups::new(subrequests);
            let mut offsets = [Vec::new(), Vec::new()];
            while let Some(group) = groups.next_sorted_by(|subrequest| subrequest.ioc) {
                assert!(group.len() <= MAX_GROUP_LEN);
                assert!(group.is_sorted_by_key(|subrequest| subrequest.ioc));
                for subrequest in group {
                    offsets[subrequest.ioc.index()].push(subrequest.command.offset);
                }
            }
            assert_eq!(offsets, [0, 1].map(|first| Vec::from_iter((first..len as u64).step_by(2))));
        }
    }
}
