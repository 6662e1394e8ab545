set(PACKAGE_VERSION "@API_LEVEL@")
include("${CMAKE_CURRENT_LIST_DIR}/../oxshmem/compare-versions.cmake")
