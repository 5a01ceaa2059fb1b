// Tells the Fortran module what Fortran itself cannot ask of an array of assumed type.

#include <ISO_Fortran_binding.h>
#include <gabion.h>

// `array_view` of gabion_arrays.F90.
typedef struct {
  void *data;
  // It is negative for an array of assumed size.
  int64_t count;
  size_t value_bytes;
  // A GABION_VALUE_ constant, or 0.
  uint32_t value_type;
  int is_contiguous;
} array_view;

static uint32_t value_type_of(CFI_type_t type) {
  static const struct {
    CFI_type_t fortran;
    uint32_t gabion;
  } TYPES[] = {
      {CFI_type_int8_t, GABION_VALUE_I8},   {CFI_type_int16_t, GABION_VALUE_I16},
      {CFI_type_int32_t, GABION_VALUE_I32}, {CFI_type_int64_t, GABION_VALUE_I64},
      {CFI_type_float, GABION_VALUE_F32},   {CFI_type_double, GABION_VALUE_F64},
  };
  for (size_t i = 0; i < sizeof TYPES / sizeof TYPES[0]; i++) {
    if (TYPES[i].fortran == type) {
      return TYPES[i].gabion;
    }
  }
  return 0;
}

void gabion_fortran_describe(const CFI_cdesc_t *array, array_view *view) {
  *view = (array_view){array->base_addr, 1, array->elem_len, value_type_of(array->type), 1};
  for (int axis = 0; axis < array->rank; axis++) {
    const CFI_dim_t *own = &array->dim[axis];
    if (own->extent > 1 && own->sm != view->count * (CFI_index_t)array->elem_len) {
      view->is_contiguous = 0;
    }
    view->count *= own->extent;
  }
  view->is_contiguous |= view->count == 0;
}
