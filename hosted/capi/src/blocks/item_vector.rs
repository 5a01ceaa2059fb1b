//! The items that a block has handed over to a sort or a partition, as a vector of words.

use std::any::Any;
use std::io::Read;

use bytemuck::{cast_slice, pod_collect_to_vec};
use gabion::Result;

trait ItemVector: Any + Send {
    fn bytes(&self) -> &[u8];
}

impl<const N: usize> ItemVector for Vec<[u64; N]> {
    fn bytes(&self) -> &[u8] {
        cast_slice(self)
    }
}

/// The items that a block has handed over.
#[derive(Default)]
pub(super) struct Items(Option<Box<dyn ItemVector>>);

impl Items {
    pub(super) fn bytes(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |vector| vector.bytes())
    }

    /// Reads all the rest of a saved block.
    pub(super) fn read(input: &mut impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        input.read_to_end(&mut bytes)?;
        Ok(Self(Some(Box::new(pod_collect_to_vec::<u8, [u64; 1]>(&bytes)))))
    }

    /// Returns the items as arrays of `N` words.
    pub(super) fn typed<const N: usize>(&mut self) -> &mut Vec<[u64; N]> {
        let is_typed = self.0.as_deref().is_some_and(|own| (own as &dyn Any).is::<Vec<[u64; N]>>());
        if !is_typed {
            self.0 = Some(Box::new(pod_collect_to_vec::<u8, [u64; N]>(self.bytes())));
        }
        let vector: &mut dyn Any = self.0.as_deref_mut().expect("it has just been made");
        vector.downcast_mut().expect("it has just been given this type")
    }
}
