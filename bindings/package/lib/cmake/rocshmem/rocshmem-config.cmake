# Defines roc::rocshmem, for C++, CUDA and HIP targets.
if(TARGET roc::rocshmem)
  return()
endif()
get_filename_component(_oxshmem_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

# For HIP the archive holds the device code too, which takes relocatable device code to link.
add_library(roc::rocshmem STATIC IMPORTED)
set_target_properties(roc::rocshmem PROPERTIES
  IMPORTED_LOCATION "${_oxshmem_prefix}/lib/librocshmem.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_oxshmem_prefix}/include"
  INTERFACE_COMPILE_FEATURES cxx_std_17
  INTERFACE_COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:HIP>:-fgpu-rdc>"
  INTERFACE_LINK_OPTIONS "$<$<LINK_LANGUAGE:HIP>:-fgpu-rdc>"
  INTERFACE_LINK_LIBRARIES "@NETWORK_LIBRARIES@;pthread;dl;m")

# Projects that compile HIP as C++, with hipcc or through hip::device.
if(TARGET hip::device OR CMAKE_CXX_COMPILER MATCHES "hipcc$")
  set_property(TARGET roc::rocshmem APPEND PROPERTY
    INTERFACE_COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:-fgpu-rdc>")
  set_property(TARGET roc::rocshmem APPEND PROPERTY
    INTERFACE_LINK_OPTIONS "$<$<LINK_LANGUAGE:CXX>:-fgpu-rdc>")
endif()

set(ROCSHMEM_INCLUDE_DIR "${_oxshmem_prefix}/include")
set(ROCSHMEM_LIBRARIES roc::rocshmem)
unset(_oxshmem_prefix)
