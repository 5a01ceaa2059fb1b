// Reads, writes and flushes, and which ranks hear of their failures.
//
// A rank whose call fails skips the MPI calls that HDF5 would make next, and the others then wait
// for it for ever. So a collective transfer fails on all ranks or on none, and a failed write of
// metadata, which HDF5 makes between two barriers, is kept for the next flush.

#include "driver.h"

#include <stdlib.h>

// HDF5 exports these two but declares them only for its own drivers. The transfer property list has
// the mode that the program asked for, and not the one that HDF5 chose; and the datatypes, which it
// uses whenever it turns selection I/O off, are nowhere else.
herr_t H5CX_get_io_xfer_mode(H5FD_mpio_xfer_t *mode);
herr_t H5CX_get_mpi_coll_datatypes(MPI_Datatype *memory, MPI_Datatype *file);

enum { BATCH_COUNT = 256 };

typedef struct {
  driver_file *self;
  bool is_write;
  bool is_collective;
  failure outcome;
  size_t count;
  union {
    gabion_read_range reads[BATCH_COUNT];
    gabion_write_range writes[BATCH_COUNT];
  };
} transfer;

static void begin(transfer *work, H5FD_t *file, bool is_write) {
  H5FD_mpio_xfer_t mode = H5FD_MPIO_INDEPENDENT;
  work->self = (driver_file *)file;
  if (work->self->comm != MPI_COMM_NULL) {
    H5CX_get_io_xfer_mode(&mode);
  }
  work->is_write = is_write;
  work->is_collective = mode == H5FD_MPIO_COLLECTIVE;
  work->outcome.text[0] = '\0';
  work->count = 0;
}

static void submit(transfer *work) {
  gabion_file *file = work->self->file;
  if (work->count > 0 && !has_failed(&work->outcome)) {
    note(&work->outcome, work->is_write
                             ? gabion_file_write_vectored(file, work->writes, work->count)
                             : gabion_file_read_vectored(file, work->reads, work->count));
  }
  work->count = 0;
}

static void add(transfer *work, haddr_t address, size_t bytes, const void *data) {
  if (!work->is_write) {
    work->reads[work->count++] = (gabion_read_range){address, (void *)data, bytes};
  } else if (bytes > 0) {
    work->writes[work->count++] = (gabion_write_range){address, data, bytes};
    work->self->eof = address + bytes > work->self->eof ? address + bytes : work->self->eof;
  }
  if (work->count == BATCH_COUNT) {
    submit(work);
  }
}

static herr_t finish(transfer *work, H5FD_mem_t type) {
  submit(work);
  if (work->is_collective) {
    agree(work->self, &work->outcome);
  }
  if (!has_failed(&work->outcome)) {
    return 0;
  }
  if (work->is_write && !work->is_collective && type != H5FD_MEM_DRAW &&
      work->self->rank_count > 1) {
    fail(&work->self->deferred, "%s", work->outcome.text);
    return 0;
  }
  return report(&work->outcome, work->is_write ? H5E_WRITEERROR : H5E_READERROR);
}

// Adds `count` values of the memory type, which fill the file type as in an MPI file view.
static void add_typed(transfer *work, haddr_t address, size_t count, const char *buffer) {
  MPI_Datatype memory_type = MPI_BYTE, file_type = MPI_BYTE;
  MPI_Count value_bytes = 0, tile_bytes = 0;
  H5CX_get_mpi_coll_datatypes(&memory_type, &file_type);
  MPI_Type_size_x(memory_type, &value_bytes);
  MPI_Type_size_x(file_type, &tile_bytes);
  if (count == 0 || value_bytes == 0 || tile_bytes == 0) {
    return;
  }
  runs memory = {0}, file = {0};
  MPI_Aint tile_count = ((MPI_Aint)count * value_bytes + tile_bytes - 1) / tile_bytes;
  flatten(memory_type, 0, (MPI_Aint)count, &memory, &work->outcome);
  flatten(file_type, (MPI_Aint)address, tile_count, &file, &work->outcome);
  for (size_t m = 0, f = 0; m < memory.count && f < file.count;) {
    run *from = &memory.items[m], *to = &file.items[f];
    MPI_Aint bytes = from->bytes < to->bytes ? from->bytes : to->bytes;
    add(work, (haddr_t)to->start, (size_t)bytes, buffer + from->start);
    *from = (run){from->start + bytes, from->bytes - bytes};
    *to = (run){to->start + bytes, to->bytes - bytes};
    m += from->bytes == 0;
    f += to->bytes == 0;
  }
  free(memory.items);
  free(file.items);
}

static herr_t move(H5FD_t *file, bool is_write, H5FD_mem_t type, haddr_t address, size_t size,
                   const void *buffer) {
  transfer work;
  begin(&work, file, is_write);
  // A rank reads metadata on its own, even in the middle of a collective transfer.
  work.is_collective &= type == H5FD_MEM_DRAW;
  if (work.is_collective) {
    add_typed(&work, address, size, buffer);
  } else {
    add(&work, address, size, buffer);
  }
  return finish(&work, type);
}

static herr_t move_vector(H5FD_t *file, bool is_write, uint32_t count, const H5FD_mem_t types[],
                          const haddr_t addresses[], const size_t sizes[], void *const buffers[]) {
  transfer work;
  begin(&work, file, is_write);
  // A size of 0 ends the array, and stands for the size before it from there on.
  for (uint32_t i = 0, sized = 0; i < count; i++) {
    sized += i == sized + 1 && sizes[i] != 0;
    add(&work, addresses[i], sizes[sized], buffers[i]);
  }
  return finish(&work, count > 0 ? types[0] : H5FD_MEM_DRAW);
}

herr_t driver_read(H5FD_t *file, H5FD_mem_t type, hid_t dxpl, haddr_t address, size_t size,
                   void *buffer) {
  return move(file, false, type, address, size, buffer);
}

herr_t driver_write(H5FD_t *file, H5FD_mem_t type, hid_t dxpl, haddr_t address, size_t size,
                    const void *buffer) {
  return move(file, true, type, address, size, buffer);
}

herr_t driver_read_vector(H5FD_t *file, hid_t dxpl, uint32_t count, H5FD_mem_t types[],
                          haddr_t addresses[], size_t sizes[], void *buffers[]) {
  return move_vector(file, false, count, types, addresses, sizes, buffers);
}

herr_t driver_write_vector(H5FD_t *file, hid_t dxpl, uint32_t count, H5FD_mem_t types[],
                           haddr_t addresses[], size_t sizes[], const void *buffers[]) {
  return move_vector(file, true, count, types, addresses, sizes, (void *const *)buffers);
}

herr_t driver_flush(H5FD_t *file, hid_t dxpl, bool is_closing) {
  driver_file *self = (driver_file *)file;
  failure outcome = self->deferred;
  if (agree(self, &outcome) && self->syncs && !is_closing) {
    note(&outcome, gabion_file_sync(self->file));
    agree(self, &outcome);
  }
  return report(&outcome, H5E_CANTFLUSH);
}

herr_t driver_truncate(H5FD_t *file, hid_t dxpl, bool is_closing) {
  driver_file *self = (driver_file *)file;
  failure outcome = self->deferred;
  // No rank may still be writing, or write again before the length is set.
  if (agree(self, &outcome)) {
    // `eof` knows only of this rank's writes.
    if (self->rank == 0 && (self->rank_count > 1 || self->eoa != self->eof)) {
      note(&outcome, gabion_file_set_size(self->file, self->eoa));
    }
    if (agree(self, &outcome)) {
      self->eof = self->eoa;
    }
  }
  return report(&outcome, H5E_WRITEERROR);
}
