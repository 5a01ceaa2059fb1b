// Refuses an HDF5 that the driver cannot be built for.

#ifndef GABION_VERSION_H
#define GABION_VERSION_H

#include <H5public.h>

#ifndef H5_HAVE_PARALLEL
#error "This HDF5 is not parallel. Gabion's driver needs one that was built with MPI."
#endif

#if !H5_VERSION_GE(1, 14, 6)
#error "Gabion's driver needs HDF5 1.14.6 or later. Before 1.14 HDF5 has no parallel drivers but \
its own. The driver also relies on two private functions and on one private struct, which have \
been checked only from 1.14.6 on."
#endif

#endif
