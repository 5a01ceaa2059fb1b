// What HDF5 knows of the driver, and the ways in which it gets to know that.

#include "H5FDgabion.h"
#include "driver.h"
#include "stand_in.h"

#include <H5PLextern.h>
#include <stdlib.h>

// The HDF Group keeps the numbers from 256 to 511 for drivers that it has not registered.
enum { DRIVER_NUMBER = 471, PARALLEL_DRIVER_NUMBER = 472 };

static const char PARALLEL_DRIVER_NAME[] = "gabion_parallel";

// The ids of the two classes, while this file has them registered.
static hid_t driver_id = H5I_INVALID_HID, parallel_driver_id = H5I_INVALID_HID;

static herr_t query(const H5FD_t *file, unsigned long *flags) {
  const driver_file *self = (const driver_file *)file;
  bool is_parallel = self == NULL ? is_mpi_running() : self->comm != MPI_COMM_NULL;
  *flags = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_AGGREGATE_SMALLDATA;
  *flags |= is_parallel ? H5FD_FEAT_HAS_MPI : H5FD_FEAT_ACCUMULATE_METADATA | H5FD_FEAT_DATA_SIEVE;
  return 0;
}

static haddr_t get_eoa(const H5FD_t *file, H5FD_mem_t type) {
  return ((const driver_file *)file)->eoa;
}

static herr_t set_eoa(H5FD_t *file, H5FD_mem_t type, haddr_t address) {
  ((driver_file *)file)->eoa = address;
  return 0;
}

static haddr_t get_eof(const H5FD_t *file, H5FD_mem_t type) {
  return ((const driver_file *)file)->eof;
}

// HDF5 opens the targets of external links and the sources of virtual datasets with these.
static void *copy_settings(H5FD_t *file) {
  const driver_file *self = (const driver_file *)file;
  settings *copy = malloc(sizeof *copy);
  if (copy != NULL) {
    *copy = self->settings;
    copy->is_serial = self->comm == MPI_COMM_NULL;
  }
  return copy;
}

static herr_t forget_driver(void) {
  driver_id = H5I_INVALID_HID;
  return 0;
}

static herr_t forget_parallel_driver(void) {
  parallel_driver_id = H5I_INVALID_HID;
  return 0;
}

static herr_t control(H5FD_t *file, uint64_t code, uint64_t flags, const void *in, void **out) {
  const driver_file *self = (const driver_file *)file;
  failure outcome = {""};
  if (code == H5FD_CTL_GET_MPI_COMMUNICATOR_OPCODE) {
    *(MPI_Comm *)*out = self->comm;
  } else if (code == H5FD_CTL_GET_MPI_INFO_OPCODE) {
    *(MPI_Info *)*out = self->info;
  } else if (code == H5FD_CTL_GET_MPI_RANK_OPCODE) {
    *(int *)*out = self->rank;
  } else if (code == H5FD_CTL_GET_MPI_SIZE_OPCODE) {
    *(int *)*out = self->rank_count;
  } else if (flags & H5FD_CTL_FAIL_IF_UNKNOWN_FLAG) {
    fail(&outcome, "the driver does not know the operation %llu", (unsigned long long)code);
  }
  return report(&outcome, H5E_FCNTL);
}

// It leaves no note in the superblock: the Subfiling driver's is optional, and HDF5 keeps one that
// is there.
static const H5FD_class_t DRIVER = {
    .version = H5FD_CLASS_VERSION,
    .value = DRIVER_NUMBER,
    .name = H5FD_GABION_NAME,
    .maxaddr = INT64_MAX,
    .fc_degree = H5F_CLOSE_WEAK,
    .terminate = forget_driver,
    .fapl_size = sizeof(settings),
    .fapl_get = copy_settings,
    .open = driver_open_or_share,
    .close = driver_close,
    .cmp = driver_compare,
    .query = query,
    .get_eoa = get_eoa,
    .set_eoa = set_eoa,
    .get_eof = get_eof,
    .get_handle = driver_get_handle,
    .read = driver_read,
    .write = driver_write,
    .read_vector = driver_read_vector,
    .write_vector = driver_write_vector,
    .read_selection = driver_read_selection,
    .write_selection = driver_write_selection,
    .flush = driver_flush,
    .truncate = driver_truncate,
    .del = driver_delete,
    .ctl = control,
    .fl_map = H5FD_FLMAP_DICHOTOMY,
};

H5PL_type_t H5PLget_plugin_type(void) { return H5PL_TYPE_VFD; }

const void *H5PLget_plugin_info(void) { return &DRIVER; }

static hid_t register_driver(void) {
  if (driver_id < 0) {
    driver_id = H5FDregister(&DRIVER);
  }
  return driver_id;
}

// The same driver without a comparison of files. As with MPI-IO, HDF5 then shares no file that is
// opened twice, and need not open an old file before it creates a new one.
static hid_t register_parallel_driver(void) {
  if (parallel_driver_id < 0) {
    H5FD_class_t parallel = DRIVER;
    parallel.value = PARALLEL_DRIVER_NUMBER;
    parallel.name = PARALLEL_DRIVER_NAME;
    parallel.terminate = forget_parallel_driver;
    parallel.open = driver_open;
    parallel.cmp = NULL;
    parallel_driver_id = H5FDregister(&parallel);
  }
  return parallel_driver_id;
}

static herr_t set_communicator(hid_t fapl, MPI_Comm comm, MPI_Info info) {
  failure outcome = {""};
  if (!is_mpi_running() || comm == MPI_COMM_NULL) {
    fail(&outcome, "a parallel file needs a running MPI and a communicator");
    return report(&outcome, H5E_BADVALUE);
  }
  return H5Pset_mpi_params(fapl, comm, info);
}

herr_t H5Pset_fapl_gabion(hid_t fapl, MPI_Comm comm, const char *config) {
  failure outcome = {""};
  settings parsed;
  if (config != NULL) {
    parse_settings(config, &parsed, &outcome);
  }
  if (report(&outcome, H5E_BADVALUE) < 0 || set_communicator(fapl, comm, MPI_INFO_NULL) < 0) {
    return -1;
  }
  if (H5FDis_driver_registered_by_name(H5FD_GABION_NAME) <= 0 && register_driver() < 0) {
    return -1;
  }
  int rank_count = 0;
  MPI_Comm_size(comm, &rank_count);
  if (rank_count == 1) {
    return H5Pset_driver_by_name(fapl, H5FD_GABION_NAME, config);
  }
  if (register_parallel_driver() < 0) {
    return -1;
  }
  return H5Pset_driver_by_name(fapl, PARALLEL_DRIVER_NAME, config);
}

herr_t H5Pset_fapl_gabion_serial(hid_t fapl, const char *config) {
  failure outcome = {""};
  settings parsed;
  parse_settings(config, &parsed, &outcome);
  parsed.is_serial = true;
  if (report(&outcome, H5E_BADVALUE) < 0 || register_driver() < 0) {
    return -1;
  }
  return H5Pset_driver(fapl, driver_id, &parsed);
}

herr_t gabion_hdf5_set_stand_in_driver(hid_t fapl) {
  expect_named_communicators();
  return register_parallel_driver() < 0 ? -1 : H5Pset_driver(fapl, parallel_driver_id, NULL);
}

herr_t gabion_hdf5_stand_in(hid_t fapl, MPI_Comm comm, MPI_Info info) {
  return set_communicator(fapl, comm, info) < 0 ? -1 : gabion_hdf5_set_stand_in_driver(fapl);
}

bool gabion_hdf5_is_stand_in(hid_t driver) { return driver >= 0 && driver == parallel_driver_id; }
