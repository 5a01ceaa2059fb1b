//! The arrays of a grid's blocks: their halos, and the file that holds all of them.

use std::ffi::c_void;

use gabion::Result;
use gabion::blocks::{ByteArray, Context, Pass};

use super::block::Block;
use super::context::{gabion_context, using};
use super::master::gabion_master;
use crate::argument::{In, InOut, Opaque, callback, refusal};
use crate::file::gabion_file;
use crate::status::{call_back, gabion_status, guard};

/// An array of a block, which has one value for each point of its cell with the ghosts.
#[repr(C)]
pub struct gabion_array<'a> {
    /// The values. No other array of the same call may overlap them.
    pub data: InOut<'a, c_void>,
    /// The number of values.
    pub count: usize,
    /// The size of a value.
    pub value_bytes: usize,
}

/// Stores where an array of `block` lies, and its number of values. The block keeps it.
pub type gabion_array_fn = Option<
    extern "C" fn(
        block: Opaque,
        user: Opaque,
        data: *mut InOut<'_, c_void>,
        count: *mut usize,
    ) -> gabion_status,
>;

/// An array that every block has, and how to find it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gabion_field {
    /// The size of a value.
    pub value_bytes: usize,
    /// Finds the array of a block. It must not change the block.
    pub find: gabion_array_fn,
    /// The `user` of `find`.
    pub user: Opaque,
}

impl<'a> gabion_array<'a> {
    fn bytes(&self) -> Result<&'a mut [u8]> {
        self.data.values(self.count.saturating_mul(self.value_bytes), "data")
    }

    fn to_read(&self) -> Result<ByteArray<&'a [u8]>> {
        Ok(ByteArray::new(self.bytes()?, self.value_bytes))
    }

    fn to_change(&self) -> Result<ByteArray<&'a mut [u8]>> {
        Ok(ByteArray::new(self.bytes()?, self.value_bytes))
    }
}

impl gabion_field {
    pub(super) fn checked(self) -> Result<Self> {
        callback(self.find, "find")?;
        if self.value_bytes == 0 {
            return Err(refusal("`value_bytes` is 0"));
        }
        Ok(self)
    }

    fn array_of<'a>(&self, block: &'a Block) -> Result<gabion_array<'a>> {
        let find = callback(self.find, "find")?;
        let mut data = InOut::null();
        let mut count = 0;
        call_back("find", || find(block.data, self.user, &mut data, &mut count))?;
        Ok(gabion_array { data, count, value_bytes: self.value_bytes })
    }

    pub(super) fn bytes_of<'a>(&self, block: &'a Block) -> Result<&'a [u8]> {
        Ok(self.array_of(block)?.bytes()?)
    }

    pub(super) fn bytes_of_mut<'a>(&self, block: &'a mut Block) -> Result<&'a mut [u8]> {
        self.array_of(block)?.bytes()
    }
}

fn send_halo(context: &mut Context<'_>, arrays: &[gabion_array<'_>]) -> Result<()> {
    let arrays: Result<Vec<_>> = arrays.iter().map(gabion_array::to_read).collect();
    context.send_halo_bytes(&arrays?)
}

fn receive_halo(context: &mut Context<'_>, arrays: &[gabion_array<'_>]) -> Result<()> {
    let arrays: Result<Vec<_>> = arrays.iter().map(gabion_array::to_change).collect();
    context.receive_halo_bytes(&mut arrays?)
}

/// Sends each neighbour in the grid the values of the block's `arrays` that it has as ghosts. A
/// round carries the halos of one such call, and no other messages. The caller keeps the arrays.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_send_halo(
    context: In<'_, gabion_context<'_, '_>>,
    arrays: In<'_, gabion_array<'_>>,
    count: usize,
) -> gabion_status {
    guard(|| using(&context, |own| send_halo(own, arrays.slice(count, "arrays")?)))
}

/// Takes the block's messages, and fills the ghosts of its `arrays` with the halos that the
/// neighbours sent before the last exchange. The caller keeps the arrays.
///
/// Only the callback that got `context` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_context_receive_halo(
    context: In<'_, gabion_context<'_, '_>>,
    arrays: In<'_, gabion_array<'_>>,
    count: usize,
) -> gabion_status {
    guard(|| using(&context, |own| receive_halo(own, arrays.slice(count, "arrays")?)))
}

/// Fills the ghosts of the `fields` of every block from its neighbours' cores. It is two passes
/// with an exchange between them. The caller keeps the fields.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_exchange_halo(
    master: In<'_, gabion_master>,
    fields: In<'_, gabion_field>,
    count: usize,
) -> gabion_status {
    fn arrays_of<'a>(block: &'a Block, fields: &[gabion_field]) -> Result<Vec<gabion_array<'a>>> {
        fields.iter().map(|field| field.array_of(block)).collect()
    }
    guard(|| {
        let fields = fields.slice(count, "fields")?;
        for field in fields {
            field.checked()?;
        }
        master.get("master")?.with(|blocks| {
            blocks
                .run([Pass::read_only(|block, own| send_halo(own, &arrays_of(block, fields)?))])?;
            blocks.exchange()?;
            blocks.for_each(|block, own| receive_halo(own, &arrays_of(block, fields)?))
        })
    })
}

/// Writes the array of the whole grid to `file`, from `offset` on, with its last axis running
/// fastest. Each block gives the core of its `field`. The caller keeps `field`, and the file stays
/// open.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_write_array(
    master: In<'_, gabion_master>,
    file: In<'_, gabion_file>,
    offset: u64,
    field: In<'_, gabion_field>,
) -> gabion_status {
    guard(|| {
        let file = &file.get("file")?.0;
        let field = field.get("field")?.checked()?;
        master.get("master")?.with(|blocks| {
            blocks.write_array_bytes(file, offset, field.value_bytes, |block| field.bytes_of(block))
        })
    })
}

/// Returns the reverse of `gabion_master_write_array`: fills the core of each block's `field`,
/// however the grid that wrote the file was cut.
///
/// Collective.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_master_read_array(
    master: In<'_, gabion_master>,
    file: In<'_, gabion_file>,
    offset: u64,
    field: In<'_, gabion_field>,
) -> gabion_status {
    guard(|| {
        let file = &file.get("file")?.0;
        let field = field.get("field")?.checked()?;
        master.get("master")?.with(|blocks| {
            blocks.read_array_bytes(file, offset, field.value_bytes, |own| field.bytes_of_mut(own))
        })
    })
}
