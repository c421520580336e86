// Built for an AMD GPU, and disassembled. It is never run.
kernel void scale(global float *values, float factor) {
    unsigned index = __builtin_amdgcn_workitem_id_x();
    values[index] *= factor;
}
