target_sources(flashkmeans_io PRIVATE cluster_table.cpp export.cpp parts.cpp)
