// Turns the MPI datatypes in which HDF5 describes a collective transfer into runs of bytes.

#include "driver.h"

#include <stdlib.h>

static void append(runs *out, MPI_Aint start, MPI_Aint bytes, failure *outcome) {
  if (bytes == 0) {
    return;
  }
  if (out->count > 0) {
    run *last = &out->items[out->count - 1];
    if (last->start + last->bytes == start) {
      last->bytes += bytes;
      return;
    }
  }
  if (reserve(&out->items, &out->capacity_bytes, (out->count + 1) * sizeof(run), outcome)) {
    out->items[out->count++] = (run){start, bytes};
  }
}

static MPI_Aint extent_of(MPI_Datatype type) {
  MPI_Aint lower, extent;
  MPI_Type_get_extent(type, &lower, &extent);
  return extent;
}

// The arguments of the call that made a type.
typedef struct {
  int combiner;
  int integer_count, address_count, type_count;
  int *integers;
  MPI_Aint *addresses;
  MPI_Datatype *types;
} recipe;

static recipe envelope_of(MPI_Datatype type) {
  recipe made = {0};
  MPI_Type_get_envelope(type, &made.integer_count, &made.address_count, &made.type_count,
                        &made.combiner);
  return made;
}

static void follow(const recipe *made, runs *out, failure *outcome) {
  const int *integers = made->integers;
  const MPI_Aint *addresses = made->addresses;
  MPI_Datatype inner = made->type_count > 0 ? made->types[0] : MPI_BYTE;
  int kind = made->combiner;
  if (kind == MPI_COMBINER_DUP || kind == MPI_COMBINER_RESIZED || kind == MPI_COMBINER_CONTIGUOUS) {
    flatten(inner, 0, kind == MPI_COMBINER_CONTIGUOUS ? integers[0] : 1, out, outcome);
    return;
  }
  for (int i = 0; i < integers[0] && !has_failed(outcome); i++) {
    if (kind == MPI_COMBINER_VECTOR) {
      flatten(inner, extent_of(inner) * integers[2] * i, integers[1], out, outcome);
    } else if (kind == MPI_COMBINER_HVECTOR) {
      flatten(inner, addresses[0] * i, integers[1], out, outcome);
    } else if (kind == MPI_COMBINER_HINDEXED) {
      flatten(inner, addresses[i], integers[1 + i], out, outcome);
    } else if (kind == MPI_COMBINER_HINDEXED_BLOCK) {
      flatten(inner, addresses[i], integers[1], out, outcome);
    } else if (kind == MPI_COMBINER_INDEXED_BLOCK) {
      flatten(inner, extent_of(inner) * integers[2 + i], integers[1], out, outcome);
    } else if (kind == MPI_COMBINER_STRUCT) {
      flatten(made->types[i], addresses[i], integers[1 + i], out, outcome);
    } else {
      fail(outcome, "HDF5 passed an MPI datatype of the unknown kind %d", kind);
    }
  }
}

// The runs of one value of a derived type.
static void flatten_one(MPI_Datatype type, recipe made, runs *out, failure *outcome) {
  made.integers = calloc((size_t)made.integer_count + 1, sizeof(int));
  made.addresses = calloc((size_t)made.address_count + 1, sizeof(MPI_Aint));
  made.types = calloc((size_t)made.type_count + 1, sizeof(MPI_Datatype));
  if (made.integers == NULL || made.addresses == NULL || made.types == NULL) {
    fail(outcome, "no memory for an MPI datatype");
  } else {
    MPI_Type_get_contents(type, made.integer_count, made.address_count, made.type_count,
                          made.integers, made.addresses, made.types);
    follow(&made, out, outcome);
    for (int i = 0; i < made.type_count; i++) {
      if (envelope_of(made.types[i]).combiner != MPI_COMBINER_NAMED) {
        MPI_Type_free(&made.types[i]);
      }
    }
  }
  free(made.integers);
  free(made.addresses);
  free(made.types);
}

void flatten(MPI_Datatype type, MPI_Aint start, MPI_Aint count, runs *out, failure *outcome) {
  MPI_Aint extent = extent_of(type);
  recipe made = envelope_of(type);
  if (made.combiner == MPI_COMBINER_NAMED) {
    append(out, start, count * extent, outcome);
    return;
  }
  runs one = {0};
  flatten_one(type, made, &one, outcome);
  if (one.count == 1 && one.items[0].bytes == extent) {
    append(out, start + one.items[0].start, count * extent, outcome);
  } else {
    for (MPI_Aint i = 0; i < count && !has_failed(outcome); i++) {
      for (size_t j = 0; j < one.count; j++) {
        append(out, start + i * extent + one.items[j].start, one.items[j].bytes, outcome);
      }
    }
  }
  free(one.items);
}
