target_sources(flashkmeans_io PRIVATE
  formats.cpp npy_header.cpp numpy.cpp safetensors.cpp spill.cpp stream.cpp unpacked.cpp vectors.cpp word2vec.cpp zip.cpp
  text/arff.cpp text/cells.cpp text/columns.cpp text/diagnosis.cpp text/preamble.cpp text/records.cpp
  text/row_parser.cpp text/sample.cpp text/text_matrix.cpp)
target_link_libraries(flashkmeans_io PRIVATE nlohmann_json::nlohmann_json)
