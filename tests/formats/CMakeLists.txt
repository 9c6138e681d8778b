if(TARGET flashkmeans_io)
  flashkmeans_test(formats
    SOURCES binary_test.cpp columns_test.cpp export_test.cpp samples.cpp text_test.cpp
    LIBRARIES flashkmeans_io)
  flashkmeans_unity(formats_test)
endif()
