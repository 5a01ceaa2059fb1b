//! The kinds of collective call, so that ranks that disagree can be told how.

use gabion_core::driver::group::Intent;

macro_rules! calls {
    ($($call:ident $text:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Call {
            $($call,)*
        }

        /// The description of each call. `{}` stands for the object.
        const DESCRIPTIONS: &[&str] = &[$($text,)*];
    };
}

calls! {
    Census "starting up",
    Close "leaving the world",
    Barrier "in a barrier",
    Gather "in a gather",
    AllGather "in an allgather",
    AllReduce "in an all-reduce",
    AllReducePairwise "in a pairwise all-reduce",
    Broadcast "in a broadcast from rank {}",
    AllGatherSlice "in an allgather of a slice",
    AllReduceSlice "in an all-reduce of a slice",
    BroadcastSlice "in rank {}'s broadcast of a slice",
    Agree "comparing outcomes",
    Exchange "in an exchange on channel {}",
    Iexchange "in an iexchange on channel {}",
    Iterate "starting to iterate on channel {}",
    Tally "combining a tally",
    GatherTally "gathering a tally",
    Sort "sorting",
    Move "moving blocks",
    Balance "balancing",
    Checkpoint "writing a checkpoint",
    Restore "restoring a checkpoint",
    OpenFile "opening file {}",
    CloseFile "closing file {}",
    SyncFile "closing and syncing file {}",
    DiscardFile "discarding file {}",
    Join "joining a launch",
    Array "reading or writing an array",
}

impl Call {
    #[inline]
    pub(crate) fn about(self, object: u32) -> Intent {
        Intent { call: self as u16, object, bytes: 0 }
    }
}

pub(super) fn describe(Intent { call, object, bytes }: Intent) -> String {
    let text = DESCRIPTIONS.get(usize::from(call)).unwrap_or(&"in an unknown call");
    let text = text.replace("{}", &object.to_string());
    if bytes == 0 { text } else { format!("{text} of {bytes} bytes") }
}
