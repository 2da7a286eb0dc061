# Each user's page under docs/ is also a manual page: anyverbs(1), or anyverbs-TOPIC(7).

file(GLOB topics CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/docs/*.md)
list(TRANSFORM topics REPLACE "\\.md$" "")
list(REMOVE_ITEM topics architecture testing)
list(JOIN topics "," topic_list)

foreach(topic IN LISTS topics)
  if(topic STREQUAL command-line)
    set(name anyverbs)
    set(section 1)
  else()
    set(name anyverbs-${topic})
    set(section 7)
  endif()
  set(page ${name}.${section})
  set(source ${PROJECT_SOURCE_DIR}/docs/${topic}.md)
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/manual-page.awk)
  add_custom_command(OUTPUT ${page}.gz DEPENDS ${source} ${script} VERBATIM
    COMMAND awk -v name=${name} -v topics=${topic_list} -f ${script} ${source} > ${page}.md
    COMMAND ${LOWDOWN} -s -Tman --out-no-smarty --parse-no-autolink --parse-no-super
            -M title=${name} -M section=${section} -M "source=anyverbs ${PROJECT_VERSION}"
            -o ${page} ${page}.md
    COMMAND gzip -9nf ${page})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page}.gz DESTINATION share/man/man${section})
  list(APPEND pages ${page}.gz)
endforeach()
add_custom_target(manual ALL DEPENDS ${pages})
