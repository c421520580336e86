//! Says what a call stack means to the user: whose code it is in, what that is doing, and what it
//! waits for.

pub mod activity;
pub mod owner;
pub mod site_reader;
pub mod sites;
pub mod wait_class;
