//! Reads GPUs from outside the program: metrics, counter catalogs and disassembly.
