//! Finds ranks that are in different collectives.
//!
//! Every message of a collective carries a [`Stamp`], which the receiver compares with its own
//! call of that number. Different collectives take different routes, so two ranks may also wait
//! for each other without any message. A rank that has waited long therefore sends its stamp alone,
//! as a *probe*, to the rank that it waits for. If all probes agree, then all waiting ranks follow
//! one route, which has no cycle.
//!
//! Only a short broadcast can end on one rank before another has entered it. Every so often it must
//! not, which bounds both the messages under way and the calls to remember.

/// Of this many calls in a row, at least one waits for all ranks.
const MAX_LEAD: u64 = 64;
const REMEMBERED_COUNT: u64 = 2 * MAX_LEAD;

/// What a collective is for. All ranks must mean the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Intent {
    /// The kind of call.
    pub call: u16,
    /// What it is about, such as a root or a file.
    pub object: u32,
    /// The length of each rank's values, in a call where all must have the same.
    pub bytes: u64,
}

/// One rank's collective of some number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// How many collectives the rank has entered, including this one. The count has at most 48
    /// bits.
    pub number: u64,
    /// What the collective is for.
    pub intent: Intent,
}

impl Stamp {
    /// Returns whether this call must wait for all ranks, even if its route need not.
    #[inline]
    pub fn must_synchronize(&self) -> bool {
        self.number.is_multiple_of(MAX_LEAD)
    }

    /// Returns the stamp as it travels.
    #[inline]
    pub fn encode(&self) -> [u64; 3] {
        let Intent { call, object, bytes } = self.intent;
        [self.number << u16::BITS | u64::from(call), object.into(), bytes]
    }

    /// Reads what [`Self::encode`] wrote.
    #[inline]
    pub fn decode([first, object, bytes]: [u64; 3]) -> Self {
        let intent = Intent { call: first as u16, object: object as u32, bytes };
        Self { number: first >> u16::BITS, intent }
    }
}

/// How another rank's stamp stands to this rank's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// The stamp is of the call that this rank is in.
    Current,
    /// The stamp is of a call that this rank has finished.
    Past,
    /// The stamp is of a call that this rank has not entered yet.
    Future,
    /// This rank's call of that number has this other intent.
    Different(Intent),
}

/// A rank's latest collectives.
#[derive(Debug)]
pub struct CallLog {
    count: u64,
    intents: [Intent; REMEMBERED_COUNT as usize],
}

impl Default for CallLog {
    fn default() -> Self {
        Self { count: 0, intents: [Intent::default(); _] }
    }
}

impl CallLog {
    /// Records that this rank enters a collective.
    #[inline]
    pub fn handle_entry(&mut self, intent: Intent) -> Stamp {
        self.count += 1;
        self.intents[(self.count % REMEMBERED_COUNT) as usize] = intent;
        Stamp { number: self.count, intent }
    }

    /// Compares the stamp of a message or a probe with this rank's calls.
    #[inline]
    pub fn compare(&self, theirs: Stamp) -> Comparison {
        let own = self.intents[(theirs.number % REMEMBERED_COUNT) as usize];
        match self.count.checked_sub(theirs.number) {
            None => Comparison::Future,
            Some(REMEMBERED_COUNT..) => Comparison::Past,
            Some(_) if own != theirs.intent => Comparison::Different(own),
            Some(0) => Comparison::Current,
            Some(_) => Comparison::Past,
        }
    }
}
