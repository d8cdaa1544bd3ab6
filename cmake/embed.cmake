# Writes OUTPUT, a C file that defines nf_embedded_files from FILES. A file is known by its name, or
# as normforge/NAME if it is a public header. The fingerprint covers SOURCES as well.
set(arrays "")
set(table "")
set(index 0)
foreach(path IN LISTS FILES)
  get_filename_component(name "${path}" NAME)
  if(path MATCHES "/include/normforge/[^/]*$")
    set(name "normforge/${name}")
  endif()
  file(READ "${path}" hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  string(APPEND arrays "static const unsigned char file${index}[] = {${bytes}0};\n")
  string(APPEND table "  {\"${name}\", (const char *)file${index}, sizeof file${index} - 1},\n")
  math(EXPR index "${index} + 1")
endforeach()
set(fingerprint "")
foreach(path IN LISTS FILES SOURCES)
  file(SHA256 "${path}" hash)
  string(SHA256 fingerprint "${fingerprint}${hash}")
endforeach()
file(WRITE "${OUTPUT}" "#include \"generator/embedded.h\"\n\n${arrays}\n"
                       "const char nf_generator_fingerprint[] = \"${fingerprint}\";\n"
                       "const nf_file nf_embedded_files[] = {\n${table}  {0},\n};\n")
