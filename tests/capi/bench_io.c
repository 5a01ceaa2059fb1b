// `gabion bench io` on contiguous 4 KiB slots, through the C interface. Each rank prints its
// seconds. Usage: bench_io STUB write|read REQUESTS DEPTH

#include <gabion.h>

#include "check.h"
#include <string.h>
#include <time.h>

#define OK(call) CHECK((call) == GABION_OK)

enum { SLOT_BYTES = 4096, MAX_DEPTH = 256 };

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static uint8_t byte_at(uint64_t offset) {
  return (uint8_t)((uint32_t)(offset / 4) * 2654435761U >> offset % 4 * 8);
}

int main(int argc, char **argv) {
  CHECK(argc == 5);
  size_t count = strtoul(argv[3], NULL, 10), depth = strtoul(argv[4], NULL, 10);
  CHECK(depth > 0 && depth <= MAX_DEPTH && count > 0 && count % depth == 0);
  gabion_world *world;
  gabion_file *file;
  uint32_t rank;
  uint8_t *data = malloc(count * SLOT_BYTES);
  OK(gabion_world_create(NULL, &world));
  OK(gabion_world_rank(world, &rank));
  OK(gabion_file_open(world, argv[1], GABION_OPEN_CREATE_SET, NULL, &file));
  uint64_t base = rank * count * SLOT_BYTES;
  for (int is_read = 0; is_read < 2; is_read++) {
    for (size_t i = 0; i < count * SLOT_BYTES; i++) {
      data[i] = byte_at(base + i) ^ (is_read ? 0xff : 0);
    }
    gabion_write_range writes[MAX_DEPTH];
    gabion_read_range reads[MAX_DEPTH];
    OK(gabion_world_barrier(world));
    double start = now();
    for (size_t first = 0; first < count; first += depth) {
      for (size_t i = 0; i < depth; i++) {
        size_t at = (first + i) * SLOT_BYTES;
        writes[i] = (gabion_write_range){base + at, data + at, SLOT_BYTES};
        reads[i] = (gabion_read_range){base + at, data + at, SLOT_BYTES};
      }
      OK(is_read ? gabion_file_read_vectored(file, reads, depth)
                 : gabion_file_write_vectored(file, writes, depth));
    }
    double seconds = now() - start;
    OK(gabion_world_barrier(world));
    if (is_read == (strcmp(argv[2], "read") == 0)) {
      printf("%.9f\n", seconds);
    }
  }
  for (size_t i = 0; i < count * SLOT_BYTES; i++) {
    CHECK(data[i] == byte_at(base + i));
  }
  free(data);
  OK(gabion_file_close(file, GABION_CLOSE_DISCARD));
  return gabion_world_close(world);
}
