// What the sources of the preload library share. Its functions answer in the place of HDF5's own.

#ifndef GABION_PRELOAD_H
#define GABION_PRELOAD_H

#include "../H5FDgabion.h"
#include "../stand_in.h"

#include <dlfcn.h>

// HDF5's own function of this name.
#define ORIGINAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

#pragma GCC visibility push(hidden)

// The id of the driver for serial files, which is registered if need be.
hid_t serial_driver(void);
bool is_serial_driver(hid_t driver);

// Closes a property list, which would otherwise clear the errors of the call before.
void close_keeping_errors(hid_t list);

#pragma GCC visibility pop

#endif
