//! Safe access to /proc, perf events, ptrace, namespaces and clocks.
