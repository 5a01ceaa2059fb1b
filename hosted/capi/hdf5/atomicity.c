// MPI's atomic mode, in which a read sees all of another rank's write or none of it.
//
// Each transfer holds a lock on an MPI window of rank 0. A lock of the file system would not do,
// since it may be local to its host.

#include "H5FDgabion.h"
#include "driver.h"

static void make_lock(driver_file *self, failure *outcome) {
  MPI_Errhandler usual;
  MPI_Comm_get_errhandler(self->comm, &usual);
  MPI_Comm_set_errhandler(self->comm, MPI_ERRORS_RETURN);
  void *memory;
  MPI_Aint bytes = self->rank == 0 ? sizeof(uint64_t) : 0;
  if (MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, self->comm, &memory, &self->lock) != MPI_SUCCESS) {
    fail(outcome, "atomic mode needs an MPI window, and MPI cannot make one");
  }
  MPI_Comm_set_errhandler(self->comm, usual);
  MPI_Errhandler_free(&usual);
  if (!agree(self, outcome)) {
    // A window that only some ranks have cannot be freed.
    self->lock = MPI_WIN_NULL;
  }
}

void free_lock(driver_file *self) {
  if (self->lock != MPI_WIN_NULL) {
    MPI_Win_free(&self->lock);
  }
}

void lock_file(const driver_file *self, bool is_write) {
  if (self->lock != MPI_WIN_NULL) {
    MPI_Win_lock(is_write ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, self->lock);
    // MPI may put off taking the lock until something needs it.
    char unused;
    MPI_Get(&unused, 1, MPI_CHAR, 0, 0, 1, MPI_CHAR, self->lock);
    MPI_Win_flush(0, self->lock);
  }
}

void unlock_file(const driver_file *self) {
  if (self->lock != MPI_WIN_NULL) {
    MPI_Win_unlock(0, self->lock);
  }
}

static driver_file *find_parallel_file(hid_t file, failure *outcome) {
  driver_file *self = find_file(file, outcome);
  if (self != NULL && self->comm == MPI_COMM_NULL) {
    fail(outcome, "a serial file has no atomic mode");
    return NULL;
  }
  return self;
}

herr_t H5FDgabion_set_atomicity(hid_t file, hbool_t is_atomic) {
  failure outcome = {""};
  driver_file *self = find_parallel_file(file, &outcome);
  if (self == NULL) {
    return report(&outcome, H5E_CANTSET);
  }
  int atomic_count = is_atomic;
  MPI_Allreduce(MPI_IN_PLACE, &atomic_count, 1, MPI_INT, MPI_SUM, self->comm);
  if (atomic_count != 0 && atomic_count != self->rank_count) {
    fail(&outcome, "the ranks ask for different atomic modes");
  } else if (!is_atomic) {
    free_lock(self);
  } else if (!self->is_atomic && self->rank_count > 1) {
    make_lock(self, &outcome);
  }
  if (!has_failed(&outcome)) {
    self->is_atomic = is_atomic;
  }
  return report(&outcome, H5E_CANTSET);
}

herr_t H5FDgabion_get_atomicity(hid_t file, hbool_t *is_atomic) {
  failure outcome = {""};
  const driver_file *self = find_parallel_file(file, &outcome);
  if (is_atomic == NULL) {
    fail(&outcome, "`is_atomic` is null");
  } else if (self != NULL) {
    *is_atomic = self->is_atomic;
  }
  return report(&outcome, H5E_CANTGET);
}
