#include "cli/flags.hpp"

#include <climits>

#include "cli/values.hpp"
#include "io/matrix.hpp"

namespace flashkmeans::cli {
namespace {

using Text = const std::string&;

constexpr Names<DType, 6> kTypes = {{{"u8", DType::u8},
                                     {"i8", DType::i8},
                                     {"f16", DType::f16},
                                     {"bf16", DType::bf16},
                                     {"f32", DType::f32},
                                     {"f64", DType::f64}}};
constexpr Names<Kernel, 4> kKernels = {
    {{"auto", Kernel::automatic}, {"wgmma", Kernel::wgmma}, {"mma", Kernel::mma}, {"mma-k8", Kernel::mma_k8}}};
constexpr Names<Switch, 3> kSwitches = {{{"auto", Switch::automatic}, {"on", Switch::on}, {"off", Switch::off}}};
constexpr Names<bool, 2> kOnOff = {{{"on", true}, {"off", false}}};
constexpr Names<bool, 2> kYesNo = {{{"yes", true}, {"no", false}}};
constexpr Names<bool, 2> kMissingRules = {{{"refuse", false}, {"skip", true}}};
constexpr Names<bool, 2> kDecimals = {{{"point", false}, {"comma", true}}};
constexpr Names<char, 5> kSeparators = {
    {{"comma", ','}, {"semicolon", ';'}, {"tab", '\t'}, {"blank", ' '}, {"bar", '|'}}};

Flag toggle(const char* names, const char* help, bool& target) {
  return {names, "", help, [&target](Text) { target = true; }};
}

Flag word(const char* names, const char* value, const char* help, std::string& target) {
  return {names, value, help, [&target](Text text) {
            if (text.empty()) misuse("a value");
            target = text;
          }};
}

template <class T>
Flag count(const char* names, const char* help, T& target, int64_t least, int64_t most) {
  return {names, "N", help, [=, &target](Text text) { target = static_cast<T>(parse_count(text, least, most)); }};
}

Flag real(const char* names, const char* value, const char* help, double& target, double most) {
  return {names, value, help, [most, &target](Text text) { target = parse_real(text, 0, most); }};
}

Flag size(const char* names, const char* help, int64_t& target) {
  return {names, "SIZE", help, [&target](Text text) { target = parse_size(text); }};
}

template <class T, size_t N>
std::string choices_of(const Names<T, N>& choices) {
  std::vector<std::string> words;
  for (const auto& entry : choices) words.emplace_back(entry.first);
  return joined(words, "|");
}

template <class T, size_t N, class Target>
Flag choice(const char* names, const Names<T, N>& choices, const char* help, Target& target) {
  return {names, choices_of(choices), help, [&choices, &target](Text text) {
            const auto value = value_in(choices, text);
            if (!value) misuse("one of ", choices_of(choices));
            target = *value;  // NOLINT(bugprone-optional-value-conversion): only some targets are optional.
          }};
}

Flag required(Flag flag) {
  flag.required = true;
  flag.help += " (required)";
  return flag;
}

Flag seed(uint64_t& target) {
  return {"--seed", "N", "Seed of all random choices [0]", [&target](Text text) { target = parse_seed(text); }};
}

Flag output(Arguments& a, const char* help) { return required(word("-o,--output", "FILE", help, a.output)); }
Flag force(Arguments& a) { return toggle("-f,--force", "Replace existing files, though never an input", a.force); }
Flag json(Arguments& a) { return toggle("--json", "Print one JSON object in place of the summary", a.json); }
Flag quiet(Arguments& a) { return toggle("-q,--quiet", "Print no progress, notes or summary", a.quiet); }

Flag threads(Arguments& a) {
  return count("--threads", "CPU threads [one for each core]", a.resources.threads, 1, 4096);
}
Flag method(Arguments& a) {
  return choice("--method", kMethods, "How the centroids are trained; minibatch is far quicker [lloyd]",
                a.method.is_minibatch);
}
Flag epochs(Arguments& a) {
  return {"--epochs", "X", "Rows that minibatch visits, as a multiple of all [by the shape]",
          [&a](Text text) { a.method.minibatch.epochs = parse_real(text, 1e-12, 1e9); }};
}
Flag max_iter(Arguments& a) {
  return {"--max-iter", "N", "Most Lloyd iterations [300; after minibatch, 0]", [&a](Text text) {
            a.options.max_iter = a.method.minibatch.max_iter = static_cast<int>(parse_count(text, 0, INT_MAX));
          }};
}
Flag n_init(Arguments& a) {
  return count("--n-init", "Runs from different seeds; the least inertia wins [1]", a.options.n_init, 1, INT_MAX);
}
Flag tol(Arguments& a) {
  return real("--tol", "X", "Stop when the squared shift is at most X times the mean variance [1e-4]", a.options.tol,
              1e100);
}
Flag sample(Arguments& a) {
  return {"--sample", "N", "Train on N seeded rows, or on a share such as 10%, then label all", [&a](Text text) {
            if (text.ends_with('%')) {
              a.sample_percent = parse_percent(text);
            } else {
              a.options.sample = parse_count(text, 1, io::kMaxRows);
            }
          }};
}
Flag weights(Arguments& a) { return word("--weights", "FILE", "One weight for each row", a.weights.path); }
Flag weights_dataset(Arguments& a) {
  return word("--weights-dataset", "NAME", "Which dataset of the weights' file", a.weights.dataset);
}

Flag max_size(Arguments& a) {
  return count("--max-size", "The most rows that a cluster may have", a.limit.max_size, 1, io::kMaxRows);
}
Flag balance(Arguments& a, const char* help = "The same limit, as a multiple of the mean size, such as 1.05") {
  return {"--balance", "X", help, [&a](Text text) { a.limit.balance = parse_real(text, 1, 1e9); }};
}

Flag init(Arguments& a) {
  return {"--init", "kmeans++|random|FILE", "The start: a method, any K x D file or an earlier result [kmeans++]",
          [&a](Text text) {
            if (text.empty()) misuse("a value");
            const auto method = value_in(kInits, text == "k-means++" ? "kmeans++" : text);
            a.options.init = method.value_or(Init::kmeans_plus_plus);
            a.start.path = method ? "" : text;
          }};
}

Flag generated_type(Arguments& a) {
  return {"--dtype", choices_of(kTypes), "Type of the values [f32]", [&a](Text text) {
            const auto scalar = io::parse_scalar(text);
            if (!scalar || io::element_of(io::exact_type(*scalar)).scalar != *scalar)
              misuse("one of ", choices_of(kTypes));
            a.blobs.type = io::exact_type(*scalar);
          }};
}

FlagGroup clustering(Arguments& a) {
  return {
      "Clustering",
      {count("-k,--clusters", "Number of clusters; optional with --init FILE", a.options.clusters, 1, kMaxClusters),
       init(a),
       word("--init-dataset", "NAME", "Which dataset of --init FILE", a.start.dataset),
       toggle("--grow", "Let -k exceed the rows of --init FILE; kmeans++ adds the rest", a.grow),
       count("--frozen", "The first N centroids of --init FILE never move; implies --grow", a.options.frozen, 0,
             kMaxClusters),
       method(a),
       epochs(a),
       max_iter(a),
       tol(a),
       seed(a.options.seed),
       n_init(a),
       choice("--metric", kMetrics, "What makes a centroid the nearest [l2]", a.metric),
       weights(a),
       weights_dataset(a),
       choice("--empty", kEmptyRules, "An empty cluster takes the farthest row, or stays [farthest]", a.options.empty),
       sample(a),
       max_size(a),
       balance(a),
       {"--no-labels", "", "Keep only the centroids, and skip the last pass",
        [&a](Text) { a.options.relabel = false; }}}};
}

FlagGroup reading(Arguments& a) {
  io::TextOptions& text = a.reading.text;
  return {"Input",
          {word("--dataset", "NAME", "Which dataset or array, where a file has several", a.reading.dataset),
           {"--dtype", "TYPE", "Type of a file that states none, such as u8 or f32",
            [&a](Text name) {
              a.reading.raw_type = io::parse_scalar(name);
              if (!a.reading.raw_type) misuse("a type such as ", choices_of(kTypes));
            }},
           count("--dims", "Width of a headerless dump, with --dtype; or of word vectors", a.reading.raw_dims, 1,
                 io::kMaxDims),
           word("--columns", "LIST", "Columns to read: names, numbers and ranges", a.reading.columns.keep),
           word("--drop-columns", "LIST", "Columns to leave out", a.reading.columns.drop),
           word("--id-column", "NAME", "The column that names the rows; it is never clustered", a.reading.id_column),
           {"--separator", choices_of(kSeparators), "Separator of text cells, or any one character [found out]",
            [&text](Text name) {
              text.separator = name.size() == 1 ? name[0] : value_in(kSeparators, name == "\\t" ? "tab" : name);
              if (!text.separator) misuse("one character, or one of ", choices_of(kSeparators));
            }},
           choice("--header", kYesNo, "Whether text starts with column names [found out]", text.header),
           choice("--decimal", kDecimals, "Decimal mark of text [found out]", text.decimal_comma)}};
}

/// For the commands whose results can say that a row was left out.
FlagGroup reading_with_gaps(Arguments& a) {
  FlagGroup group = reading(a);
  group.flags.push_back(choice("--missing", kMissingRules,
                               "Rows with a null or NaN; skipped ones are labelled -1 [refuse]",
                               a.reading.skip_missing));
  return group;
}

FlagGroup hardware(Arguments& a) {
  return {"Hardware (never changes a result)",
          {word("--device", "auto|cpu|cuda|cuda:0,1|cuda:all", "Where to run [auto]", a.resources.device),
           size("--device-memory", "Budget on each GPU, such as 8G [most of what is free]", a.resources.device_memory),
           size("--host-memory", "Budget in main memory [most of what is available]", a.resources.host_memory),
           threads(a)}};
}

FlagGroup tuning(Arguments& a) {
  Tuning& t = a.resources.tuning;
  return {
      "Advanced, for measurements (never changes a result)",
      {choice("--kernel", kKernels, "Tensor-core path [auto]", t.kernel),
       choice("--skipping", kSwitches, "Skip rows that drift bounds prove unchanged [auto]", t.skipping),
       choice("--changed-rows-only", kOnOff, "Update the sums with changed rows only [on]", t.changed_rows_only),
       choice("--overlap", kOnOff, "Read, copy and compute at the same time [on]", t.overlap),
       count("--block-rows", "Rows in a block [by the memory plan]", t.block_rows, 1, INT_MAX),
       count("--centroid-splits", "Thread blocks that share a tile of rows [by rule]", t.centroid_splits, 1, 65536)}};
}

/// For the commands that run on a `Plan`.
FlagGroup plan_tuning(Arguments& a) {
  FlagGroup group = tuning(a);
  group.flags.push_back(choice("--search", kSwitches, "Rule out centroids by a lower bound first [auto]", a.search));
  return group;
}

Flag nearest(Arguments& a) {
  return count("--nearest", "Also keep each row's N nearest centroids and their distances", a.nearest, 1, kMaxNearest);
}

constexpr const char* kCentroidFormats = "Write the centroids to .npy, .csv, .tsv, .fvecs or .fbin";
constexpr const char* kLabelFormats = "Write the labels to .npy, .csv or .tsv; {stem} makes a file for each input";
constexpr const char* kDistanceFormats = "Write the squared distances to .npy, .csv or .tsv";
constexpr const char* kNearestFormats = "Write each row's nearest centroids to .npy, .csv or .tsv";
constexpr const char* kNearestDistanceFormats = "Write the squared distances to those, likewise";

FlagGroup results(Arguments& a, Flag file) {
  return {"Output",
          {std::move(file), toggle("--distances", "Also keep each row's squared distance to its centroid", a.distances),
           nearest(a), toggle("--lists", "Also keep the rows grouped by cluster (IVF lists)", a.lists),
           count("--preview-rows", "Most input rows kept for the report [4000]", a.preview_rows, 0, 100'000),
           word("--export-centroids", "FILE", kCentroidFormats, a.exports.centroids),
           word("--export-labels", "FILE", kLabelFormats, a.exports.labels),
           word("--export-distances", "FILE", kDistanceFormats, a.exports.distances),
           word("--export-nearest", "FILE", kNearestFormats, a.exports.nearest),
           word("--export-nearest-distances", "FILE", kNearestDistanceFormats, a.exports.nearest_distances),
           word("--export-table", "FILE", "Write ids, clusters and distances to .parquet or .csv", a.exports.table),
           force(a), json(a), quiet(a)}};
}

FlagGroup long_runs(Arguments& a) {
  return {"Long runs",
          {toggle("--resume", "Continue from the checkpoint beside the output, if there is one", a.resume),
           {"--checkpoint-every", "SECONDS", "Time between checkpoints [30, or 10 for each GB of one]",
            [&a](Text text) { a.checkpoint_seconds = parse_real(text, 0, 1e9); }}}};
}

CommandSpec fit(Arguments& a) {
  return {Command::fit,
          "fit",
          "Cluster the rows of one or more files",
          Operands::inputs,
          {clustering(a), results(a, output(a, "The result, in HDF5")), reading_with_gaps(a), hardware(a), long_runs(a),
           plan_tuning(a)},
          {"flashkmeans fit sift.h5 -k 4096 -o result.h5",
           "flashkmeans fit sift.h5 -k 65536 --method minibatch -o result.h5",
           "flashkmeans fit sift.h5 -k 4096 --method minibatch --balance 1.05 -o result.h5",
           "flashkmeans fit shards/ -k 65536 --sample 2e7 -o ivf.h5 --lists --export-centroids ivf.fvecs",
           "flashkmeans fit parquet/ -k 50000 --id-column id --export-table 'out/{stem}.parquet' -o result.h5",
           "flashkmeans fit huge.u8bin -k 1024 --host-memory 8G -o result.h5 --resume",
           "mpirun -n 8 flashkmeans fit data.h5 -k 32768 -o result.h5"}};
}

CommandSpec assign(Arguments& a) {
  FlagGroup own = {"Labelling",
                   {required(word("--centroids", "FILE", "An earlier result, or any K x D file", a.start.path)),
                    word("--centroids-dataset", "NAME", "Which dataset of that file", a.start.dataset),
                    choice("--metric", kMetrics, "What makes a centroid the nearest [the result's, or l2]", a.metric),
                    weights(a), weights_dataset(a), max_size(a), balance(a),
                    toggle("--prices", "Add the prices of a result with a size limit to the distances", a.by_prices)}};
  return {Command::assign,
          "assign",
          "Label rows with their nearest centroid",
          Operands::inputs,
          {std::move(own),
           results(a, word("-o,--output", "FILE", "The result, in HDF5; optional with an export", a.output)),
           reading_with_gaps(a), hardware(a), plan_tuning(a)},
          {"flashkmeans assign new.npy --centroids result.h5 --export-labels labels.npy",
           "flashkmeans assign queries.npy --centroids ivf.h5 --nearest 16 --export-nearest probes.npy"}};
}

constexpr const char* kCodeFormats = "Write the codes to .npy, .csv or .tsv";
constexpr const char* kCodebookFormats = "Write the codebooks, one after the other, in a format of centroids";
constexpr const char* kCoarseLabelFormats = "Write each row's coarse label to .npy, .csv or .tsv";
constexpr const char* kRotationFormats = "Write the rotation in a format of centroids";

CommandSpec quantize(Arguments& a) {
  QuantizerFlags& q = a.quantizer;
  FlagGroup own = {
      "Quantizer",
      {count("-m,--codebooks", "Codebooks, and so codes for each row", q.codebooks, 1, io::kMaxDims),
       {"-k,--clusters", "N[,N...]", "Centroids in each codebook, or a number for each level [256]",
        [&q](Text text) {
          q.sizes.clear();
          for (Text size : split(text, ',')) q.sizes.push_back(parse_count(size, 1, 65536));
          if (q.sizes.empty()) misuse("a value");
        }},
       choice("--kind", kQuantizerKinds, "A codebook covers its own columns, or what is left over [product]", q.kind),
       count("--beam", "Partial residual codes kept at each level [1, or the quantizer's]", q.beam, 1, 256),
       count("--refine", "Rounds of encoding, then refitting all codebooks together [0]", q.refine, 0, INT_MAX),
       toggle("--rotate", "Learn an orthogonal rotation first (OPQ)", q.rotate),
       balance(a, "No code takes more than X times the mean share of the rows"),
       word("--coarse", "FILE", "Encode what the nearest of these centroids leaves (IVF-PQ)", a.start.path),
       word("--coarse-dataset", "NAME", "Which dataset of that file", a.start.dataset),
       word("--quantizer", "FILE", "Encode with the codebooks of an earlier output, and train none", q.trained),
       choice("--init", kInits, "The start [kmeans++]", a.options.init),
       method(a),
       epochs(a),
       max_iter(a),
       tol(a),
       seed(a.options.seed),
       n_init(a),
       sample(a)}};
  FlagGroup outputs = {
      "Output",
      {output(a, "The codebooks and codes, in HDF5"), word("--export-codes", "FILE", kCodeFormats, a.exports.codes),
       word("--export-codebooks", "FILE", kCodebookFormats, a.exports.centroids),
       word("--export-coarse-labels", "FILE", kCoarseLabelFormats, a.exports.coarse_labels),
       word("--export-rotation", "FILE", kRotationFormats, a.exports.rotation), force(a), json(a), quiet(a)}};
  return {Command::quantize,
          "quantize",
          "Train a product or residual quantizer and encode the rows",
          Operands::inputs,
          {std::move(own), std::move(outputs), reading(a), hardware(a), long_runs(a), tuning(a)},
          {"flashkmeans quantize sift.h5 -m 16 --sample 1e6 --max-iter 25 -o pq.h5",
           "flashkmeans quantize sift.h5 -m 16 --coarse result.h5 --rotate --sample 1e6 -o ivfpq.h5",
           "flashkmeans quantize sift.h5 --kind residual -m 8 --beam 16 --refine 12 -o rq.h5",
           "flashkmeans quantize new.h5 --quantizer pq.h5 -o codes.h5 --export-codes codes.npy"}};
}

CommandSpec info(Arguments& a) {
  return {Command::info,
          "info",
          "Show what files hold, the devices, and with -k the memory plan",
          Operands::optional_inputs,
          {{"Output",
            {toggle("--check", "Test every kernel of the devices, for a bug report", a.check), nearest(a), json(a)}},
           clustering(a),
           reading_with_gaps(a),
           hardware(a),
           plan_tuning(a)},
          {"flashkmeans info --check", "flashkmeans info data.h5 -k 4096 --device-memory 8G",
           "flashkmeans info result.h5"}};
}

CommandSpec generate(Arguments& a) {
  io::Blobs& blobs = a.blobs;
  return {Command::generate,
          "generate",
          "Write a data set of Gaussian clusters, of any size",
          Operands::none,
          {{"Data",
            {required(count("--rows", "Number of rows", blobs.rows, 1, io::kMaxRows)),
             required(count("--dims", "Values in a row", blobs.dims, 1, io::kMaxDims)),
             required(count("-k,--clusters", "Number of clusters", blobs.clusters, 1, kMaxClusters)), generated_type(a),
             real("--spread", "X", "Standard deviation of a cluster; centres lie within +-10 [1]", blobs.spread, 1000),
             seed(blobs.seed), threads(a)}},
           {"Output", {output(a, "The data set, in HDF5"), force(a), json(a), quiet(a)}}},
          {"flashkmeans generate -o blobs.h5 --rows 1e6 --dims 128 --clusters 1000",
           "flashkmeans generate -o billion.h5 --rows 1e9 --dims 32 --clusters 256 --dtype u8"}};
}

CommandSpec report(Arguments& a) {
  return {Command::report,
          "report",
          "Show a result as one self-contained web page",
          Operands::one_result,
          {{"Output", {output(a, "The page"), force(a), quiet(a)}}},
          {"flashkmeans report result.h5 -o report.html"}};
}

CommandSpec export_result(Arguments& a) {
  return {
      Command::export_result,
      "export",
      "Write parts of a result or a quantizer in other formats",
      Operands::one_result,
      {{"Output",
        {word("--centroids", "FILE", kCentroidFormats, a.exports.centroids),
         word("--labels", "FILE", kLabelFormats, a.exports.labels),
         word("--distances", "FILE", kDistanceFormats, a.exports.distances),
         word("--nearest", "FILE", kNearestFormats, a.exports.nearest),
         word("--nearest-distances", "FILE", kNearestDistanceFormats, a.exports.nearest_distances), force(a),
         quiet(a)}},
       {"Of a quantizer",
        {word("--codes", "FILE", kCodeFormats, a.exports.codes),
         word("--codebooks", "FILE", kCodebookFormats, a.exports.centroids),
         word("--coarse-labels", "FILE", kCoarseLabelFormats, a.exports.coarse_labels),
         word("--rotation", "FILE", kRotationFormats, a.exports.rotation),
         word("--decoded", "FILE", "Write the decoded rows as float32, in a format of centroids", a.exports.decoded),
         count("--levels", "Decode from the first N residual codes [all]", a.exports.levels, 1, io::kMaxDims)}}},
      {"flashkmeans export result.h5 --centroids centroids.fvecs --labels labels.npy",
       "flashkmeans export rq.h5 --codes codes.npy --decoded rough.npy --levels 2"}};
}

}  // namespace

std::vector<std::string> CommandSpec::flag_names() const {
  std::string names = "--help";
  for (const FlagGroup& group : groups) {
    for (const Flag& flag : group.flags) names += "," + flag.names;
  }
  return split(names, ',');
}

std::vector<CommandSpec> command_specs(Arguments& arguments) {
  return {fit(arguments),
          assign(arguments),
          quantize(arguments),
          info(arguments),
          generate(arguments),
          report(arguments),
          export_result(arguments),
          {Command::completion,
           "completion",
           "Print the completion script for bash",
           Operands::none,
           {},
           {"source <(flashkmeans completion)"}}};
}

}  // namespace flashkmeans::cli
