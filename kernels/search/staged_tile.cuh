// A block multiplies rows by a tile of up to 128 points in shared memory, 16 rows a warp. A tile that is too deep for
// that memory passes through it a *slab* of dimensions at a time, for every batch of rows.
#pragma once

#include "common/dependent_launch.cuh"
#include "ptx/mma.cuh"
#include "ptx/wgmma.cuh"
#include "search/row_reader.cuh"

namespace flashkmeans::kernels {

constexpr int kTilePlaces = kGroupCells * kCellPlaces;
/// A thread's scores of a row, as `tile_column` numbers them.
constexpr int kThreadScores = 32;

struct RowProducts {
  float fragments[2 * kThreadScores];

  __device__ __forceinline__ float& at(int row, int index) { return fragments[index / 2 * 4 + row * 2 + index % 2]; }
};

/// Shared memory for a tile. A multiprocessor runs three warpgroups, as one block or as three.
struct TileRoom {
  static constexpr int kMostThreads = 384;

  /// `kept_bytes` of shared memory go to other things.
  TileRoom(const Launch& launch, const RowBlock& rows, int kept_bytes) {
    constexpr int kReservedBytes = 1024;
    const int depth = padded_dims(rows.dims);
    const int dim_bytes = 2 * kTilePlaces + (rows.type == DType::f64 ? 8 : 4);
    most_bytes = launch.shared_bytes - round_up(kept_bytes, 128);
    const int most_dims = most_bytes / dim_bytes / kDimsMultiple * kDimsMultiple;
    slab_dims = round_up(ceil_div(depth, ceil_div(depth, most_dims)), kDimsMultiple);
    bytes = slab_dims * dim_bytes;
    fits_thrice = 3 * (bytes + kept_bytes) + 2 * kReservedBytes <= launch.shared_bytes;
  }

  template <class... Parameters>
  void launch(Launch launch, void (*kernel)(Parameters...), dim3 blocks, int threads,
              const std::type_identity_t<Parameters>&... arguments) const {
    launch.starts_early = false;  // It would inherit another kernel's split of shared memory and L1 cache.
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_bytes);
    launch_dependent(launch, kernel, {blocks, threads, bytes}, arguments...);
  }

  int slab_dims;
  int bytes;
  int most_bytes;
  bool fits_thrice;
};

/// Points in global memory, as `operand_offset` lays them out, and the centre of their frame.
template <class T>
struct TileSource {
  const uint4* cells;
  int count;
  const RealOf<T>* centre;
};

/// The whole block calls these functions together.
template <class T>
class StagedTile {
 public:
  __device__ __forceinline__ StagedTile(const SearchArgs& args, uint4* room, int slab_dims)
      : args_(args), room_(room), slab_(slab_dims) {}

  [[nodiscard]] __device__ __forceinline__ int depth() const { return padded_dims(args_.rows.dims); }
  [[nodiscard]] __device__ __forceinline__ bool fits() const { return slab_ >= depth(); }

  __device__ __forceinline__ void request(const TileSource<T>& source, int first) const {
    const auto thread = static_cast<int>(threadIdx.x);
    const auto threads = static_cast<int>(blockDim.x);
    // Eight places have a piece of 16 bytes for each dimension.
    const int dims = lesser(slab_, depth() - first);
#pragma unroll 1
    for (int eight = thread / kWarp; eight < kTilePlaces / 8; eight += threads / kWarp) {
      const bool is_present = 8 * eight < source.count * kCellPlaces;
      const uint4* from = source.cells + (is_present ? eight : 0) * depth() + first;
#pragma unroll 1
      for (int piece = lane_number(); piece < dims; piece += kWarp)
        ptx::stage(ptx::shared_address(room_ + eight * slab_ + piece), from + piece, is_present);
    }
#pragma unroll 1
    for (int piece = thread; piece < dims * static_cast<int>(sizeof(RealOf<T>)) / 16; piece += threads)
      ptx::stage(ptx::shared_address(centre() + piece), reinterpret_cast<const uint4*>(source.centre + first) + piece);
  }

  /// A barrier must follow.
  __device__ __forceinline__ static void await() {
    ptx::wait_for_staging();
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    ptx::fence_async_proxy();
#endif
  }

  /// Adds the products of the reader's rows, and returns the square of the lane's own rounded row.
  /// Unless the tile `is_staged` whole, this stages it.
  __device__ __forceinline__ float multiply(RowReader<T>& reader, const TileSource<T>& source, bool is_staged,
                                            RowProducts& products) const {
    constexpr int kDims = RowReader<T>::kDims;
    float squares[2] = {};
    int in_slab = 0;
    int dim = 0;
#pragma unroll 1
    do {
      if (in_slab == 0 && !is_staged) {
        __syncthreads();
        request(source, dim);
        await();
        __syncthreads();
      }
      uint4 fragments[kDims / 16];
      reader.round(dim, reinterpret_cast<const RealOf<T>*>(centre()) + in_slab, fragments);
      dim += kDims;
      if (dim < depth()) reader.request(dim);
#pragma unroll
      for (const uint4& fragment : fragments) {
        squares[0] = add_squares(fragment.x, add_squares(fragment.z, squares[0]));
        squares[1] = add_squares(fragment.y, add_squares(fragment.w, squares[1]));
      }
      add_products(fragments, room_ + in_slab, source.count, products);
      in_slab = in_slab + kDims < slab_ ? in_slab + kDims : 0;
    } while (dim < depth());
    return quad_total(squares);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ uint4* centre() const { return room_ + kTilePlaces / 8 * slab_; }

  template <int kSteps>
  __device__ __forceinline__ void add_products(const uint4 (&fragments)[kSteps], const uint4* pieces, int cells,
                                               RowProducts& products) const {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if (args_.for_wgmma) {
      return ptx::multiply_tile<true>(products.fragments, fragments, {ptx::shared_address(pieces), 8, slab_});
    }
#endif
    pieces += lane_number();
#pragma unroll
    for (int cell = 0; cell < kGroupCells; ++cell) {
      if (cell >= cells) break;
#pragma unroll
      for (int eight = 4 * cell; eight < 4 * cell + 4; ++eight, pieces += slab_) {
#pragma unroll
        for (int step = 0; step < kSteps; step += 2) {
          const uint4 others = ptx::load_matrices(pieces + 16 * step);
          ptx::mma<false>(&products.fragments[4 * eight], fragments[step], others.x, others.y);
          ptx::mma<false>(&products.fragments[4 * eight], fragments[step + 1], others.z, others.w);
        }
      }
    }
  }

  const SearchArgs& args_;
  uint4* room_;
  int slab_;
};

}  // namespace flashkmeans::kernels
