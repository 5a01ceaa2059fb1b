// HDF5's calls that open, close and delete a file, and the list of open files.

#include "driver.h"
#include "stand_in.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

// HDF5 lets one thread at a time into a driver.
static driver_file *open_files;

// Sets up `self` up to its communicator.
static void begin(driver_file *self, const char *name, unsigned flags, hid_t fapl,
                  failure *outcome) {
  *self = (driver_file){
      .no_mpi_file = MPI_FILE_NULL,
      .comm = MPI_COMM_NULL,
      .info = MPI_INFO_NULL,
      .rank_count = 1,
      .is_writable = flags & H5F_ACC_RDWR,
      .lock = MPI_WIN_NULL,
      .mpi_handle = MPI_FILE_NULL,
      .posix_handle = -1,
      .stub = -1,
  };
  read_settings(fapl, &self->settings, outcome);
  choose_ranks(self, name, flags, fapl, outcome);
}

static void end(driver_file *self) {
  if (self->comm != MPI_COMM_NULL) {
    MPI_Comm_free(&self->comm);
  }
  if (self->info != MPI_INFO_NULL) {
    MPI_Info_free(&self->info);
  }
  if (self->stub >= 0) {
    close(self->stub);
  }
  free(self->path);
}

// Notes which file `name` is now.
static void identify(driver_file *self, const char *name) {
  struct stat found;
  if (self->stub >= 0) {
    close(self->stub);
  }
  self->stub = open(name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (self->stub >= 0 && fstat(self->stub, &found) == 0) {
    self->device = found.st_dev;
    self->inode = found.st_ino;
  }
}

static bool is_open_here(const driver_file *self) {
  const driver_file *other = open_files;
  while (other != NULL && driver_compare(&self->base, &other->base) != 0) {
    other = other->next;
  }
  return other != NULL;
}

// If the guess that ranks write alone was wrong, a second writer is refused, as by HDF5's own
// driver.
static void keep_other_writers_out(const driver_file *self, const char *name, failure *outcome) {
  bool is_guessed = has_guessed_alone() && self->comm == MPI_COMM_NULL && self->is_writable;
  if (is_guessed && self->stub >= 0 && flock(self->stub, LOCK_EX | LOCK_NB) != 0 &&
      errno == EWOULDBLOCK) {
    fail(outcome,
         "another process is writing \"%s\"; if all ranks open it together, set "
         "HDF5_DRIVER_CONFIG=comm=world",
         name);
  }
}

// Opens a file of one rank, unless this process has it open already. HDF5 then shares that one.
static void attach_unless_open(driver_file *self, const char *name, unsigned flags,
                               failure *outcome) {
  identify(self, name);
  if (is_open_here(self)) {
    return;
  }
  keep_other_writers_out(self, name, outcome);
  attach(self, name, flags, outcome);
  identify(self, name);
  keep_other_writers_out(self, name, outcome);
}

static H5FD_t *open_file(const char *name, unsigned flags, hid_t fapl, bool may_share) {
  failure outcome = {""};
  driver_file opened;
  driver_file *self = malloc(sizeof *self);
  if (self == NULL) {
    fail(&outcome, "no memory to open \"%s\"", name);
  }
  begin(&opened, name, flags, fapl, &outcome);
  if (may_share && opened.rank_count == 1) {
    attach_unless_open(&opened, name, flags, &outcome);
  } else {
    attach(&opened, name, flags, &outcome);
  }
  if (self == NULL || has_failed(&outcome)) {
    detach(&opened, &outcome);
    end(&opened);
    free(self);
    report(&outcome, H5E_CANTOPENFILE);
    return NULL;
  }
  *self = opened;
  if (self->file != NULL) {
    self->path = realpath(name, NULL);
    self->next = open_files;
    open_files = self;
  }
  return &self->base;
}

H5FD_t *driver_open(const char *name, unsigned flags, hid_t fapl, haddr_t maxaddr) {
  return open_file(name, flags, fapl, false);
}

H5FD_t *driver_open_or_share(const char *name, unsigned flags, hid_t fapl, haddr_t maxaddr) {
  return open_file(name, flags, fapl, true);
}

herr_t driver_close(H5FD_t *file) {
  driver_file *self = (driver_file *)file;
  driver_file **place = &open_files;
  while (*place != NULL && *place != self) {
    place = &(*place)->next;
  }
  if (*place != NULL) {
    *place = self->next;
  }
  failure outcome = self->deferred;
  close_handles(self);
  free_lock(self);
  detach(self, &outcome);
  end(self);
  free(self);
  return report(&outcome, H5E_CANTCLOSEFILE);
}

// As with HDF5's MPI-IO driver, a file that several ranks have opened equals no other.
int driver_compare(const H5FD_t *first, const H5FD_t *second) {
  const driver_file *a = (const driver_file *)first, *b = (const driver_file *)second;
  if (a->stub < 0 || b->stub < 0) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
  }
  if (a->device != b->device) {
    return a->device > b->device ? 1 : -1;
  }
  return (a->inode > b->inode) - (a->inode < b->inode);
}

herr_t driver_delete(const char *name, hid_t fapl) {
  failure outcome = {""};
  driver_file all;
  begin(&all, name, H5F_ACC_RDWR, fapl, &outcome);
  remove_file(&all, name, &outcome);
  end(&all);
  return report(&outcome, H5E_CANTDELETEFILE);
}

driver_file *find_file(hid_t id, failure *outcome) {
  unsigned long number = 0;
  herr_t status = -1;
  H5E_BEGIN_TRY { status = H5Fget_fileno(id, &number); }
  H5E_END_TRY
  driver_file *self = status < 0 ? NULL : open_files;
  while (self != NULL && self->base.fileno != number) {
    self = self->next;
  }
  if (self == NULL) {
    fail(outcome, "the id is not that of a file that is open through Gabion's driver");
  }
  return self;
}

bool gabion_hdf5_has_file(hid_t file) { return find_file(file, &(failure){""}) != NULL; }
