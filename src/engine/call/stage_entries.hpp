// The stages that a pipeline can have. An entry hands a stage its arguments, and keeps what it returns.
#pragma once

#include "engine/call/pipeline.hpp"

namespace flashkmeans::engine::stage {

/// First passes.
extern const Stage kSurvey;
extern const Stage kSurveyAndLabel;
extern const Stage kTrainUnsurveyed;  ///< Mini-batch training that reads only the rows it draws.
extern const Stage kSurveyAndLabelByPrice;

/// Under a size limit. The first passes answer for the auction's memory.
extern const Stage kSurveyToTrainWithinLimit;
extern const Stage kSurveyToAssignWithinLimit;
extern const Stage kLimitedLloyd;
extern const Stage kKeepBestWithinLimit;
extern const Stage kLabelWithinLimit;

/// Stages of a run.
extern const Stage kSeed;
extern const Stage kTrain;
extern const Stage kFillEmptyClusters;
extern const Stage kLloyd;
extern const Stage kLloydToKeepLabels;
extern const Stage kKeepBest;

/// Last stages.
extern const Stage kRelabel;
extern const Stage kKeepLabels;  ///< Writes the centroids too.
extern const Stage kLabelBest;
extern const Stage kLoadBest;
extern const Stage kLabelUnsurveyed;
extern const Stage kWriteCentroids;
extern const Stage kGroup;

}  // namespace flashkmeans::engine::stage
