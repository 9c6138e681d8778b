target_sources(flashkmeans_io PRIVATE
  archive.cpp blobs.cpp checkpoint.cpp distance_tally.cpp model_columns.cpp permissions.cpp profile.cpp
  quantizer_checkpoint.cpp quantizer_file.cpp record.cpp result_reader.cpp result_writer.cpp row_sample.cpp spreading_sink.cpp
  staged_file.cpp whole_pages.cpp)
