//! A block of the caller's, and the callbacks that let it leave memory.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use gabion::Result;
use gabion::blocks::{Loader, Saver, Spill};
use parking_lot::{Mutex, MutexGuard};

use crate::argument::{In, Opaque, Out, callback, refusal};
use crate::status::{call_back, gabion_status, guard};

/// Where a block is saved to.
pub struct gabion_saver<'a>(Mutex<&'a mut dyn Write>);

/// Where a block is loaded from.
pub struct gabion_loader<'a>(Mutex<&'a mut dyn Read>);

/// Frees a block.
pub type gabion_destroy_fn = Option<extern "C" fn(block: Opaque, user: Opaque)>;
/// The memory that destroying a block would free.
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

/// The callbacks of one master.
pub(super) struct Methods {
    pub(super) destroy: gabion_destroy_fn,
    pub(super) measure: gabion_measure_fn,
    pub(super) save: gabion_save_fn,
    pub(super) load: gabion_load_fn,
    pub(super) user: Opaque,
}

/// Methods under a number. A spilled block starts with it, since loading has no other context.
pub(super) struct Class {
    number: u64,
    methods: Methods,
}

static CLASSES: Mutex<BTreeMap<u64, Weak<Class>>> = Mutex::new(BTreeMap::new());

impl Class {
    pub(super) fn new(methods: Methods) -> Arc<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let class = Arc::new(Self { number: COUNT.fetch_add(1, Ordering::Relaxed), methods });
        CLASSES.lock().insert(class.number, Arc::downgrade(&class));
        class
    }

    pub(super) fn block(self: &Arc<Self>, data: Opaque) -> Block {
        Block { data, class: self.clone() }
    }

    /// The block that the callback `name` stores.
    pub(super) fn make(
        self: &Arc<Self>,
        name: &str,
        make: impl FnOnce(*mut Opaque) -> gabion_status,
    ) -> Result<Block> {
        let mut data = Opaque(std::ptr::null_mut());
        call_back(name, || make(&mut data)).map(|()| self.block(data))
    }
}

impl Drop for Class {
    fn drop(&mut self) {
        CLASSES.lock().remove(&self.number);
    }
}

pub(super) struct Block {
    pub(super) data: Opaque,
    class: Arc<Class>,
}

impl Drop for Block {
    fn drop(&mut self) {
        let Methods { destroy, user, .. } = self.class.methods;
        destroy.inspect(|destroy| destroy(self.data, user));
    }
}

impl Spill for Block {
    fn memory_bytes(&self) -> u64 {
        let Methods { measure, user, .. } = self.class.methods;
        // The master adds sizes up, so one that no memory could have must not overflow that.
        measure.map_or(0, |measure| measure(self.data, user)).min(1 << 56)
    }

    fn save(&self, out: &mut Saver<'_>) -> Result<()> {
        let (save, user) = (callback(self.class.methods.save, "save")?, self.class.methods.user);
        out.write_all(&self.class.number.to_le_bytes())?;
        call_back("save", || save(self.data, &gabion_saver(Mutex::new(out)), user))
    }

    fn load(input: &mut Loader<'_>) -> Result<Self> {
        let mut number = [0; 8];
        input.read_exact(&mut number)?;
        let class = CLASSES.lock().get(&u64::from_le_bytes(number)).and_then(Weak::upgrade);
        let class = class
            .ok_or_else(|| gabion::Error::Spill(std::io::Error::other("a block is damaged")))?;
        let (load, loader) =
            (callback(class.methods.load, "load")?, gabion_loader(Mutex::new(input)));
        class.make("load", |block| load(&loader, class.methods.user, block))
    }
}

/// Locks a handle that only one call at a time may use.
pub(super) fn exclusive<'a, T>(handle: &'a Mutex<T>, name: &str) -> Result<MutexGuard<'a, T>> {
    handle.try_lock().ok_or_else(|| refusal(format!("another call is using `{name}`")))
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
    data: Out<'_, c_void>,
    bytes: usize,
) -> gabion_status {
    guard(|| {
        match exclusive(&loader.get("loader")?.0, "loader")?.read_exact(data.zeroed(bytes, "data")?)
        {
            Err(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
                Err(refusal("`load` reads more than `save` wrote"))
            }
            outcome => Ok(outcome?),
        }
    })
}
