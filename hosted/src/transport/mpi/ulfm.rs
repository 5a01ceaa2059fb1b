//! Open MPI's user-level failure mitigation (ULFM), with which ranks outlive each other.
//!
//! Its functions are looked up at run time, so one build serves an Open MPI with it and without.

use std::ffi::{CStr, c_int, c_void};
use std::sync::LazyLock;

use gabion_core::Rank;
use mpi::ffi::{self, MPI_Comm, MPI_Group, MPI_Request};

use super::runtime::call;
use crate::Result;

/// Open MPI's `MPI_FT`: the attribute that says whether `mpirun --with-ft ulfm` started the job.
const IS_ENABLED_KEY: c_int = 12;

pub(super) struct Ulfm {
    ack_failed: unsafe extern "C" fn(MPI_Comm, c_int, *mut c_int) -> c_int,
    get_failed: unsafe extern "C" fn(MPI_Comm, *mut MPI_Group) -> c_int,
    pub(super) iagree: unsafe extern "C" fn(MPI_Comm, *mut c_int, *mut MPI_Request) -> c_int,
    shrink: unsafe extern "C" fn(MPI_Comm, *mut MPI_Comm) -> c_int,
}

/// # Safety
/// `T` must be the type of a pointer to that symbol.
unsafe fn symbol<T>(name: &CStr) -> Option<T> {
    // SAFETY: The name is a C string.
    let address: *mut c_void = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    // SAFETY: The caller's promise.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
}

impl Ulfm {
    /// Returns the functions of ULFM, if this job runs with it. MPI must be running.
    pub(super) fn get() -> Option<&'static Self> {
        static ULFM: LazyLock<Option<Ulfm>> = LazyLock::new(Ulfm::find);
        ULFM.as_ref()
    }

    fn find() -> Option<Self> {
        // SAFETY: These are the types of Open MPI's `mpi-ext.h`. MPICH has functions of the same
        // names, but lacks the first symbol.
        let this = unsafe {
            symbol::<*mut c_void>(c"ompi_mpi_comm_world")?;
            Self {
                ack_failed: symbol(c"MPIX_Comm_ack_failed")?,
                get_failed: symbol(c"MPIX_Comm_get_failed")?,
                iagree: symbol(c"MPIX_Comm_iagree")?,
                shrink: symbol(c"MPIX_Comm_shrink")?,
            }
        };
        let mut value = std::ptr::null::<c_int>();
        let mut is_set = 0;
        // SAFETY: An Open MPI with those functions has this key, and only stores the answers.
        call(|| unsafe {
            let value = (&raw mut value).cast();
            ffi::MPI_Comm_get_attr(ffi::RSMPI_COMM_WORLD, IS_ENABLED_KEY, value, &mut is_set)
        })
        .ok()?;
        // SAFETY: The value of a predefined attribute is the address of an integer.
        (is_set != 0 && unsafe { *value } != 0).then_some(this)
    }

    /// Lists all ranks that are known to be dead. A receive from any rank works again afterwards.
    pub(super) fn acknowledge_deaths(&self, communicator: MPI_Comm) -> Result<Vec<Rank>> {
        let mut count = 0;
        // SAFETY: The bindings' constants are initialized before `main`, and never written.
        let [mut dead, mut all] = [unsafe { ffi::RSMPI_GROUP_NULL }; 2];
        // SAFETY: The communicator is alive, and MPI only stores the answer.
        call(|| unsafe { ffi::MPI_Comm_size(communicator, &mut count) })?;
        // SAFETY: As above.
        call(|| unsafe { (self.ack_failed)(communicator, count, &mut count) })?;
        // SAFETY: As above. The group starts with the ranks that have just been acknowledged.
        call(|| unsafe { (self.get_failed)(communicator, &mut dead) })?;
        // SAFETY: As above.
        call(|| unsafe { ffi::MPI_Comm_group(communicator, &mut all) })?;
        let indices = Vec::from_iter(0..count);
        let mut ranks = vec![0; count as usize];
        // SAFETY: Both groups are alive, and both lists have `count` items.
        call(|| unsafe {
            ffi::MPI_Group_translate_ranks(dead, count, indices.as_ptr(), all, ranks.as_mut_ptr())
        })?;
        for group in [&mut dead, &mut all] {
            // SAFETY: The group is ours.
            call(|| unsafe { ffi::MPI_Group_free(group) })?;
        }
        Ok(ranks.into_iter().map(|rank| Rank(rank as u32)).collect())
    }

    /// Returns a new communicator of the ranks that live, in their old order. *Collective* among
    /// those.
    pub(super) fn shrink(&self, communicator: MPI_Comm) -> Result<MPI_Comm> {
        let mut survivors = communicator;
        // SAFETY: The communicator is alive, and MPI only stores the new one.
        call(|| unsafe { (self.shrink)(communicator, &mut survivors) })?;
        Ok(survivors)
    }
}
