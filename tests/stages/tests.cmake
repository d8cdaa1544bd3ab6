find_package(Python 3.10 COMPONENTS Interpreter QUIET)
if(Python_Interpreter_FOUND AND NOT NF_BUNDLE)
  add_test(NAME stages COMMAND "${Python_EXECUTABLE}" -B "${CMAKE_CURRENT_LIST_DIR}/check.py")
endif()
