//! Records the calls of VA-API, the library for video acceleration.

use crate::runtimes::table::{Shape, Table};
use crate::source::Source;

/// The source of VA-API's calls.
pub struct VaApi;

impl Source for VaApi {
    fn wrapped_functions(&self) -> &'static [Table] {
        &TABLES
    }
}

#[rustfmt::skip]
static TABLES: [Table; 1] = [
    Table::new(kymo_abi::va_api::LIBRARY, "va", &[
        (Shape::Plain, "Initialize Terminate DisplayIsValid BeginPicture RenderPicture EndPicture
            CreateBuffer CreateConfig CreateContext CreateSurfaces CreateImage DestroyBuffer DestroyConfig
            DestroyContext DestroySurfaces DestroyImage SyncSurface ExportSurfaceHandle GetConfigAttributes
            QueryConfigEntrypoints QuerySurfaceAttributes QuerySurfaceStatus QueryImageFormats GetImage
            PutImage DeriveImage MapBuffer UnmapBuffer AcquireBufferHandle ReleaseBufferHandle"),
    ]),
];
