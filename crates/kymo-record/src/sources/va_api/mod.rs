//! Stores the calls of VA-API, the library for video acceleration.
//!
//! Kymo's library in the profiled process wraps those calls and sends them like any others, so all that
//! is left to do here is to give them their category.

use kymo_store::Category;

use super::source::{LibraryCategory, Source};

/// The source of VA-API's calls.
pub struct VaApiSource;

impl Source for VaApiSource {
    fn libraries(&self) -> &'static [LibraryCategory] {
        &[LibraryCategory {
            library: kymo_abi::va_api::LIBRARY,
            category: Category::VaApi,
        }]
    }
}
