# Writes MUTANT: SOURCE with FROM replaced by TO.
file(READ ${SOURCE} original)
string(REPLACE "${FROM}" "${TO}" mutated "${original}")
if(mutated STREQUAL original)
  message(FATAL_ERROR "${SOURCE} no longer has `${FROM}`; update test/mutants.cmake")
endif()
file(WRITE ${MUTANT} "${mutated}")
