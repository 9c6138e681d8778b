target_sources(flashkmeans_io PRIVATE
  catalog.cpp chunk_index.cpp chunked.cpp codecs.cpp conventions.cpp dataset.cpp filters.cpp format.cpp handle.cpp
  library.cpp pandas.cpp pickle.cpp row_names.cpp sparse.cpp storage.cpp stored_ids.cpp types.cpp virtual.cpp
  virtual_matrix.cpp)
