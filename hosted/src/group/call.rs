//! The kinds of collective call, so that ranks that disagree can be told how.

use gabion_core::group::{FenceKind, Purpose};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Census,
    Close,
    Barrier,
    Gather,
    AllGather,
    AllReduce,
    Broadcast,
    Exchange,
    Tally,
    OpenFile,
    CloseFile,
    Join,
}

const DESCRIPTIONS: [(Call, &str); 12] = [
    (Call::Census, "starting up"),
    (Call::Close, "leaving the world"),
    (Call::Barrier, "in a barrier"),
    (Call::Gather, "in a gather"),
    (Call::AllGather, "in an allgather"),
    (Call::AllReduce, "in an all-reduce"),
    (Call::Broadcast, "in a broadcast from rank"),
    (Call::Exchange, "in an exchange on channel"),
    (Call::Tally, "combining a tally"),
    (Call::OpenFile, "opening file"),
    (Call::CloseFile, "closing file"),
    (Call::Join, "joining a launch"),
];

impl Call {
    pub(super) fn purpose(self, kind: FenceKind, object: u32) -> Purpose {
        Purpose { kind, call: self as u16, object }
    }

    pub(super) fn describe(purpose: Purpose) -> String {
        match DESCRIPTIONS.iter().find(|(call, _)| *call as u16 == purpose.call) {
            Some((Self::Broadcast | Self::Exchange | Self::OpenFile | Self::CloseFile, text)) => {
                format!("{text} {}", purpose.object)
            }
            Some((_, text)) => (*text).to_owned(),
            None => "in an unknown collective".to_owned(),
        }
    }
}
