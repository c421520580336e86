//! Kymo under the names of rocprofiler-systems' commands and of rocprofv3.
