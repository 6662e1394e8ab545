# Defines oxshmem::oxshmem, oxshmem::oxshmem_static and the launcher, oxshmem::oshrun.
if(TARGET oxshmem::oxshmem)
  return()
endif()
get_filename_component(_oxshmem_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(oxshmem::oxshmem SHARED IMPORTED)
set_target_properties(oxshmem::oxshmem PROPERTIES
  IMPORTED_LOCATION "${_oxshmem_prefix}/lib/@SONAME@"
  IMPORTED_SONAME "@SONAME@"
  INTERFACE_INCLUDE_DIRECTORIES "${_oxshmem_prefix}/include")

add_library(oxshmem::oxshmem_static STATIC IMPORTED)
set_target_properties(oxshmem::oxshmem_static PROPERTIES
  IMPORTED_LOCATION "${_oxshmem_prefix}/lib/liboxshmem.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_oxshmem_prefix}/include"
  INTERFACE_LINK_LIBRARIES "@NETWORK_LIBRARIES@;pthread;dl;m")

add_executable(oxshmem::oshrun IMPORTED)
set_target_properties(oxshmem::oshrun PROPERTIES IMPORTED_LOCATION "${_oxshmem_prefix}/bin/oshrun")

unset(_oxshmem_prefix)
