//! How marked ranges are named. Each belongs to a *domain*, such as one library's.

use kymo_abi::gpu::{MarkerTexts, nccl};
use kymo_abi::runtime::{ROCTX_DOMAIN, TORCH_DOMAIN};
use kymo_store::Category;

/// The name of a marker's range. It starts with the domain, unless that is the default one or has a
/// category of its own.
pub fn marker_name(texts: MarkerTexts) -> String {
    let text = String::from_utf8_lossy(texts.text);
    match texts.domain {
        b"" | nccl::DOMAIN | ROCTX_DOMAIN | TORCH_DOMAIN => text.into(),
        domain => format!("{}:{text}", String::from_utf8_lossy(domain)),
    }
}

/// The category of the ranges in `domain`.
pub(crate) fn category_of(domain: &[u8]) -> Category {
    match domain {
        nccl::DOMAIN => Category::Nccl,
        ROCTX_DOMAIN => Category::Roctx,
        TORCH_DOMAIN => Category::PyTorch,
        _ => Category::Nvtx,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_domain_of_the_programs_own_is_part_of_the_name() {
        let name = |domain| {
            marker_name(MarkerTexts {
                domain,
                text: b"step",
            })
        };
        assert_eq!(name(b""), "step");
        assert_eq!(name(b"NCCL"), "step");
        assert_eq!(name(b"solver"), "solver:step");
    }
}
