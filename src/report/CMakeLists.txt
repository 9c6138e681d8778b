find_package(fmt REQUIRED)

add_library(flashkmeans_report STATIC
  charts.cpp cluster_table.cpp geometry.cpp projection.cpp report.cpp text.cpp traits.cpp)
target_link_libraries(flashkmeans_report PUBLIC flashkmeans_io
  PRIVATE $<IF:$<BOOL:${FLASHKMEANS_STATIC_DEPS}>,fmt::fmt-header-only,fmt::fmt>)
flashkmeans_unity(flashkmeans_report)
