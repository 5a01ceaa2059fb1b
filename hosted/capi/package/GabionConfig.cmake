# Defines Gabion::gabion and Gabion::static for C, Gabion::cxx for gabion.hpp, and Gabion::fortran and
# Gabion::hdf5 if those are installed. A project can require each as a component.
get_filename_component(_gabion "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(Gabion_HAS_MPI @HAS_MPI@)

macro(_gabion_import name kind file headers)
  if(EXISTS "${_gabion}/lib/${file}" AND NOT TARGET Gabion::${name})
    add_library(Gabion::${name} ${kind} IMPORTED)
    set_target_properties(Gabion::${name} PROPERTIES
      IMPORTED_LOCATION "${_gabion}/lib/${file}"
      INTERFACE_INCLUDE_DIRECTORIES "${_gabion}/${headers}"
      INTERFACE_LINK_LIBRARIES "${ARGN}")
  endif()
endmacro()

_gabion_import(gabion SHARED libgabion.so.0 include)
_gabion_import(static STATIC libgabion.a include @STATIC_LIBRARIES@)
_gabion_import(cxx SHARED libgabion.so.0 include)
_gabion_import(fortran SHARED libgabion_fortran.so lib/gabion/fortran)
_gabion_import(hdf5 SHARED hdf5/plugin/libgabion_hdf5.so include)
set_target_properties(Gabion::cxx PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_17)
unset(_gabion)

foreach(_gabion_component IN LISTS Gabion_FIND_COMPONENTS)
  if(TARGET Gabion::${_gabion_component})
    set(Gabion_${_gabion_component}_FOUND TRUE)
  elseif(Gabion_FIND_REQUIRED_${_gabion_component})
    set(Gabion_FOUND FALSE)
    set(Gabion_NOT_FOUND_MESSAGE "Gabion was installed without `${_gabion_component}`")
  endif()
endforeach()
