if(TARGET flashkmeans_io)
  flashkmeans_test(io
    SOURCES codecs_test.cpp fixtures.cpp hdf5_layout_test.cpp hdf5_meaning_test.cpp input_test.cpp pandas_test.cpp
    LIBRARIES flashkmeans_io)
  flashkmeans_unity(io_test)
endif()
