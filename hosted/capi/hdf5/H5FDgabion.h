// Gabion's virtual file driver for HDF5.
//
// Any thread that may call HDF5 may call these functions. Each returns a negative value on failure,
// and leaves the cause on HDF5's error stack.

#ifndef H5FDGABION_H
#define H5FDGABION_H

#include <hdf5.h>

#define H5FD_GABION_NAME "gabion"

#ifdef __cplusplus
extern "C" {
#endif

// Makes the ranks of `comm` reach files through Gabion. `config` has the form of
// HDF5_DRIVER_CONFIG, such as "subfiles=8 stripe_bytes=4194304"; if it is null, that variable
// counts. Both are copied.
//
// It is collective over `comm`.
herr_t H5Pset_fapl_gabion(hid_t fapl, MPI_Comm comm, const char *config);

// As H5Pset_fapl_gabion, for a file that the caller opens alone. It needs no running MPI.
herr_t H5Pset_fapl_gabion_serial(hid_t fapl, const char *config);

// Stores the absolute paths of the subfiles of an open `file`, in the order of their stripes, and
// their number. A plain file has none. The caller frees `*paths` with one `H5free_memory`.
herr_t H5FDgabion_get_subfiles(hid_t file, char ***paths, size_t *count);

// As H5Fset_mpi_atomicity, which only the preload library can turn to this driver.
//
// It is collective over the ranks of `file`.
herr_t H5FDgabion_set_atomicity(hid_t file, hbool_t is_atomic);

// As H5Fget_mpi_atomicity, in the same way.
herr_t H5FDgabion_get_atomicity(hid_t file, hbool_t *is_atomic);

#ifdef __cplusplus
}
#endif

#endif
