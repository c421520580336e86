//! The options of a recording, and the flags, files and variables that set them.
