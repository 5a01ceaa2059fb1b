// Finds out which ranks open a file together.
//
// A property list with a communicator says so. Without one, an ordinary program means the calling
// rank alone, but one that was written for HDF5_DRIVER means all ranks. The driver tells the two
// apart at the first file that a process opens for writing, since only the second kind has all its
// ranks open one such file at the same time. Until then each rank reads for itself.

#include "driver.h"

#include <stdio.h>
#include <string.h>

// How this program opens the files whose property list has no communicator.
static enum { UNKNOWN, TOGETHER, ALONE, GUESSED_ALONE } habit;

// The file at which the driver guessed, until that has been created.
static char guessed_name[PATH_MAX];

bool is_mpi_running(void) {
  int is_started = 0, has_ended = 0;
  MPI_Initialized(&is_started);
  MPI_Finalized(&has_ended);
  return is_started && !has_ended;
}

void expect_named_communicators(void) {
  if (habit == UNKNOWN) {
    habit = ALONE;
  }
}

bool has_guessed_alone(void) { return habit == GUESSED_ALONE; }

static void learn_habit(const char *name, failure *outcome) {
  bool have_all_come = meet(name, outcome);
  if (!has_failed(outcome)) {
    habit = have_all_come ? TOGETHER : GUESSED_ALONE;
    snprintf(guessed_name, sizeof guessed_name, "%s", name);
  }
}

// Keeps a rank that has come too late for the meeting from replacing what the others have written.
static void check_guess(const char *name, unsigned flags, failure *outcome) {
  if (!(flags & H5F_ACC_TRUNC) || strcmp(name, guessed_name) != 0) {
    return;
  }
  if (is_written_since_a_meeting(name)) {
    fail(outcome,
         "\"%s\" has just been written, perhaps by a rank that gave up waiting for this one; set "
         "HDF5_DRIVER_CONFIG to comm=world if all ranks open it together, and else to comm=none",
         name);
  } else {
    guessed_name[0] = '\0';
  }
}

// The communicator of a file whose property list has none. It is null for a serial file.
static MPI_Comm default_communicator(const settings *chosen, const char *name, unsigned flags,
                                     failure *outcome) {
  if (chosen->comm == COMM_NONE) {
    return MPI_COMM_NULL;
  }
  if (chosen->comm == COMM_WORLD || chosen->io == IO_CONCENTRATORS) {
    return MPI_COMM_WORLD;
  }
  int rank_count = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
  if (habit == UNKNOWN) {
    // A communicator of one rank still lets the program ask for collective transfers.
    if (rank_count == 1 || !(flags & H5F_ACC_RDWR)) {
      return MPI_COMM_SELF;
    }
    if (!has_failed(outcome)) {
      learn_habit(name, outcome);
    }
  }
  if (habit == GUESSED_ALONE) {
    check_guess(name, flags, outcome);
  }
  return habit == TOGETHER ? MPI_COMM_WORLD : MPI_COMM_NULL;
}

static void require_same_name(const driver_file *self, const char *name, bool is_default,
                              failure *outcome) {
  char first[PATH_MAX] = "";
  snprintf(first, sizeof first, "%s", name);
  MPI_Bcast(first, sizeof first, MPI_CHAR, 0, self->comm);
  if (strncmp(first, name, sizeof first - 1) != 0) {
    fail(outcome, "the ranks open different files together, \"%s\" and \"%s\"%s", first, name,
         is_default ? "; for a file on each rank, set HDF5_DRIVER_CONFIG=comm=none" : "");
  }
}

void choose_ranks(driver_file *self, const char *name, unsigned flags, hid_t fapl,
                  failure *outcome) {
  if (self->settings.is_serial || !is_mpi_running()) {
    return;
  }
  if (H5Pget_mpi_params(fapl, &self->comm, &self->info) < 0) {
    fail(outcome, "the access property list has no MPI parameters");
  }
  bool is_default = self->comm == MPI_COMM_NULL;
  if (is_default) {
    MPI_Comm chosen = default_communicator(&self->settings, name, flags, outcome);
    if (chosen == MPI_COMM_NULL) {
      return;
    }
    MPI_Comm_dup(chosen, &self->comm);
  }
  if (self->info == MPI_INFO_NULL) {
    MPI_Info_create(&self->info);
  }
  MPI_Comm_rank(self->comm, &self->rank);
  MPI_Comm_size(self->comm, &self->rank_count);
  require_same_name(self, name, is_default, outcome);
}
