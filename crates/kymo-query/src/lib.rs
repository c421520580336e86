//! Asks questions of rocpd databases, which are the SQLite files of AMD's profilers and of
//! `kymo export --format rocpd`. It runs a user's SQL, or AMD's validation rules, and never writes.

pub mod query;
pub mod sqlite;
pub mod validation;
