//! The messages of Google's `profile.proto`, with the fields that Kymo writes.
//!
//! A field that holds a text is an index into [`Profile::string_table`]. Ids start at one.

/// A profile, or a piece of one. Protobuf merges messages that follow each other in a file.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Profile {
    /// What each of a sample's values measures.
    #[prost(message, repeated, tag = "1")]
    pub sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub functions: Vec<Function>,
    /// The first string of a file must be empty.
    #[prost(string, repeated, tag = "6")]
    pub string_table: Vec<String>,
    /// The start, in nanoseconds since 1970.
    #[prost(uint64, tag = "9")]
    pub time_nanos: u64,
    #[prost(uint64, tag = "10")]
    pub duration_nanos: u64,
    #[prost(uint64, tag = "14")]
    pub default_sample_type: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ValueType {
    #[prost(uint64, tag = "1")]
    pub name: u64,
    #[prost(uint64, tag = "2")]
    pub unit: u64,
}

/// The sums for one stack of one thread.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Sample {
    /// The stack, innermost first.
    #[prost(uint64, repeated, tag = "1")]
    pub location_ids: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    pub values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    pub labels: Vec<Label>,
}

/// A property of a sample, with either a text or a number.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Label {
    #[prost(uint64, tag = "1")]
    pub key: u64,
    #[prost(uint64, tag = "2")]
    pub text: u64,
    #[prost(uint64, tag = "3")]
    pub number: u64,
}

/// A binary. The flags tell pprof that it need not look for symbols itself.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "3")]
    pub memory_limit: u64,
    #[prost(uint64, tag = "5")]
    pub file: u64,
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
    #[prost(bool, tag = "8")]
    pub has_files: bool,
    #[prost(bool, tag = "9")]
    pub has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    pub has_inlined_frames: bool,
}

/// An instruction.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping_id: u64,
    #[prost(uint64, tag = "3")]
    pub address: u64,
    /// The inlined frames, innermost first, and then the function that holds them.
    #[prost(message, repeated, tag = "4")]
    pub lines: Vec<Line>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Line {
    #[prost(uint64, tag = "1")]
    pub function_id: u64,
    #[prost(uint64, tag = "2")]
    pub line: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub name: u64,
    #[prost(uint64, tag = "4")]
    pub file: u64,
    #[prost(uint64, tag = "5")]
    pub first_line: u64,
}
