# The man page and the completion scripts, which `describe` makes from the program's own tables of options.
file(GLOB describe_sources CONFIGURE_DEPENDS *.c)
add_executable(describe ${describe_sources})
target_compile_options(describe PRIVATE ${warnings})
target_include_directories(describe PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(describe PRIVATE libskew PkgConfig::CJSON)

function(describe kind name destination)
  set(template ${CMAKE_CURRENT_SOURCE_DIR}/templates/${kind}.in)
  add_custom_command(OUTPUT ${name} COMMAND describe ${kind} ${name} ${template} $<TARGET_FILE:skew>
                     DEPENDS describe skew ${template} VERBATIM)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name} DESTINATION ${destination})
endfunction()
describe(man skew.1 ${CMAKE_INSTALL_MANDIR}/man1)
describe(bash skew.bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
describe(zsh _skew ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
describe(fish skew.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
add_custom_target(descriptions ALL DEPENDS skew.1 skew.bash _skew skew.fish)
add_dependencies(product descriptions)

# The schema of systems is kept in the source, for editors. This rewrites it from the table of keys.
add_custom_target(schemas COMMAND describe system-schema ${PROJECT_SOURCE_DIR}/schemas/system.schema.json VERBATIM)
