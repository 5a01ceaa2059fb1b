//! The kinds of collective call, so that ranks that disagree can be told how.

use gabion_core::group::{FenceKind, Purpose};

macro_rules! calls {
    ($($call:ident $text:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Call {
            $($call,)*
        }

        /// By call. `{}` stands for the object.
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
    Broadcast "in a broadcast from rank {}",
    Agree "comparing outcomes",
    Exchange "in an exchange on channel {}",
    Iexchange "in an iexchange on channel {}",
    Tally "combining a tally",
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
    pub(super) fn purpose(self, kind: FenceKind, object: u32) -> Purpose {
        Purpose { kind, call: self as u16, object }
    }

    pub(super) fn describe(purpose: Purpose) -> String {
        let text = DESCRIPTIONS.get(usize::from(purpose.call)).unwrap_or(&"in an unknown call");
        text.replace("{}", &purpose.object.to_string())
    }
}
