flashkmeans_part(base principal_axes.cpp thread_pool.cpp trace.cpp)
