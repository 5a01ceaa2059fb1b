// What HDF5 knows of the driver, and the two ways in which it gets to know that.

#include "H5FDgabion.h"
#include "driver.h"

#include <H5PLextern.h>

// The HDF Group keeps the numbers from 256 to 511 for drivers that it has not registered.
enum { DRIVER_NUMBER = 471 };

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
    .open = driver_open,
    .close = driver_close,
    .cmp = driver_compare,
    .query = query,
    .get_eoa = get_eoa,
    .set_eoa = set_eoa,
    .get_eof = get_eof,
    .read = driver_read,
    .write = driver_write,
    .read_vector = driver_read_vector,
    .write_vector = driver_write_vector,
    .flush = driver_flush,
    .truncate = driver_truncate,
    .del = driver_delete,
    .ctl = control,
    .fl_map = H5FD_FLMAP_DICHOTOMY,
};

H5PL_type_t H5PLget_plugin_type(void) { return H5PL_TYPE_VFD; }

const void *H5PLget_plugin_info(void) { return &DRIVER; }

herr_t H5Pset_fapl_gabion(hid_t fapl, MPI_Comm comm, const char *config) {
  failure outcome = {""};
  settings parsed;
  parse_settings(config == NULL ? "" : config, &parsed, &outcome);
  if (!is_mpi_running() || comm == MPI_COMM_NULL) {
    fail(&outcome, "H5Pset_fapl_gabion needs a running MPI and a communicator");
  }
  if (report(&outcome, H5E_BADVALUE) < 0 || H5Pset_mpi_params(fapl, comm, MPI_INFO_NULL) < 0) {
    return -1;
  }
  if (H5FDis_driver_registered_by_name(H5FD_GABION_NAME) <= 0 && H5FDregister(&DRIVER) < 0) {
    return -1;
  }
  return H5Pset_driver_by_name(fapl, H5FD_GABION_NAME, config);
}
