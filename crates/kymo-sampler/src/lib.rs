//! Samples the stacks and states of threads, native and Python.
