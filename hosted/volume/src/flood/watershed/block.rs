//! The blocks of a watershed. The voxels of a box are first a relief, and then its basins.

use gabion::Result;
use gabion::blocks::{Loader, Saver, Spill};

use super::basins::Basins;
use super::cost::Height;
use super::relay::Relay;
use super::relief::Relief;

pub(super) enum Block<H: Height> {
    Relief(Relief<H>),
    Basins(Basins),
    Relay(Relay),
}

impl<H: Height> Block<H> {
    pub(super) fn relief(&mut self) -> &mut Relief<H> {
        let Self::Relief(relief) = self else { unreachable!("the costs are not yet final") };
        relief
    }

    pub(super) fn relay(&mut self) -> &mut Relay {
        let Self::Relay(relay) = self else { unreachable!("the round is of the relays") };
        relay
    }
}

const RELIEF_TAG: u8 = 0;
const BASINS_TAG: u8 = 1;
const RELAY_TAG: u8 = 2;

impl<H: Height> Spill for Block<H> {
    fn memory_bytes(&self) -> u64 {
        match self {
            Self::Relief(relief) => relief.memory_bytes(),
            Self::Basins(basins) => basins.memory_bytes(),
            Self::Relay(relay) => relay.memory_bytes(),
        }
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        match self {
            Self::Relief(relief) => out.put_value(&RELIEF_TAG).and_then(|()| relief.save(out)),
            Self::Basins(basins) => out.put_value(&BASINS_TAG).and_then(|()| basins.save(out)),
            Self::Relay(relay) => out.put_value(&RELAY_TAG).and_then(|()| relay.save(out)),
        }
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        Self::load_over(Self::Relay(Relay::default()), input)
    }

    fn load_over(spare: Self, input: &mut Loader<'_>) -> Result<Self> {
        match (input.take_value()?, spare) {
            (RELIEF_TAG, Self::Relief(spare)) => Relief::load_over(spare, input).map(Self::Relief),
            (tag, spare) => {
                drop(spare);
                match tag {
                    RELIEF_TAG => Relief::load(input).map(Self::Relief),
                    BASINS_TAG => Basins::load(input).map(Self::Basins),
                    _ => Relay::load(input).map(Self::Relay),
                }
            }
        }
    }
}
