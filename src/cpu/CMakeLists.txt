flashkmeans_part(cpu backend.cpp balance_steps.cpp filter.cpp isa_portable.cpp matrix_product.cpp minibatch_ops.cpp
  nearest.cpp ops.cpp quantizer_ops.cpp search.cpp seeding.cpp sum_writer.cpp validity_ops.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  target_sources(flashkmeans_cpu PRIVATE isa_avx2.cpp isa_avx512.cpp)
endif()
