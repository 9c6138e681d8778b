flashkmeans_part(engine
  call/arguments.cpp call/engine.cpp call/partition.cpp call/pipeline.cpp call/scheduler.cpp call/stage_entries.cpp
  call/direct_call.cpp call/queued_call.cpp call/stage_list.cpp
  comm/collectives.cpp
  memory/budgets.cpp memory/host_memory.cpp memory/plan.cpp memory/pool.cpp
  rows/gather.cpp rows/prefetcher.cpp rows/reader_pool.cpp rows/result_downloads.cpp rows/row_input.cpp
  rows/row_store.cpp rows/sampled_rows.cpp rows/top_rows.cpp
  stages/device_model.cpp stages/grouping.cpp stages/labelling.cpp stages/nearest.cpp stages/survey.cpp
  stages/balance/auction.cpp stages/balance/limited_lloyd.cpp stages/balance/priced_search.cpp
  stages/lloyd/lloyd.cpp stages/lloyd/refill.cpp stages/lloyd/tolerance.cpp
  stages/minibatch/batch_reader.cpp stages/minibatch/centroid_index.cpp stages/minibatch/empty_clusters.cpp
  stages/minibatch/calibration.cpp stages/minibatch/draw_window.cpp stages/minibatch/schedule.cpp
  stages/minibatch/trainer.cpp
  stages/seeding/importance.cpp stages/seeding/masses.cpp stages/seeding/plus_plus.cpp stages/seeding/rounds.cpp
  stages/seeding/scorer.cpp stages/seeding/seeding.cpp)
