//! What each GPU counts, for its dispatches or as a whole, and how those counts are sent.

use kymo_abi::gpu::hardware::Service;
use kymo_abi::gpu::rocm_items::Problem;

use super::agents::Gpus;
use super::catalog::{self};
use super::choices::{CHOICES, choices, chosen};
use super::sdk::Sdk;
use super::{device_counting, dispatch_counting, items};
use crate::core::config;
use crate::core::text::Text;

pub fn configure(sdk: &'static Sdk, gpus: &Gpus) {
    if chosen().is_empty() {
        return;
    }
    let folder = catalog::definitions_folder().unwrap_or(Text::EMPTY);
    if !catalog::has_definitions(sdk, folder.as_bytes()) {
        return items::report_problem(Problem::NoCounterDefinitions, folder.as_bytes());
    }
    // Counting a whole GPU locks it for other processes, so only those that HIP may use are taken.
    let (service, gpus) = match config::settings().dispatch_counters {
        Some(_) => (Service::DispatchCounting, gpus.of_hsa.ids()),
        None => (Service::DeviceCounting, gpus.of_hip.ids()),
    };
    items::report(service, catalog::define_accumulations(sdk, chosen()));
    for (gpu, choice) in gpus.iter().zip(&CHOICES) {
        items::report(service, choice.make(sdk, *gpu, service));
    }
    if choices().next().is_some() {
        let configured = sdk.new_context().and_then(|context| match service {
            Service::DispatchCounting => dispatch_counting::configure(sdk, context),
            _ => device_counting::configure(sdk, context),
        });
        items::report(service, configured);
    }
}
