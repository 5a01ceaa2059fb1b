//! A block of the caller's, and the callbacks that let it leave memory.

use std::cell::{RefCell, RefMut};
use std::ffi::c_void;
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gabion::Result;
use gabion::blocks::{Loader, Saver, Spill};

use super::item_vector::Items;
use crate::argument::{In, InOut, Opaque, Out, callback, refusal};
use crate::status::{call_back, gabion_status, guard};

/// Where a block is saved to.
pub struct gabion_saver<'a>(RefCell<&'a mut dyn Write>);

/// Where a block is loaded from.
pub struct gabion_loader<'a> {
    input: RefCell<&'a mut dyn Read>,
    limit_bytes: u64,
}

/// Frees a block.
pub type gabion_destroy_fn = Option<extern "C" fn(block: Opaque, user: Opaque)>;
/// Returns the memory that destroying a block would free.
pub type gabion_measure_fn = Option<extern "C" fn(block: Opaque, user: Opaque) -> u64>;
/// Writes a block to `saver`, which is lent to it until it returns.
pub type gabion_save_fn = Option<
    extern "C" fn(block: Opaque, saver: *const gabion_saver<'_>, user: Opaque) -> gabion_status,
>;
/// Reads all that was saved from the lent `loader`, and stores a new block, which the master then
/// owns. If it fails, it frees what it has made.
pub type gabion_load_fn = Option<
    extern "C" fn(
        loader: *const gabion_loader<'_>,
        user: Opaque,
        block: *mut Opaque,
    ) -> gabion_status,
>;

/// As `gabion_load_fn`, but it also gets a `spare` block that has just been spilled, and may load
/// into its memory. It owns `spare` from now on, even if it fails.
pub type gabion_load_over_fn = Option<
    extern "C" fn(
        loader: *const gabion_loader<'_>,
        spare: Opaque,
        user: Opaque,
        block: *mut Opaque,
    ) -> gabion_status,
>;

/// What the blocks of one master have in common.
pub(super) struct Class {
    pub(super) destroy: gabion_destroy_fn,
    pub(super) measure: gabion_measure_fn,
    pub(super) save: gabion_save_fn,
    pub(super) load: gabion_load_fn,
    pub(super) load_over: gabion_load_over_fn,
    pub(super) user: Opaque,
    /// Whether a saved block may be followed by its [`Items`]. Otherwise it is exactly what `save`
    /// wrote, and a checkpoint stores it so.
    pub(super) has_items: AtomicBool,
}

impl Class {
    pub(super) fn block(self: &Arc<Self>, data: Opaque) -> Block {
        Block { data, items: Items::default(), class: self.clone(), is_given_away: false }
    }

    /// Returns the block that the callback `name` stores.
    pub(super) fn make(
        self: &Arc<Self>,
        name: &str,
        make: impl FnOnce(*mut Opaque) -> gabion_status,
    ) -> Result<Block> {
        let mut data = Opaque(std::ptr::null_mut());
        call_back(name, || make(&mut data)).map(|()| self.block(data))
    }

    /// Checks that blocks can be saved and loaded, as `purpose` needs.
    pub(super) fn require_saving(&self, purpose: &str) -> Result<()> {
        if self.save.is_none() || self.load.is_none() {
            return Err(refusal(format!("{purpose} needs the master's `save` and `load`")));
        }
        Ok(())
    }
}

pub(super) struct Block {
    pub(super) data: Opaque,
    pub(super) items: Items,
    class: Arc<Class>,
    /// Whether a callback has taken `data` over.
    is_given_away: bool,
}

impl Block {
    /// Makes a block with the callback `name`, which `load` calls.
    fn load_with(
        input: &mut Loader<'_>,
        name: &str,
        load: impl FnOnce(&gabion_loader<'_>, *mut Opaque) -> gabion_status,
    ) -> Result<Self> {
        let class = class_of(input);
        let loader = gabion_loader { limit_bytes: input.limit_bytes(), input: RefCell::new(input) };
        let mut block = class.make(name, |block| load(&loader, block))?;
        if class.has_items.load(Ordering::Relaxed) {
            block.items = Items::read(input)?;
        }
        Ok(block)
    }
}

fn class_of<'a>(input: &Loader<'a>) -> &'a Arc<Class> {
    input.context().expect("every master has its class as its load context")
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(destroy) = self.class.destroy
            && !self.is_given_away
        {
            destroy(self.data, self.class.user);
        }
    }
}

impl Spill for Block {
    fn memory_bytes(&self) -> u64 {
        /// The largest size that counts. The master adds sizes up, and the sum must not overflow.
        const MAX_BYTES: u64 = 1 << 56;
        let own_bytes = self.class.measure.map_or(0, |measure| measure(self.data, self.class.user));
        own_bytes.min(MAX_BYTES) + self.items.bytes().len() as u64
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        let save = callback(self.class.save, "save")?;
        call_back("save", || save(self.data, &gabion_saver(RefCell::new(out)), self.class.user))?;
        Ok(out.write_all(self.items.bytes())?)
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        let class = class_of(input);
        let load = callback(class.load, "load")?;
        Self::load_with(input, "load", |loader, block| load(loader, class.user, block))
    }

    fn load_over(mut spare: Self, input: &mut Loader<'_>) -> Result<Self> {
        let (data, user) = (spare.data, spare.class.user);
        let load_over = spare.class.load_over;
        spare.is_given_away = load_over.is_some();
        drop(spare);
        let Some(load_over) = load_over else { return Self::load(input) };
        Self::load_with(input, "load_over", |loader, block| load_over(loader, data, user, block))
    }
}

/// Borrows a handle that a callback was lent, and that only one call at a time may use.
#[inline]
pub(super) fn exclusive<'a, T>(handle: &'a RefCell<T>, name: &str) -> Result<RefMut<'a, T>> {
    handle.try_borrow_mut().map_err(|_| in_use(name))
}

#[cold]
pub(super) fn in_use(name: &str) -> gabion::Error {
    refusal(format!("another call is using `{name}`"))
}

/// Appends `data`, which the caller keeps, to the saved block.
///
/// Only the callback that got `saver` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_saver_write(
    saver: In<'_, gabion_saver<'_>>,
    data: In<'_, c_void>,
    bytes: usize,
) -> gabion_status {
    guard(|| Ok(exclusive(&saver.get("saver")?.0, "saver")?.write_all(data.bytes(bytes, "data")?)?))
}

/// Fills the caller's `data` with the next saved bytes.
///
/// Only the callback that got `loader` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_loader_read(
    loader: In<'_, gabion_loader<'_>>,
    data: InOut<'_, c_void>,
    bytes: usize,
) -> gabion_status {
    guard(|| {
        let mut input = exclusive(&loader.get("loader")?.input, "loader")?;
        match input.read_exact(data.values(bytes, "data")?) {
            Err(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
                Err(refusal("`load` reads more than `save` wrote"))
            }
            outcome => Ok(outcome?),
        }
    })
}

/// Stores a size that the saved block does not exceed. Check a length against it before you
/// allocate.
///
/// Only the callback that got `loader` may call it.
#[unsafe(no_mangle)]
pub extern "C" fn gabion_loader_limit(
    loader: In<'_, gabion_loader<'_>>,
    bytes: Out<'_, u64>,
) -> gabion_status {
    guard(|| bytes.put("bytes", || Ok(loader.get("loader")?.limit_bytes)))
}
