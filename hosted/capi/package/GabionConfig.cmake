# Defines Gabion::gabion and Gabion::static, and Gabion::hdf5 if the HDF5 driver is installed.
get_filename_component(_gabion "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(Gabion_HAS_MPI @HAS_MPI@)

macro(_gabion_import name kind file)
  if(EXISTS "${_gabion}/lib/${file}" AND NOT TARGET Gabion::${name})
    add_library(Gabion::${name} ${kind} IMPORTED)
    set_target_properties(Gabion::${name} PROPERTIES
      IMPORTED_LOCATION "${_gabion}/lib/${file}"
      INTERFACE_INCLUDE_DIRECTORIES "${_gabion}/include"
      INTERFACE_LINK_LIBRARIES "${ARGN}")
  endif()
endmacro()

_gabion_import(gabion SHARED libgabion.so.0)
_gabion_import(static STATIC libgabion.a @STATIC_LIBRARIES@)
_gabion_import(hdf5 SHARED hdf5/plugin/libgabion_hdf5.so)
unset(_gabion)
