#pragma once

namespace flashkmeans::kernels::ptx {

/// Makes the compiler have the value ready here, and forget what it knew about it.
__device__ __forceinline__ void pin(int& value) { asm volatile("" : "+r"(value)); }
__device__ __forceinline__ void pin(unsigned& value) { asm volatile("" : "+r"(value)); }
template <class T>
__device__ __forceinline__ void pin(T*& pointer) {
  asm volatile("" : "+l"(pointer));
}

/// Ends a basic block. In a long one, ptxas moves loads up and their uses down until it runs out of registers.
/// `positive` is any value that is the same in all threads and that the compiler does not know.
/// Each call needs its own `number`, from 0.
__device__ __forceinline__ void end_block(int positive, int number) {
  asm volatile("{\n.reg .pred never;\nsetp.eq.s32 never, %0, %1;\n@never trap;\n}" ::"r"(positive), "r"(-number)
               : "memory");
}

}  // namespace flashkmeans::kernels::ptx
