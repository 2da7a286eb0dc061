# find_package(anyverbs) gives the targets anyverbs::command and anyverbs::extension (anyverbs.h),
# and the function anyverbs_add_test(). anyverbs-installing(7) describes them.

if(CMAKE_VERSION VERSION_LESS 3.18)
  set(anyverbs_FOUND FALSE)
  set(anyverbs_NOT_FOUND_MESSAGE "anyverbs needs CMake 3.18 or later")
  return()
endif()
cmake_policy(VERSION 3.18)

if(NOT TARGET anyverbs::command)
  # REALPATH, because /lib may be a symlink to /usr/lib.
  get_filename_component(_anyverbs_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_anyverbs_prefix "${_anyverbs_prefix}/../../.." ABSOLUTE)
  add_executable(anyverbs::command IMPORTED)
  set_target_properties(anyverbs::command PROPERTIES
    IMPORTED_LOCATION "${_anyverbs_prefix}/bin/anyverbs")
  add_library(anyverbs::extension SHARED IMPORTED)
  set_target_properties(anyverbs::extension PROPERTIES
    IMPORTED_LOCATION "${_anyverbs_prefix}/lib/libanyverbs.so.0"
    INTERFACE_INCLUDE_DIRECTORIES "${_anyverbs_prefix}/include"
    INTERFACE_LINK_LIBRARIES ibverbs)
  unset(_anyverbs_prefix)
endif()

# anyverbs_add_test(NAME name [MODELS model...] [OPTIONS option...] [WORKING_DIRECTORY directory]
#                   COMMAND command [argument...])
function(anyverbs_add_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "NAME;WORKING_DIRECTORY" "MODELS;OPTIONS;COMMAND")
  if(NOT DEFINED arg_NAME OR NOT DEFINED arg_COMMAND)
    message(FATAL_ERROR "anyverbs_add_test needs a NAME and a COMMAND")
  elseif(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "anyverbs_add_test does not know: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  if(NOT DEFINED arg_WORKING_DIRECTORY)
    set(arg_WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  endif()

  # Each word is quoted, so that empty ones and those with semicolons arrive as they were given.
  set(words "")
  set(is_program TRUE)
  foreach(word IN LISTS arg_COMMAND)
    if(is_program)
      # As in add_test(), it may be a target, and one that is defined later.
      if(word MATCHES "^[A-Za-z0-9_.:+-]+$")
        set(word "$<IF:$<TARGET_EXISTS:${word}>,$<TARGET_FILE:$<IF:$<TARGET_EXISTS:${word}>,\
${word},anyverbs::command>>,${word}>")
      endif()
      set(is_program FALSE)
    endif()
    string(APPEND words " [====[${word}]====]")
  endforeach()

  if(DEFINED arg_MODELS)
    foreach(model IN LISTS arg_MODELS)
      _anyverbs_add_run("${arg_NAME}.${model}" --model ${model})
    endforeach()
  else()
    _anyverbs_add_run("${arg_NAME}")
  endif()
endfunction()

# One test, on a fabric of its own. Reads the variables of anyverbs_add_test().
function(_anyverbs_add_run name)
  string(MD5 hash "${name}")
  set(fabric "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/anyverbs-${hash}")
  cmake_language(EVAL CODE "add_test(NAME \"\${name}\"
    WORKING_DIRECTORY \"\${arg_WORKING_DIRECTORY}\"
    COMMAND anyverbs::command run --fabric \"\${fabric}\" \${ARGN} \${arg_OPTIONS} -- ${words})")
endfunction()
