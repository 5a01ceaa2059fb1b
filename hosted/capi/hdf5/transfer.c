// Reads and writes, in each form that HDF5 has for them, and which ranks hear of their failures.
//
// A rank whose call fails skips the MPI calls that HDF5 would make next, and the others then wait
// for it for ever. So a collective transfer fails on all ranks or on none, and a failed write of
// metadata, which HDF5 makes between two barriers, is kept for the next flush.

#include "spans.h"

#include <stdlib.h>

// HDF5 exports these two but declares them only for its own drivers. The transfer property list has
// the mode that the program asked for, and not the one that HDF5 chose; and the datatypes, which it
// uses whenever it turns selection I/O off, are nowhere else.
herr_t H5CX_get_io_xfer_mode(H5FD_mpio_xfer_t *mode);
herr_t H5CX_get_mpi_coll_datatypes(MPI_Datatype *memory, MPI_Datatype *file);

// How many runs of a selection are asked for at a time.
enum { SEQUENCE_COUNT = 512 };

typedef struct {
  driver_file *self;
  bool is_write;
  bool is_collective;
  failure outcome;
  // A transfer that may be aggregated gathers all its runs first. Any other moves them as they
  // come.
  bool gathers;
  spans gathered;
  batch batch;
} transfer;

static bool is_collective_now(const H5FD_t *file) {
  H5FD_mpio_xfer_t mode = H5FD_MPIO_INDEPENDENT;
  if (((const driver_file *)file)->comm != MPI_COMM_NULL) {
    H5CX_get_io_xfer_mode(&mode);
  }
  return mode == H5FD_MPIO_COLLECTIVE;
}

static void begin(transfer *work, H5FD_t *file, bool is_write, bool is_collective) {
  work->self = (driver_file *)file;
  work->is_write = is_write;
  work->is_collective = is_collective;
  work->outcome.text[0] = '\0';
  work->gathers = is_collective && !work->self->is_atomic;
  work->gathered = (spans){0};
  begin_batch(&work->batch, work->self->file, is_write);
  lock_file(work->self, is_write);
}

static void add(transfer *work, haddr_t address, size_t bytes, const void *data) {
  if (bytes == 0) {
    return;
  }
  if (work->is_write && address + bytes > work->self->eof) {
    work->self->eof = address + bytes;
  }
  if (work->gathers) {
    push_run(&work->gathered, address, (char *)data, bytes, &work->outcome);
  } else {
    add_to_batch(&work->batch, address, (char *)data, bytes, &work->outcome);
  }
}

static void move_gathered(transfer *work) {
  spans *list = &work->gathered;
  aggregate(work->self, work->is_write, list, &work->outcome);
  for (const span *item = list->items; item < list->items + list->count; item++) {
    for (size_t i = 0; i < item->count; i++) {
      char *data = item->data + (ptrdiff_t)i * item->memory_stride;
      add_to_batch(&work->batch, item->address + i * item->file_stride, data, item->bytes,
                   &work->outcome);
    }
  }
  free(list->items);
}

static herr_t finish(transfer *work, H5FD_mem_t type) {
  if (work->gathers) {
    move_gathered(work);
  }
  submit_batch(&work->batch, &work->outcome);
  unlock_file(work->self);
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
    if (from->bytes == 0) {
      m++;
    }
    if (to->bytes == 0) {
      f++;
    }
  }
  free(memory.items);
  free(file.items);
}

// Goes through the runs of a selection. The one at `next` is cut short as its bytes are taken.
typedef struct {
  hid_t iterator;
  bool has_more;
  size_t next, count;
  hsize_t offsets[SEQUENCE_COUNT];
  size_t lengths[SEQUENCE_COUNT];
} cursor;

static void open_cursor(cursor *own, hid_t space, size_t value_bytes, failure *outcome) {
  own->iterator = H5Ssel_iter_create(space, value_bytes, H5S_SEL_ITER_SHARE_WITH_DATASPACE);
  own->has_more = own->iterator >= 0;
  own->next = own->count = 0;
  if (own->iterator < 0) {
    fail(outcome, "HDF5 cannot list the runs of a selection");
  }
}

// Says whether there is a run at `next`.
static bool fill_cursor(cursor *own, failure *outcome) {
  if (own->next == own->count && own->has_more) {
    size_t value_count;
    own->next = own->count = 0;
    if (H5Ssel_iter_get_seq_list(own->iterator, SEQUENCE_COUNT, SIZE_MAX, &own->count, &value_count,
                                 own->offsets, own->lengths) < 0) {
      fail(outcome, "HDF5 cannot list the runs of a selection");
    }
    own->has_more = own->count > 0;
  }
  return own->next < own->count;
}

static void advance_cursor(cursor *own, size_t bytes) {
  own->offsets[own->next] += bytes;
  own->lengths[own->next] -= bytes;
  if (own->lengths[own->next] == 0) {
    own->next++;
  }
}

static void close_cursor(const cursor *own) {
  if (own->iterator >= 0) {
    H5Ssel_iter_close(own->iterator);
  }
}

static void add_selection(transfer *work, hid_t memory_space, hid_t file_space, haddr_t address,
                          size_t value_bytes, const char *buffer) {
  cursor memory, file;
  open_cursor(&memory, memory_space, value_bytes, &work->outcome);
  open_cursor(&file, file_space, value_bytes, &work->outcome);
  while (fill_cursor(&memory, &work->outcome) && fill_cursor(&file, &work->outcome)) {
    size_t memory_bytes = memory.lengths[memory.next], file_bytes = file.lengths[file.next];
    size_t bytes = memory_bytes < file_bytes ? memory_bytes : file_bytes;
    add(work, address + file.offsets[file.next], bytes, buffer + memory.offsets[memory.next]);
    advance_cursor(&memory, bytes);
    advance_cursor(&file, bytes);
  }
  close_cursor(&memory);
  close_cursor(&file);
}

static herr_t move(H5FD_t *file, bool is_write, H5FD_mem_t type, haddr_t address, size_t size,
                   const void *buffer) {
  transfer work;
  // A rank reads metadata on its own, even in the middle of a collective transfer.
  begin(&work, file, is_write, type == H5FD_MEM_DRAW && is_collective_now(file));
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
  begin(&work, file, is_write, is_collective_now(file));
  // A size of 0 ends the array, and stands for the size before it from there on.
  uint32_t size_index = 0;
  for (uint32_t i = 0; i < count; i++) {
    if (i == size_index + 1 && sizes[i] != 0) {
      size_index = i;
    }
    add(&work, addresses[i], sizes[size_index], buffers[i]);
  }
  return finish(&work, count > 0 ? types[0] : H5FD_MEM_DRAW);
}

// The arguments of one of HDF5's calls for selections. A size of 0 or a null buffer ends its array,
// and stands for the entry before it from there on.
typedef struct {
  H5FD_mem_t type;
  size_t count;
  hid_t *memory_spaces, *file_spaces;
  haddr_t *addresses;
  size_t *value_sizes;
  void **buffers;
} selections;

// Has HDF5 turn the selections into a vector, which it does faster than its public iterators.
static herr_t move_as_vector(H5FD_t *file, bool is_write, selections all) {
  // The addresses include the user block, and HDF5 is about to add that again.
  for (size_t i = 0; i < all.count; i++) {
    all.addresses[i] -= file->base_addr;
  }
  herr_t status;
  if (is_write) {
    status = H5FDwrite_vector_from_selection(file, all.type, H5P_DEFAULT, all.count,
                                             all.memory_spaces, all.file_spaces, all.addresses,
                                             all.value_sizes, (const void **)all.buffers);
  } else {
    status = H5FDread_vector_from_selection(file, all.type, H5P_DEFAULT, all.count,
                                            all.memory_spaces, all.file_spaces, all.addresses,
                                            all.value_sizes, all.buffers);
  }
  for (size_t i = 0; i < all.count; i++) {
    all.addresses[i] += file->base_addr;
  }
  return status;
}

// A vector has an entry for every run, so a collective transfer lists its runs itself.
static herr_t move_selections(H5FD_t *file, bool is_write, selections all) {
  if (!is_collective_now(file)) {
    return move_as_vector(file, is_write, all);
  }
  transfer work;
  begin(&work, file, is_write, true);
  size_t size_index = 0, buffer_index = 0;
  for (size_t i = 0; i < all.count; i++) {
    if (i == size_index + 1 && all.value_sizes[i] != 0) {
      size_index = i;
    }
    if (i == buffer_index + 1 && all.buffers[i] != NULL) {
      buffer_index = i;
    }
    add_selection(&work, all.memory_spaces[i], all.file_spaces[i], all.addresses[i],
                  all.value_sizes[size_index], all.buffers[buffer_index]);
  }
  return finish(&work, all.type);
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

herr_t driver_read_selection(H5FD_t *file, H5FD_mem_t type, hid_t dxpl, size_t count,
                             hid_t memory_spaces[], hid_t file_spaces[], haddr_t addresses[],
                             size_t value_sizes[], void *buffers[]) {
  selections all = {type, count, memory_spaces, file_spaces, addresses, value_sizes, buffers};
  return move_selections(file, false, all);
}

herr_t driver_write_selection(H5FD_t *file, H5FD_mem_t type, hid_t dxpl, size_t count,
                              hid_t memory_spaces[], hid_t file_spaces[], haddr_t addresses[],
                              size_t value_sizes[], const void *buffers[]) {
  selections all = {type,      count,       memory_spaces,   file_spaces,
                    addresses, value_sizes, (void **)buffers};
  return move_selections(file, true, all);
}
