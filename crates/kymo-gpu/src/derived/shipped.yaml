# The counters that Kymo ships. On an H100, each set but roofline fits one pass.
sets:
  memory: [dram_read_bytes, dram_write_bytes, dram_gigabytes_per_second, dram_percent_of_peak]
  compute: [instructions, instructions_per_cycle, tensor_percent, vector_instructions, scalar_instructions]
  occupancy: [occupancy_percent]
  roofline: [flops, tensor_flops, dram_bytes, flops_per_byte, gigaflops_per_second, peak_gigaflops_per_second,
    peak_tensor_gigaflops_per_second, peak_gigabytes_per_second]

dram_read_bytes:
  description: Bytes read from the device's memory
  architectures:
    nvidia:
      expression: dram__bytes_read.sum
    amd:
      expression: 1024 * FETCH_SIZE

dram_write_bytes:
  description: Bytes written to it
  architectures:
    nvidia:
      expression: dram__bytes_write.sum
    amd:
      expression: 1024 * WRITE_SIZE

dram_bytes:
  description: Their sum
  architectures:
    nvidia:
      expression: dram_read_bytes + dram_write_bytes

dram_gigabytes_per_second:
  description: Its rate
  architectures:
    nvidia:
      expression: dram_bytes / duration_ns
    amd:
      expression: (dram_read_bytes + dram_write_bytes) / duration_ns

peak_gigabytes_per_second:
  description: The most that the memory can give
  architectures:
    nvidia:
      expression: memory_bytes_per_second / 1e9

dram_percent_of_peak:
  description: The share of that which is used
  architectures:
    nvidia:
      expression: 100 * dram_gigabytes_per_second / peak_gigabytes_per_second

instructions:
  description: Instructions, each counted once for its warp
  architectures:
    nvidia:
      expression: sm__inst_executed.sum
    # Only Instinct GPUs from the MI100 on count all kinds of instructions together.
    gfx908/gfx90a/gfx940/gfx941/gfx942/gfx950:
      expression: SQ_INSTS

vector_instructions:
  description: Vector ALU instructions, each counted once for its wave
  architectures:
    amd:
      expression: SQ_INSTS_VALU

scalar_instructions:
  description: Scalar ALU instructions
  architectures:
    amd:
      expression: SQ_INSTS_SALU

instructions_per_cycle:
  description: Those of one multiprocessor, while it has work
  architectures:
    nvidia:
      expression: instructions / sm__cycles_active.sum

tensor_percent:
  description: The share of that time in which its tensor cores work
  architectures:
    nvidia:
      expression: sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active

occupancy_percent:
  description: Resident warps, as a share of the most that fit
  architectures:
    nvidia:
      expression: 100 * sm__warps_active.sum / sm__cycles_active.sum / max_warps_per_sm
    amd:
      expression: OccupancyPercent

flops:
  description: Floating-point operations, those of tensor cores included
  architectures:
    nvidia:
      expression: >-
        smsp__sass_thread_inst_executed_op_fadd_pred_on.sum + smsp__sass_thread_inst_executed_op_fmul_pred_on.sum
        + smsp__sass_thread_inst_executed_op_dadd_pred_on.sum + smsp__sass_thread_inst_executed_op_dmul_pred_on.sum
        + 2 * (smsp__sass_thread_inst_executed_op_ffma_pred_on.sum + smsp__sass_thread_inst_executed_op_dfma_pred_on.sum)
        + 2 * (smsp__sass_thread_inst_executed_op_hadd_pred_on.sum + smsp__sass_thread_inst_executed_op_hmul_pred_on.sum)
        + 4 * smsp__sass_thread_inst_executed_op_hfma_pred_on.sum + tensor_flops

tensor_flops:
  description: Those of tensor cores
  architectures:
    nvidia:
      expression: >-
        sm__ops_path_tensor_src_fp16_dst_fp16.sum + sm__ops_path_tensor_src_fp16_dst_fp32.sum
        + sm__ops_path_tensor_src_bf16_dst_fp32.sum + sm__ops_path_tensor_src_tf32_dst_fp32.sum
    GH100:
      expression: >-
        sm__ops_path_tensor_src_fp16.sum + sm__ops_path_tensor_src_bf16_dst_fp32.sum
        + sm__ops_path_tensor_src_tf32_dst_fp32.sum + sm__ops_path_tensor_src_fp64.sum + sm__ops_path_tensor_src_fp8.sum

flops_per_byte:
  description: Arithmetic intensity
  architectures:
    nvidia:
      expression: flops / dram_bytes

gigaflops_per_second:
  description: The rate of floating-point operations
  architectures:
    nvidia:
      expression: flops / duration_ns

peak_gigaflops_per_second:
  description: The most in single precision, without tensor cores
  architectures:
    nvidia:
      expression: 2 * sm__sass_thread_inst_executed_op_ffma_pred_on.sum.peak_sustained * gigahertz

peak_tensor_gigaflops_per_second:
  description: The most on tensor cores, for dense bfloat16
  architectures:
    GA100/GA102/GA104/AD102/AD104:
      expression: sm__ops_path_tensor_src_bf16_dst_fp32_sparsity_off.sum.peak_sustained * gigahertz
    GH100:
      expression: sm__ops_path_tensor_op_hgmma_src_bf16_dst_fp32_sparsity_off.sum.peak_sustained * gigahertz

gigahertz:
  description: The clock of the multiprocessors
  architectures:
    nvidia:
      expression: sm__cycles_elapsed.avg.per_second / 1e9
