# cmake -S . -B build -DCMAKE_PREFIX_PATH=DIR && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(GabionExamples C CXX)

find_package(Gabion 0.1 REQUIRED)

add_executable(striped striped.c)
target_link_libraries(striped Gabion::static)

add_executable(heat heat.cpp)
target_link_libraries(heat Gabion::gabion)

if(Gabion_HAS_MPI)
  find_package(MPI REQUIRED COMPONENTS C)
  add_executable(adopt adopt.c)
  target_link_libraries(adopt Gabion::gabion MPI::MPI_C)
endif()
