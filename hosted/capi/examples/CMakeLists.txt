# cmake -S . -B build -DCMAKE_PREFIX_PATH=DIR && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(GabionExamples C CXX)

find_package(Gabion 0.1 REQUIRED)

add_executable(striped striped.c)
target_link_libraries(striped Gabion::static)

add_executable(heat heat.cpp)
target_link_libraries(heat Gabion::gabion)

add_executable(particles particles.cpp)
target_link_libraries(particles Gabion::cxx)

if(Gabion_HAS_MPI AND TARGET Gabion::fortran)
  enable_language(Fortran)
  find_package(MPI REQUIRED COMPONENTS Fortran)
  add_executable(restart restart.f90)
  target_link_libraries(restart Gabion::fortran MPI::MPI_Fortran)
endif()

if(Gabion_HAS_MPI)
  find_package(MPI REQUIRED COMPONENTS C)
  add_executable(adopt adopt.c)
  target_link_libraries(adopt Gabion::gabion MPI::MPI_C)
endif()
