target_sources(flashkmeans_io PRIVATE arrow.cpp choice.cpp format.cpp table_matrix.cpp)
