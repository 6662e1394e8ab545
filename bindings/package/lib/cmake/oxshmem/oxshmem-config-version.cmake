set(PACKAGE_VERSION "@VERSION@")
include("${CMAKE_CURRENT_LIST_DIR}/compare-versions.cmake")
