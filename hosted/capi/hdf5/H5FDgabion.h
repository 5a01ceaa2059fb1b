// Gabion's virtual file driver for HDF5.

#ifndef H5FDGABION_H
#define H5FDGABION_H

#include <hdf5.h>

#define H5FD_GABION_NAME "gabion"

#ifdef __cplusplus
extern "C" {
#endif

// Makes the ranks of `comm` reach files through Gabion. `config` has the form of
// HDF5_DRIVER_CONFIG, such as "subfiles=8 stripe_bytes=4194304"; if it is null, that variable
// counts. Both are copied. Returns a negative value on failure.
//
// It is collective over `comm`, and may be called by any thread that may call HDF5.
herr_t H5Pset_fapl_gabion(hid_t fapl, MPI_Comm comm, const char *config);

#ifdef __cplusplus
}
#endif

#endif
