# Kymo's stand-in for the package of ROCTx.
get_filename_component(_kymo_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET rocprofiler-sdk-roctx::rocprofiler-sdk-roctx)
  add_library(rocprofiler-sdk-roctx::rocprofiler-sdk-roctx SHARED IMPORTED)
  set_target_properties(rocprofiler-sdk-roctx::rocprofiler-sdk-roctx PROPERTIES
    IMPORTED_LOCATION "${_kymo_prefix}/lib/librocprofiler-sdk-roctx.so.1"
    IMPORTED_SONAME librocprofiler-sdk-roctx.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_kymo_prefix}/include")
endif()
