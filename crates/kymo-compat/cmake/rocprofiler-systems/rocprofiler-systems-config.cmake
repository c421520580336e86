# Kymo's stand-in for the package of rocprofiler-systems.
get_filename_component(rocprofiler-systems_ROOT_DIR "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(rocprofiler-systems_INCLUDE_DIRS "${rocprofiler-systems_ROOT_DIR}/include")
set(rocprofiler-systems_LIBRARIES rocprofiler-systems::rocprofiler-systems)
set(rocprofiler-systems_user_FOUND TRUE)

foreach(_kymo_component IN LISTS rocprofiler-systems_FIND_COMPONENTS)
  if(NOT rocprofiler-systems_${_kymo_component}_FOUND AND rocprofiler-systems_FIND_REQUIRED_${_kymo_component})
    set(rocprofiler-systems_FOUND FALSE)
    set(rocprofiler-systems_NOT_FOUND_MESSAGE "Kymo has the component user, and no ${_kymo_component}")
  endif()
endforeach()

if(NOT TARGET rocprofiler-systems::rocprofiler-systems)
  add_library(rocprofiler-systems::rocprofiler-systems-user-library SHARED IMPORTED)
  set_target_properties(rocprofiler-systems::rocprofiler-systems-user-library PROPERTIES
    IMPORTED_LOCATION "${rocprofiler-systems_ROOT_DIR}/lib/librocprof-sys-user.so.1"
    IMPORTED_SONAME librocprof-sys-user.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${rocprofiler-systems_INCLUDE_DIRS}")
  add_library(rocprofiler-systems::rocprofiler-systems INTERFACE IMPORTED)
  set_target_properties(rocprofiler-systems::rocprofiler-systems PROPERTIES
    INTERFACE_LINK_LIBRARIES rocprofiler-systems::rocprofiler-systems-user-library)
endif()
