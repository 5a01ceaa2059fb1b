// Each rank tells the others how much it has, and all write their parts into one striped set.
//
//     cc striped.c $(pkg-config --cflags --libs gabion) -o striped
//     ./striped out.dat              three ranks as threads
//     mpirun -n 4 ./striped out.dat  four processes

#include <gabion.h>
#include <stdio.h>
#include <string.h>

// A rank that returns early ends the others with its message, so this is all the handling it takes.
#define TRY(call)                                                                                  \
  do {                                                                                             \
    gabion_status tried = (call);                                                                  \
    if (tried != GABION_OK) {                                                                      \
      return tried;                                                                                \
    }                                                                                              \
  } while (0)

// Stores the sum of the `bytes` of all lower ranks.
static gabion_status find_offset(const gabion_world *world, uint32_t rank, uint64_t bytes,
                                 uint64_t *offset) {
  gabion_group *group;
  gabion_bytes *all;
  TRY(gabion_group_join(world, NULL, &group));
  TRY(gabion_group_allgather(group, NULL, &bytes, sizeof bytes, &all));
  *offset = 0;
  for (uint32_t lower = 0; lower < rank; lower++) {
    const void *part;
    size_t part_bytes;
    TRY(gabion_bytes_get(all, lower, &part, &part_bytes));
    memcpy(&bytes, part, sizeof bytes);
    *offset += bytes;
  }
  TRY(gabion_bytes_free(all));
  return gabion_group_leave(group);
}

static gabion_status run_rank(const gabion_world *world, void *path) {
  uint32_t rank;
  TRY(gabion_world_rank(world, &rank));
  char line[64];
  size_t bytes = (size_t)snprintf(line, sizeof line, "rank %u squared is %u\n", rank, rank * rank);
  uint64_t offset;
  TRY(find_offset(world, rank, bytes, &offset));

  gabion_file_options options = {.size = sizeof options, .subfile_count = 2, .stripe_bytes = 16};
  gabion_file *file;
  gabion_request *request;
  TRY(gabion_file_open(world, path, GABION_OPEN_CREATE_SET, &options, &file));
  TRY(gabion_file_start_write(file, offset, line, bytes, &request));
  // The rank can compute here.
  TRY(gabion_request_wait(request));
  TRY(gabion_file_close(file, GABION_CLOSE_KEEP));

  TRY(gabion_file_open(world, path, GABION_OPEN_READ, NULL, &file));
  if (rank == 0) {
    char text[1024] = "";
    TRY(gabion_file_read(file, 0, text, sizeof text - 1));
    fputs(text, stdout);
  }
  return gabion_file_close(file, GABION_CLOSE_KEEP);
}

int main(int argc, char **argv) {
  gabion_world_options options = {.size = sizeof options, .rank_count = 3};
  if (gabion_world_run(&options, run_rank, argc > 1 ? argv[1] : "out.dat") != GABION_OK) {
    fprintf(stderr, "striped: %s\n", gabion_last_error());
    return 1;
  }
  return 0;
}
